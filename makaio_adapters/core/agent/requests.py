"""What each request does to an agent. A handler that writes returns only once it is stored."""

import asyncio
from bisect import bisect
from itertools import accumulate
from time import monotonic
from typing import TypeVar

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.bus.codec import encode, pack_event

from ..errors import StorageError, safe_text
from ..events.from_records import completion
from ..session.inputs import accepted, invalid
from ..session.subagents import wake_parent
from ..state import records as r
from ..state.fold import overlay
from .agent import Agent

E = TypeVar("E", bound=c.Event)

DONE = c.Done(success=True)
_ENVELOPE_BYTES = 1024


async def send(agent: Agent, request: c.SendMessage) -> c.MessageAccepted:
    """Accept a message, once however often it is sent."""
    runtime = agent.runtime
    capabilities = runtime.models.connector.capabilities
    message = accepted(request, capabilities, runtime.bus.tracer.inject())
    await submit(agent, message)
    return c.MessageAccepted(message.message_id)


async def submit(agent: Agent, message: r.Accepted) -> None:
    """Store a message, and what its delivery mode does to the others."""
    state, most = agent.state, agent.runtime.config.max_queue
    if state.knows(message.message_id):
        return await store_and_wake(agent)
    _check_running(agent)
    names = [each.name for each in state.options.agents or ()]
    if message.active_agent not in (None, *names):
        raise invalid(f"No agent is named {message.active_agent!r}. This session has {names}.")
    if len(state.queue) >= most and message.mode != "replace":
        raise BusError(
            "queue_full",
            f"{most} messages are already waiting. Wait for them, send with deliveryMode "
            "`replace`, or raise the adapter's max_queue.",
        )
    message = replace(message, toolsets=agent.runtime.catalogs.toolsets(state))
    agent.journal.write(*state.queue.admit(message, turn_active=state.turn is not None))
    if message.mode == "immediate":
        agent.cancel()
    try:
        await store_and_wake(agent)
    except StorageError as error:
        if message.message_id not in state.queue:
            _fail_turn(agent, error)  # It began or joined a turn while it was being stored.
        elif not agent.unloading:
            refusal = r.Ending("rejected", safe_text(error), "storage")
            agent.journal.write(r.Dropped(message.message_id, refusal))
        raise


def _fail_turn(agent: Agent, error: StorageError) -> None:
    """A caller who is told that a request failed must not see it act when the store is back."""
    if agent.state.turn and not agent.unloading:
        agent.journal.write(r.Stopping(r.Ending("error", safe_text(error), "storage")))


async def store_and_wake(agent: Agent) -> None:
    """Store what was written, and set the agent to work on it."""
    try:
        await agent.journal.sync()
    finally:
        agent.work.notify()


async def interrupt(agent: Agent, request: c.Interrupt) -> c.Done:
    """Cancel the turn, and answer once it has ended."""
    _check_running(agent)
    state = agent.state
    # The message that the caller means may have been acknowledged only a moment ago.
    if state.turn and state.turn.ending and state.turn.ending.outcome == "superseded":
        await _turn_ended(agent)
    if state.queue and not state.turn:
        agent.journal.write(state.queue.begin())
    agent.cancel()
    await _turn_ended(agent)
    await agent.journal.sync()
    return DONE


async def _turn_ended(agent: Agent) -> None:
    turn = agent.state.turn
    while turn and agent.state.turn is turn and not agent.unloading:
        await agent.settled.wait()


async def stop(agent: Agent, request: c.StopAgent | None) -> c.Done:
    """Close the session, and answer once its agent has left."""
    if agent.task:
        agent.close("The agent was stopped.")
        await _turn_ended(agent)
        await store_and_wake(agent)
        await asyncio.wait([agent.task])
    return DONE


async def change_model(agent: Agent, request: c.ChangeModel) -> c.Done:
    """Change the model between turns."""
    _check_running(agent)
    state = agent.state
    if state.turn or state.queue:
        raise BusError("turn_active", "A turn is under way. Wait for it, or interrupt it.")
    if not (request.new_model or request.reasoning_effort):
        raise invalid("Give `newModel`, `reasoningEffort` or both.")
    previous = state.model
    change = c.AgentOptions(model=request.new_model, reasoning_effort=request.reasoning_effort)
    agent.journal.write(r.Configured(overlay(state.options, change)))
    await agent.journal.sync()
    now = {"new_model": state.model, "reasoning_effort": state.options.reasoning_effort}
    agent.events.publish(c.ModelChanged, previous_model=previous, **now)
    return DONE


