"""The requests that only read a session: its history, and a message's result."""

from time import monotonic

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus.codec import encode
from makaio_adapters.bus.paging import RESERVED_BYTES, count_fitting
from makaio_adapters.ids import now
from makaio_adapters.stores import Head

from ..errors import StorageError
from ..events.from_records import completion
from ..session.inputs import unknown_message
from ..session.runtime import Runtime
from ..state.state import State
from .agent import Agent


def needs_no_agent(request: object, state: State, head: Head) -> bool:
    """Whether the stored state answers the request, so that nothing is loaded or written."""
    if isinstance(request, c.StartAgent):
        return request.mode == "find"
    if isinstance(request, c.GetResult):
        # A caller who waits must not be told of a pause that an expiry is about to end.
        due = head.wake_at is not None and head.wake_at <= now()
        settled = request.message_id in state.outcomes
        return settled or not (request.wait_ms and (due or state.pending(request.message_id)))
    return isinstance(request, c.GetHistory | c.GetSessionHistory)


async def history(
    runtime: Runtime, agent: Agent, request: c.GetHistory | c.GetSessionHistory
) -> c.History:
    """A snapshot that agrees with the events up to its `seq`."""
    while agent.dirty:
        await agent.sync()
    total = len(agent.state.history)
    start = max(0, total - request.limit) if request.offset is None else request.offset
    positions = range(start, min(total, start + request.limit))
    page = [agent.state.conversation.message(position) for position in positions]
    snapshot = _without_messages(agent)
    # The messages take the room that is left. With next to none, the reply overflows instead.
    limit = runtime.bus.max_payload
    room = max(min(limit - RESERVED_BYTES - len(encode(snapshot)), limit // 2), limit // 32)
    latest = request.offset is None
    count = count_fitting(reversed(page) if latest else page, room)
    skipped = len(page) - count if latest else 0
    messages = page[skipped : skipped + count]
    return replace(snapshot, messages=messages, offset=start + skipped, cut=count < len(page))


def _without_messages(agent: Agent) -> c.History:
    state, turn, stream = agent.state, agent.state.turn, agent.stream_position()
    sent = [*(turn.inputs if turn else ()), *map(state.queue.__getitem__, state.queue.sent)]
    return c.History(
        messages=[],
        offset=0,
        total=len(state.history),
        status=state.status,
        partial_text=stream.text,
        partial_reasoning=stream.reasoning,
        partial_id=turn.next_id if turn and not turn.calls else None,
        partial_results=turn.results_so_far() if turn else None,
        waiting=[replace(each.message, id=each.message_id, at=each.at) for each in sent],
        approvals=state.approvals,
        context=state.context,
        usage=state.usage,
        epoch=stream.epoch,
        seq=stream.seq,
        message_id=turn.message.message_id if turn else None,
        active_agent=state.agent_name,
    )


async def result(runtime: Runtime, agent: Agent, request: c.GetResult) -> c.MessageResult:
    """A message's outcome or pause, once that is stored."""
    state, message_id = agent.state, request.message_id
    deadline = monotonic() + request.wait_ms / 1000
    while True:
        outcome, approvals = state.outcomes.get(message_id), state.paused_on(message_id)
        unsaved = outcome and outcome.ending.category == "storage"
        if (outcome or approvals) and agent.dirty and not unsaved:
            await _wait_until_stored(agent)
        elif outcome:
            fields = agent.event_fields((message_id, outcome.turn_id))
            done = c.Complete(**fields, **completion(state, message_id))
            return c.MessageResult(status="complete", result=done)
        elif approvals:
            about = state.call(approvals[0].tool_call_id).about
            pause = c.Paused(**agent.event_fields(about), approvals=approvals)
            return c.MessageResult(status="paused", paused=pause)
        elif not state.knows(message_id):
            raise unknown_message(message_id)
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
