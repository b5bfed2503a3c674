"""Tells a sub-agent of its callers, wakes its parent, and stops and counts abandoned ones.

A sub-agent's id is the id of the call that started it. That id is also the signal that wakes the
call.
"""

from contextlib import suppress

from makaio_adapters.bus import Bus, BusError
from makaio_contracts import CallingTurn, SignalApprovals, StopAgent, TokenUsage

from ..errors import StorageError
from ..session.journal import Journal
from ..session.runtime import Runtime
from ..state.calls import CallState
from ..state.records import Collected
from ..state.state import State

_TIMEOUT = 5


def calling_turns(runtime: Runtime, journal: Journal, call: CallState) -> list[CallingTurn]:
    """The turns above this call's sub-agent, if it has one, whose agents have a `before_model`."""
    if not call.subagent_adapter:
        return []
    state, sent = journal.state, call.origin.message
    above = state.next_options.parent.callers if state.next_options.parent else []
    if not runtime.hooks.before_model:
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


async def stop_orphans(bus: Bus, journal: Journal) -> None:
    """Stop the sub-agents whose calls have failed, and journal what they used.

    A suspended call keeps its sub-agent.
    """
    if not (orphans := journal.state.orphans):
        return
    # This fails if another replica has the session, and so may be waiting for the sub-agent.
    with suppress(StorageError):
        await journal.sync()
    for call in list(orphans.values()):
        usage = await _stop(bus, call)
        if call.id in orphans:  # Another task may have counted it meanwhile.
            journal.write(Collected(call.id, usage))


async def _stop(bus: Bus, call: CallState) -> TokenUsage | None:
    """Stop a call's sub-agent. Returns its usage, or `None` if that is unknown."""
    request = StopAgent(adapter_id=call.subagent_adapter or "", agent_id=call.id)
    try:
        return (await bus.request(request, timeout=_TIMEOUT)).usage
    except BusError as error:
        return TokenUsage() if error.code == "unknown_agent" else None
