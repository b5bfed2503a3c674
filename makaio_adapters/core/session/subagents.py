"""Telling a sub-agent, or the agent that it works for, what has happened here.

A sub-agent's id is that of the call which it works for, and so is the signal that wakes that call.
"""

from contextlib import suppress

from makaio_adapters.bus import Bus, BusError
from makaio_contracts import SignalApprovals, StopAgent

from ..state.fold import State
from ..state.turn import Turn

_TIMEOUT = 5


async def wake_parent(bus: Bus, state: State) -> None:
    """This sub-agent is no longer paused. If the word is lost, its parent looks within a minute."""
    if parent := state.options.parent:
        signal = SignalApprovals(
            adapter_id=parent.adapter_id, session_id=parent.session_id, signal=state.agent_id
        )
        with suppress(BusError):
            await bus.request(signal, timeout=_TIMEOUT)


async def stop_orphans(bus: Bus, turn: Turn) -> None:
    """Stop the sub-agents whose calls have failed. A call that is only suspended keeps its own."""
    for call_id, adapter_id in list(turn.orphans.items()):
        with suppress(BusError):
            await bus.request(StopAgent(adapter_id=adapter_id, agent_id=call_id), timeout=_TIMEOUT)
        turn.orphans.pop(call_id, None)
