"""The SDK's run context, made from a message's `deps`."""

from typing import Any, NoReturn

from agents import RunContextWrapper
from agents.tool_context import ToolContext

from .refusals import refuse


class _NoUsage:
    """Raises when it is read, since a budget that always read zero would never be reached."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse("the run context", "usage", "Use `reply.usage`, or give adopt `limits`.")


_USAGE: Any = _NoUsage()


def run_context(deps: object) -> RunContextWrapper[Any]:
    """For instructions, guardrails, `on_handoff` and `needs_approval`."""
    return RunContextWrapper(deps, _USAGE)


def tool_context(deps: object, name: str, call_id: str, arguments: str) -> ToolContext[Any]:
    """For one call of a tool."""
    return ToolContext(deps, _USAGE, name, call_id, arguments)
