"""Where each option belongs, for the error about one that is given elsewhere."""

import re
from collections.abc import Iterable
from functools import lru_cache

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
# What other libraries call our options.
_OTHER_NAMES = {
    MESSAGE: dict.fromkeys(
        ("output", "output_schema", "response_format", "response_model", "result_type"),
        "output_type",
    ),
    SESSION: {"user": "principal", "user_id": "principal", "instructions": "system_prompt"},
}


def misplaced(names: Iterable[str], here: str) -> str | None:
    """What to say of the first of these options that belongs elsewhere or has another name."""
    for name in names:
        if fault := _misplaced(name, here):
            return fault
    return None


@lru_cache(256)
def _misplaced(name: str, here: str) -> str | None:
    snake = re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", name)
    if ours := _OTHER_NAMES.get(here, {}).get(snake):
        return f"There is no option `{name}`. Use `{ours}`."
    homes = [place for place, options in _PLACES.items() if snake in options]
    return f"`{name}` is an option of {homes[0]}." if homes and here not in homes else None
