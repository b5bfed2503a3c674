"""The requests that only read a session: its history, and a message's result."""

from functools import partial
from time import monotonic

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.ids import now
from makaio_adapters.stores import Head

from ..errors import StorageError
from ..events.from_records import completion
from ..session.inputs import unknown_message
from ..session.options import given_context
from ..session.runtime import Runtime
from ..session.snapshot import history_page, stored_position
from ..state.state import State
from .agent import Agent


def is_read(request: object) -> bool:
    """Whether the request changes nothing."""
    if isinstance(request, c.StartAgent):
        return request.mode == "find"
    return isinstance(request, c.GetHistory | c.GetSessionHistory | c.GetResult)


def needs_no_agent(request: object, state: State, head: Head) -> bool:
    """Whether the stored state answers the request, so that nothing is loaded or written."""
    if isinstance(request, c.GetResult):
        # A caller who waits must not be told of a pause that an expiry is about to end.
        due = head.wake_at is not None and head.wake_at <= now()
        message_id = state.own_id(request.message_id)
        settled = message_id in state.outcomes
        return settled or not (request.wait_ms and (due or state.pending(message_id)))
    return is_read(request)


async def history(
    runtime: Runtime, agent: Agent, request: c.GetHistory | c.GetSessionHistory
) -> c.History:
    """A snapshot that agrees with the events up to its `seq`."""
    while agent.dirty:
        await agent.sync()
    stream = agent.events.position() if agent.task else stored_position(agent.state)
    page, state = history_page(agent.state, stream, request, runtime.bus.max_payload), agent.state
    page = replace(page, arriving=list(agent.arrivals))
    if state.own and not agent.task:  # It gets today's definition only when it is loaded.
        return replace(page, context=state.written.over(given_context(runtime, state.own)))
    return page


async def result(runtime: Runtime, agent: Agent, request: c.GetResult) -> c.MessageResult:
    """A message's outcome or pause, once that is stored."""
    state, message_id = agent.state, agent.state.own_id(request.message_id)
    deadline = monotonic() + request.wait_ms / 1000
    origin_id, request_id = state.origins.get(message_id), state.request_ids.get(message_id)
    answer = partial(c.MessageResult, origin_id=origin_id, request_id=request_id)
    while True:
        outcome, approvals = state.outcomes.get(message_id), state.paused_on(message_id)
        unsaved = outcome and outcome.ending.category == "storage"
        if (outcome or approvals) and agent.dirty and not unsaved:
            await _wait_until_stored(agent)
        elif outcome:
            fields = agent.events.event_fields((message_id, outcome.turn_id))
            done = c.Complete(**fields, **completion(state, message_id))
            checked, ended_at = outcome.ending.checked, outcome.ended_at
            return answer(status="complete", result=done, checked=checked, ended_at=ended_at)
        elif approvals:
            about = state.call(approvals[0].tool_call_id).about
            pause = c.Paused(**agent.events.event_fields(about), approvals=approvals)
            return answer(status="paused", paused=pause)
        elif not (state.knows(message_id) or (request.wait_ms and message_id in agent.arrivals)):
            raise unknown_message(message_id)
        elif agent.unloading or (left := deadline - monotonic()) <= 0:
            return answer(status="pending")
        else:
            await agent.settled.wait(left)


async def _wait_until_stored(agent: Agent) -> None:
    try:
        await agent.sync()
    except StorageError:
        # Give the agent's task time to try too, since its failure changes the turn's outcome.
        if agent.unloading or not await agent.settled.wait(1):
            raise
