"""What `stream` gives: a message's events, or only its text, or its answer as it grows."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import makaio_contracts as c
from makaio_adapters.bus import Gap

from .reply import Reply

T = TypeVar("T")

# Each partial answer is read from its start, so a long one is read once it has grown by this part.
_GROWTH = 1 / 256


@dataclass
class Events(Generic[T]):
    """An iterator of one message's events. They can be read once, in any of three forms."""

    _next: Callable[[], Awaitable[c.AgentEvent | Gap]]
    _reply: Callable[[], Awaitable[Reply[T]]]
    # Whether the answer is no object, so that the model writes it under the key `value`.
    _wrapped: bool = False
    _closed: bool = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> c.AgentEvent | Gap:
        if self._closed:
            raise StopAsyncIteration
        return await self._next()

    async def aclose(self) -> None:
        """Read no more events."""
        self._closed = True

    async def text(self) -> AsyncIterator[str]:
        """The pieces of the model's text. A failed turn raises `AgentError` at the end."""
        async for event in self:
            if isinstance(event, c.MessageDelta):
                yield event.text
            await self._raise_failure(event)

    async def outputs(self) -> AsyncIterator[Any]:
        """The structured answer so far, as unchecked JSON. It starts again after a rejected one."""
        # The text is None after a gap, until the next block starts.
        text: str | None = ""
        read, shown = 0, None
        async for event in self:
            value = None
            if isinstance(event, c.StepStarted | c.Retry):
                text, read = "", 0
            elif isinstance(event, Gap):
                text = None
            elif isinstance(event, c.MessageDelta) and text is not None:
                text += event.text
                if len(text) - read > read * _GROWTH:
                    value, read = self._partial(text), len(text)
            elif isinstance(event, c.Complete):
                await self._raise_failure(event)
                value = event.output
            if value is not None and value != shown:
                yield (shown := value)

    async def reply(self) -> Reply[T]:
        """Wait for the outcome, as `ask` does, whether or not the events were read."""
        return await self._reply()

    async def _raise_failure(self, event: object) -> None:
        if isinstance(event, c.Complete) and event.outcome in ("error", "rejected"):
            await self._reply()

    def _partial(self, text: str) -> Any:
        from pydantic_core import from_json

        try:
            value = from_json("{" + text.partition("{")[2], allow_partial="trailing-strings")
        except ValueError:
            return None
        return value.get("value") if self._wrapped else value or None
