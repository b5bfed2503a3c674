"""Tells a sub-agent of its callers, wakes its parent, and passes its unknown outcomes on.

A sub-agent's id is the id of the call that started it. That id is also the signal that wakes the
call. A stopped sub-agent keeps its unknown outcomes, and its caller lists them in a wait of the
kind `subagent`. When one is settled, the signal has the caller ask the sub-agent what is left.
"""

from contextlib import suppress

from msgspec.structs import replace

from makaio_adapters.bus import Bus, BusError
from makaio_adapters.bus.codec import encode
from makaio_adapters.bus.paging import RESERVED_BYTES, fit_approvals, pages
from makaio_contracts import (
    Approval,
    CallingTurn,
    ListApprovals,
    SignalApprovals,
    StopAgent,
    Stopped,
    TokenUsage,
)
from makaio_contracts.parked import NEVER, OMITTED, without_arguments

from ..session.journal import Journal
from ..session.runtime import Runtime
from ..state.calls import CallState
from ..state.records import Inherited, Rechecked
from ..state.state import State
from ..state.unknown import unsettled
from .decisions import CallReview, without_second_run

_TIMEOUT = 5
# How much of a settled call's result its callers are told.
_RESULT_LENGTH = 2000


def calling_turns(runtime: Runtime, journal: Journal, call: CallState) -> list[CallingTurn]:
    """The turns above this call's sub-agent, if it has one, whose hooks apply to it."""
    if not call.subagent_adapter:
        return []
    state, sent = journal.state, call.origin.message
    above = state.next_options.parent.callers if state.next_options.parent else []
    if not runtime.hooks.reach_subagents:
        return above
    own = CallingTurn(
        adapter_id=runtime.adapter_id,
        agent_id=state.agent_id,
        session_id=journal.key[1],
        message_id=sent.message_id,
        tool_call_id=call.id,
        active_agent=state.agent_name,
        own_deps=sent.own_deps,
    )
    return [*above, own]


async def wake_parent(bus: Bus, state: State) -> None:
    """Signal that this sub-agent has resumed. The parent also polls, in case this is lost."""
    if parent := state.options.parent:
        signal = SignalApprovals(
            adapter_id=parent.adapter_id, session_id=parent.session_id, signal=state.agent_id
        )
        with suppress(BusError):
            await bus.request(signal, timeout=_TIMEOUT)


async def waits_of(bus: Bus, call: CallState) -> list[Approval] | None:
    """What the call's sub-agent waits for now. Returns `None` if it is out of reach."""
    ids = {"adapterId": call.subagent_adapter, "sessionId": call.id}
    listing = pages(lambda at: bus.request(ListApprovals, ids | {"after": at}, timeout=_TIMEOUT))
    with suppress(BusError):
        return [wait async for page in listing for wait in page.approvals]
    return None


async def refresh_waits(bus: Bus, call: CallState) -> list[Rechecked]:
    """The record of what a resumed sub-agent still waits for, as a poll returns only at a pause."""
    waits = await waits_of(bus, call)
    if waits is None or not (call.approval and call.delegated):
        return []
    waits = fit_approvals([each for each in waits if not each.background], bus.max_payload)
    if waits == call.approval.waiting_on:
        return []
    return [Rechecked(replace(call.approval, waiting_on=waits), call.signals_seen)]


def inheritance(journal: Journal, call: CallState, left: list[Approval]) -> list[Inherited]:
    """The record that passes a stopped sub-agent's unknown outcomes, if any, to its caller."""
    if not left:
        return []
    review = CallReview(*journal.key, journal.state, call, call.args, [])
    wait = review.approval("subagent", call.args, signal=call.id, waiting_on=left)
    wait = replace(wait, expires_at=NEVER, background=True)
    return [Inherited(wait, call.subagent_adapter or "")]


async def refresh_inherited(bus: Bus, journal: Journal, call_id: str) -> bool:
    """Ask a stopped sub-agent which of its outcomes are still unknown. Returns whether it could."""
    inherited = journal.state.inherited
    if call_id not in inherited:
        return False
    while was := inherited.get(call_id):
        if (stopped := await stop_subagent(bus, was.adapter_id, call_id)) is None:
            return False
        # If a try to stop it has changed the list meanwhile, this answer may be the older one.
        if inherited.get(call_id) is was:
            journal.write(*changed_inheritance(was, stopped))
            break
    return True


def changed_inheritance(was: Inherited, stopped: Stopped) -> list[Inherited]:
    """The record of how a stopped sub-agent's unknown outcomes have changed, if they have."""
    if stopped.unsettled == was.approval.waiting_on:
        return []
    before = {each.tool_call_id for each in was.approval.waiting_on}
    settled = [each for each in stopped.settled if each.tool_call_id in before]
    calls = [each for each in stopped.calls if each.tool_call_id in before]
    wait = replace(was.approval, waiting_on=stopped.unsettled)
    return [Inherited(wait, was.adapter_id, settled, calls)]


def stopped_reply(state: State, max_payload: int) -> Stopped:
    """The answer to `adapter.stopAgent`, from which a caller learns of unknown outcomes."""
    left = list(unsettled(state.approvals))
    if state.options.parent:
        left = [*map(without_second_run, left)]
    labels = state.conversation.labels if state.options.parent else []
    settled = [
        replace(each.call, result=each.call.result[:_RESULT_LENGTH]) for each in labels if each.call
    ]
    calls = [state.conversation.calls[each.tool_call_id] for each in settled]
    if len(encode((left, settled, calls))) > max_payload // 2 - RESERVED_BYTES:
        left = [without_arguments(each) for each in left]
        settled = [replace(each, args=OMITTED) for each in settled]
        calls = [replace(each, changed_args=each.changed_args and OMITTED) for each in calls]
    # Until a sub-agent has stopped its own, it has more to report, so its caller must ask again.
    final = not (state.options.parent and state.orphans)
    return Stopped(final, state.usage, left, settled, calls)


async def stop_subagent(
    bus: Bus, adapter_id: str, agent_id: str, by: str | None = None
) -> Stopped | None:
    """Stop a sub-agent, which is safe to repeat. Returns `None` if it is out of reach."""
    request = StopAgent(adapter_id=adapter_id, agent_id=agent_id, by=by)
    try:
        return await bus.request(request, timeout=_TIMEOUT)
    except BusError as error:
        return Stopped(True, TokenUsage()) if error.code == "unknown_agent" else None
