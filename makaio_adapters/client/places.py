"""Where each option belongs, for the error about one that is given elsewhere."""

import re
from collections.abc import Iterable

import makaio_contracts as c

MESSAGE = "a message: give it to `ask`"
SESSION = "a session: give it to `session(...)` or `AgentClient(...)`"
ASSISTANT = "the `Assistant`, or of its adapter or toolset"

_PLACES: dict[str, Iterable[str]] = {
    MESSAGE: (*c.SendMessage.__struct_fields__, "output_type", "validate", "deps"),
    SESSION: c.StartAgent.__struct_fields__,
    ASSISTANT: (
        *("tools", "approve", "deps", "deps_for", "mcp", "hooks", "store", "bus"),
        *("provider", "base_url", "api_key", "prices", "fallback_models", "max_retries"),
        "on_usage",
    ),
    "`settings={...}`": c.Settings.__struct_fields__,
    "`limits={...}`": c.Limits.__struct_fields__,
    "`session_context={...}`": c.SessionContext.__struct_fields__,
}


def misplaced(names: Iterable[str], here: str) -> str | None:
    """What to say of the first of these options that belongs somewhere else."""
    for name in names:
        snake = re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", name)
        homes = [place for place, options in _PLACES.items() if snake in options]
        if homes and here not in homes:
            return f"`{name}` is an option of {homes[0]}."
    return None
