"""What each request does to an agent. A handler that writes records returns once they are stored.

Each handler is called as `handler(runtime, agent, request)`.
"""

import asyncio
from time import monotonic

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.bus.codec import encode
from makaio_adapters.bus.paging import RESERVED_BYTES, count_fitting

from ..errors import StorageError
from ..events.from_records import completion
from ..session.inputs import accepted, configured, invalid
from ..session.runtime import Runtime
from ..session.subagents import wake_parent
from ..state import records as r
from ..state.fold import overlay
from .agent import Agent

DONE = c.Done(success=True)


async def send(runtime: Runtime, agent: Agent, request: c.SendMessage) -> c.MessageAccepted:
    """Accept a message. Sending the same id again changes nothing."""
    message = accepted(runtime, request)
    await submit(runtime, agent, message)
    return c.MessageAccepted(message.message_id)


async def submit(runtime: Runtime, agent: Agent, message: r.Accepted) -> None:
    """Store a message, and what its delivery mode does to the others."""
    state, max_queue = agent.state, runtime.config.max_queue
    if state.knows(message.message_id):
        await agent.store_and_wake()
        # The first attempt may have been refused meanwhile.
        if state.knows(message.message_id):
            return
    _check_running(agent)
    names = [each.name for each in state.next_options.agents or ()]
    if message.active_agent not in (None, *names):
        raise invalid(f"No agent is named {message.active_agent!r}. This session has {names}.")
    if len(state.queue) >= max_queue and message.mode != "replace":
        raise BusError(
            "queue_full",
            f"{max_queue} messages are already waiting. Wait for them, send with deliveryMode "
            "`replace`, or raise the adapter's max_queue.",
        )
    message = replace(message, toolsets=runtime.catalogs.toolsets(state))
    agent.accept(message)
    if message.mode == "immediate":
        agent.cancel()
    try:
        await agent.store_and_wake()
    except StorageError as error:
        agent.refuse(message, error)
        raise


async def interrupt(runtime: Runtime, agent: Agent, request: c.Interrupt) -> c.Done:
    """Cancel the turn, and answer once it has ended."""
    _check_running(agent)
    state = agent.state
    # The caller may mean a message that was just accepted and whose turn has not begun.
    if state.turn and state.turn.ending and state.turn.ending.outcome == "superseded":
        await _turn_ended(agent)
    if state.queue and not state.turn:
        agent.write(state.queue.begin())
    agent.cancel()
    await _turn_ended(agent)
    await agent.sync()
    return DONE


async def _turn_ended(agent: Agent) -> None:
    turn = agent.state.turn
    while turn and agent.state.turn is turn and not agent.unloading:
        await agent.wait_settled()


async def stop(runtime: Runtime, agent: Agent, request: c.StopAgent | None) -> c.Done:
    """Close the session, and answer once its agent has unloaded."""
    if agent.task:
        agent.close("The agent was stopped.")
        await _turn_ended(agent)
        await agent.store_and_wake()
        await asyncio.wait([agent.task])
    return DONE


async def change_model(runtime: Runtime, agent: Agent, request: c.ChangeModel) -> c.Done:
    """Change the model between turns."""
    _check_running(agent)
    state = agent.state
    if state.turn or state.queue:
        raise BusError("turn_active", "A turn is under way. Wait for it, or interrupt it.")
    if not (request.new_model or request.reasoning_effort):
        raise invalid("Give `newModel`, `reasoningEffort` or both.")
    change = c.AgentOptions(model=request.new_model, reasoning_effort=request.reasoning_effort)
    options = overlay(state.options, change)
    if (active := state.definition) and request.new_model not in (None, state.model_with(options)):
        raise invalid(
            f"The agent {active.name!r} holds the conversation, and names its own model, "
            f"{active.model}. To change that, open the session with new `agents`."
        )
    agent.write(configured(state, options, {}))
    await agent.sync()
    return DONE


async def resolve(runtime: Runtime, agent: Agent, request: c.ResolveApproval) -> c.Done:
    """Take a person's answer to a parked call."""
    await agent.resolve(request)
    await wake_parent(runtime.bus, agent.state)
    return DONE


async def signal(runtime: Runtime, agent: Agent, request: c.SignalApprovals) -> c.Signalled:
    """Have this session's calls that wait for the signal checked again."""
    woken = agent.signal(request.signal)
    await agent.store_and_wake()
    if woken:
        await wake_parent(runtime.bus, agent.state)
    return c.Signalled(woken)


async def history(runtime: Runtime, agent: Agent, request: c.GetHistory) -> c.History:
    """A snapshot that agrees with the events up to its `seq`."""
    while agent.dirty:
        await agent.sync()
    state, total = agent.state, len(agent.state.history)
    start = max(0, total - request.limit) if request.offset is None else request.offset
    page = [entry.message() for entry in state.history[start : start + request.limit]]
    partial_text, seq = agent.streamed
    snapshot = c.History(
        messages=[],
        offset=start,
        total=total,
        status=state.status,
        partial_text=partial_text,
        approvals=state.approvals,
        context=state.context,
        usage=state.usage,
        epoch=state.epoch,
        seq=seq,
        message_id=state.turn.message.message_id if state.turn else None,
        active_agent=state.definition.name if state.definition else None,
    )
    # The messages take the room that is left. With next to none, the reply overflows instead.
    limit = runtime.bus.max_payload
    left = limit - RESERVED_BYTES - len(encode(snapshot))
    room = max(min(left, limit // 2), limit // 32)
    if request.offset is not None:
        return replace(snapshot, messages=page[: count_fitting(page, room)])
    skipped = len(page) - count_fitting(reversed(page), room)
    return replace(snapshot, messages=page[skipped:], offset=start + skipped)


async def result(runtime: Runtime, agent: Agent, request: c.GetResult) -> c.MessageResult:
    """A message's outcome or pause, once that is stored."""
    state, message_id = agent.state, request.message_id
    deadline = monotonic() + request.wait_ms / 1000
    while True:
        outcome, turn = state.outcomes.get(message_id), state.turn
        paused = turn and turn.message.message_id == message_id and turn.paused
        unsaved = outcome and outcome.ending.category == "storage"
        if (outcome or paused) and agent.dirty and not unsaved:
            await _wait_until_stored(agent)
        elif outcome:
            fields = agent.event_fields((message_id, outcome.turn_id))
            done = c.Complete(**fields, **completion(outcome))
            return c.MessageResult(status="complete", result=done)
        elif turn and paused:
            pause = c.Paused(**agent.event_fields(turn.about), approvals=state.approvals)
            return c.MessageResult(status="paused", paused=pause)
        elif not state.knows(message_id):
            raise BusError("unknown_message", f"This agent was never sent {message_id!r}.")
        elif agent.unloading or (left := deadline - monotonic()) <= 0:
            return c.MessageResult(status="pending")
        else:
            await agent.wait_settled(left)


async def _wait_until_stored(agent: Agent) -> None:
    try:
        await agent.sync()
    except StorageError:
        # Give the agent's task time to try too, since its failure changes the turn's outcome.
        if agent.unloading or not await agent.wait_settled(1):
            raise


def _check_running(agent: Agent) -> None:
    if agent.state.closed_at:
        raise stopped(agent.state.agent_id, agent.session_id)


def stopped(agent_id: str, session_id: str) -> BusError:
    """The error for a request to a stopped agent."""
    return BusError(
        "agent_stopped",
        f"The agent {agent_id} was stopped. Start one with mode `resume` on {session_id!r}.",
    )
