"""What the steps of a turn work with."""

from typing import NamedTuple

from ..events.publisher import EventPublisher
from ..state.turn import Turn
from .journal import Journal
from .runtime import Runtime


class RunningTurn(NamedTuple):
    """A turn's state, with its adapter's runtime and its session's journal and events."""

    runtime: Runtime
    journal: Journal
    events: EventPublisher
    turn: Turn
