"""Wakes a sub-agent's parent, and stops abandoned sub-agents.

A sub-agent's id is the id of the call that started it. That id is also the signal that wakes the
call.
"""

from contextlib import suppress

from makaio_adapters.bus import Bus, BusError
from makaio_contracts import SignalApprovals, StopAgent

from ..state.state import State

_TIMEOUT = 5


async def wake_parent(bus: Bus, state: State) -> None:
    """Signal that this sub-agent has resumed. The parent also polls, in case this is lost."""
    if parent := state.options.parent:
        signal = SignalApprovals(
            adapter_id=parent.adapter_id, session_id=parent.session_id, signal=state.agent_id
        )
        with suppress(BusError):
            await bus.request(signal, timeout=_TIMEOUT)


async def stop_orphans(bus: Bus, orphans: dict[str, str]) -> None:
    """Stop the sub-agents whose calls have failed. A suspended call keeps its sub-agent."""
    for call_id, adapter_id in list(orphans.items()):
        with suppress(BusError):
            await bus.request(StopAgent(adapter_id=adapter_id, agent_id=call_id), timeout=_TIMEOUT)
        orphans.pop(call_id, None)
