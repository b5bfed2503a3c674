"""The interface for tracing. The default does nothing."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

Note = Callable[[Any], None]

_NO_SPAN: AbstractContextManager[Note] = nullcontext(lambda result: None)


class Tracer:
    """What the bus, the adapters and the toolsets on it tell a tracing system."""

    def inject(self) -> dict[str, str]:
        """The current trace context, as headers."""
        return {}

    def attach(self, headers: Mapping[str, str]) -> AbstractContextManager[object]:
        """Continue the trace that `headers` came from."""
        return _NO_SPAN

    def span(self, work: object) -> AbstractContextManager[Note]:
        """Trace a piece of work. The value entered is called with its result, if it has one.

        The pairs are `TurnSpan` and `Ending`, `ModelRequest` and `Response`, and
        `ExecuteTool` and `ToolResult`.
        """
        return _NO_SPAN