async def resolve(agent: Agent, request: c.ResolveApproval) -> c.Done:
    """Take a person's answer to a parked call."""
    async with agent.resolving:
        try:
            await agent.session.approvals.resolve(request)
        except BusError:
            # A refusal may rest on an expiry, or on another's answer, that is not yet stored.
            await store_and_wake(agent)
            raise
        try:
            await store_and_wake(agent)
        except StorageError as error:
            _fail_turn(agent, error)
            raise
    await wake_parent(agent.runtime.bus, agent.state)
    return DONE


async def signal(agent: Agent, request: c.SignalApprovals) -> c.Signalled:
    """Have this session's calls that wait for the signal looked at again."""
    woken = agent.session.approvals.signal(request.signal) if agent.state.turn else 0
    await store_and_wake(agent)
    if woken:
        await wake_parent(agent.runtime.bus, agent.state)
    return c.Signalled(woken)


async def history(agent: Agent, request: c.GetHistory) -> c.History:
    """A snapshot that agrees with the events up to its `seq`."""
    while agent.journal.dirty:
        await agent.journal.sync()
    state, total = agent.state, len(agent.state.history)
    start = max(0, total - request.limit) if request.offset is None else request.offset
    page = [entry.message() for entry in state.history[start : start + request.limit]]
    # A page that would not fit on the bus is shortened, from the end that was not asked for.
    latest = request.offset is None
    sizes = accumulate(len(encode(each)) + 1 for each in (page[::-1] if latest else page))
    count = bisect(list(sizes), agent.runtime.bus.max_payload // 2) or min(1, len(page))
    skipped = len(page) - count if latest else 0
    return c.History(
        messages=page[skipped : skipped + count],
        offset=start + skipped,
        total=total,
        status=state.status,
        partial_text="".join(agent.events.partial),
        approvals=state.approvals,
        context=state.context,
        usage=state.usage,
        epoch=state.epoch,
        seq=agent.events.seq,
        message_id=state.turn.message.message_id if state.turn else None,
        active_agent=state.definition.name if state.definition else None,
    )


async def result(agent: Agent, request: c.GetResult) -> c.MessageResult:
    """What has become of a message, once that is stored."""
    state, message_id = agent.state, request.message_id
    deadline = monotonic() + request.wait_ms / 1000
    while True:
        outcome, turn = state.outcomes.get(message_id), state.turn
        paused = turn and turn.message.message_id == message_id and turn.paused
        unsaved = outcome and outcome.ending.category == "storage"
        if (outcome or paused) and agent.journal.dirty and not unsaved:
            await _caught_up(agent)
        elif outcome:
            stamp = agent.events.stamp((message_id, outcome.turn_id))
            done = c.Complete(**stamp, **completion(outcome))
            return c.MessageResult(status="complete", result=_fitted(agent, done))
        elif paused:
            stamp = agent.events.stamp((message_id, turn.id if turn else None))
            pause = c.Paused(**stamp, approvals=state.approvals)
            return c.MessageResult(status="paused", paused=_fitted(agent, pause))
        elif not state.knows(message_id):
            raise BusError("unknown_message", f"This agent was never sent {message_id!r}.")
        elif agent.unloading or (left := deadline - monotonic()) <= 0:
            return c.MessageResult(status="pending")
        else:
            await agent.settled.wait(left)


def _fitted(agent: Agent, event: E) -> E:
    """An outcome is never lost to the payload limit: like its event, it is clipped and marked."""
    room = agent.runtime.bus.max_payload - _ENVELOPE_BYTES
    return event if len(encode(event)) <= room else pack_event(type(event), event, room)[0]


async def _caught_up(agent: Agent) -> None:
    try:
        await agent.journal.sync()
    except StorageError:
        # The agent's own attempt decides what the failure means for its turn.
        if agent.unloading or not await agent.settled.wait(1):
            raise


def _check_running(agent: Agent) -> None:
    if agent.state.closed_at:
        raise stopped(agent.state.agent_id, agent.session_id)


def stopped(agent_id: str, session_id: str) -> BusError:
    """The refusal of a request to a stopped agent."""
    return BusError(
        "agent_stopped",
        f"The agent {agent_id} was stopped. Start one with mode `resume` on {session_id!r}.",
    )
