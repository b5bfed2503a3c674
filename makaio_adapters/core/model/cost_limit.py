"""Holds a turn to `limits.max_cost`. The connector's client prices each request. No I/O."""

from ..connector.client import BeforeAttempt
from ..errors import TurnError
from ..session.runtime import Runtime
from ..state.state import State
from ..state.turn import Turn


def cost_check(runtime: Runtime, state: State, turn: Turn | None) -> BeforeAttempt | None:
    """What must pass before each attempt at a request of this turn, if its cost is bounded."""
    if turn is None or (limit := state.limits.max_cost) is None:
        return None

    def check(model: str) -> None:
        if not runtime.models.has_price(model):
            why = f"maxCost is set, and the model {model!r} has no price."
            raise TurnError("limit", f"{why} Give it one in the adapter's `prices`.")
        if turn.chain.unpriced:
            why = "maxCost is set, and the turn's cost so far is unknown"
            cause = "a response reported no usage, or a tool or a sub-agent reported no cost"
            raise TurnError("limit", f"{why}: {cause}.")
        if turn.chain.cost >= limit:
            raise TurnError("limit", f"The turn reached maxCost ({limit}). Raise it in `limits`.")

    return check
