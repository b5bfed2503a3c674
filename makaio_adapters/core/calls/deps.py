"""Finds the deps that a call runs with. The objects themselves are in `bus.callers`.

A message may bring deps of its own, such as its user's database connection. They are never stored,
so they are gone if the call is answered after `ask` has returned. The call must then be given new
ones, and never fall back on the toolset's shared deps.
"""

from makaio_adapters.bus import BusError
from makaio_adapters.bus.callers import GONE, Callers
from makaio_contracts import ToolInfo

from ..state.calls import CallState


def deps_of(callers: Callers, key: tuple[str, str], call: CallState) -> str | None:
    """The id of the message whose deps the call must have, or `None` for its toolset's."""
    sent = call.origin.message
    # Deps that were given with the answer to a background call are kept under the call's id.
    for message_id in (call.id, sent.message_id):
        if callers.deps(key, message_id) is not None:
            return message_id
    return sent.message_id if sent.own_deps else None


def check_deps(callers: Callers, key: tuple[str, str], call: CallState, tool: ToolInfo) -> None:
    """Refuse a yes to a call whose message's deps are gone, unless its toolset can make them."""
    message_id = None if tool.makes_deps or tool.external else deps_of(callers, key, call)
    if message_id and callers.deps(key, message_id, GONE) is GONE:
        raise BusError(
            "tool_unavailable",
            f"{call.name} needs its message's deps, which went when `ask` returned. Answer again "
            "with `resolve(..., deps=)`, or give the assistant or the toolset `deps_for`.",
        )
