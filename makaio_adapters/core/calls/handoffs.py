"""Handoffs: built-in tools with which one named agent gives the conversation to another.

They change nothing outside the session, so they need no approval.
"""

from makaio_contracts import AgentDefinition

from ..connector.base import ToolSpec
from ..session.catalog import wire_name
from ..state import records as r
from ..state.calls import CallState
from ..state.state import State

HANDOFF_PREFIX = "transfer_to_"
_NO_ARGUMENTS = {"type": "object", "properties": {}}


def handoff_tools(state: State) -> list[ToolSpec]:
    """A tool for each agent that the active one may hand the conversation to."""
    return [
        ToolSpec(name, f"Hand the conversation to {to.name}. {to.description}", _NO_ARGUMENTS)
        for name, to in _handoffs(state).items()
    ]


def _handoffs(state: State) -> dict[str, AgentDefinition]:
    if (active := state.definition) is None:
        return {}
    return {
        wire_name(HANDOFF_PREFIX + agent.name): agent
        for agent in state.options.agents or ()
        if agent is not active and (active.handoffs is None or agent.name in active.handoffs)
    }


def hand_off(state: State, call: CallState) -> list[r.Record] | None:
    """The records of a handoff, if this call is one."""
    active, to = state.definition, _handoffs(state).get(call.block.name)
    if not (active and to and state.turn):
        return None
    if len(state.turn.calls) > 1 and to.tools != active.tools:
        # The other calls would lose their tools midway, and a parked one could never be approved.
        return [call.failed(f"Error: nothing was handed over. Call {call.name} again, alone.")]
    done = r.Finished(call.id, call.name, f"{to.name} now has the conversation.")
    return [done, r.HandedOff(active.name, to.name)]
