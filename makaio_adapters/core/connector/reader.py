"""The base for reading a provider's stream: splits it into events, decodes them, finds its end.

Real servers bend the format. One answers 200 with a JSON error and no events, another splits an
emoji's surrogate pair between two events, and a third drops the connection after its last event.
This class deals with those, so that a subclass need only say what each decoded event means.

Each event first goes to a quick, typed decoder, and only what that refuses takes the lenient path.
A response is complete when the provider has said so, however the connection then ends.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from makaio_adapters.tools.results import valid_text
from makaio_contracts.base import Json

from ..errors import ProviderError
from .draft import Draft, too_deep
from .failures import MAX_ERROR_BYTES, excerpt, stream_failure
from .sse import SseParser

E = TypeVar("E")
# Returns a body's next bytes, or `b""` at its end.
Read = Callable[[], Awaitable[bytes]]

MAX_KEPT_BYTES = 16 * 2**20
_DONE = b"[DONE]"
_HAS_ERROR = re.compile(rb'"error":\s*(\{\s*"|"[^"])')
_SSE_STARTS = (b"data:", b"event:", b"id:", b":")


class _SizeLimit:
    """Limits the data held outside the draft.

    It is separate from `Reader`, so that passing `keep` to a helper creates no reference cycle.
    """

    _bytes_left = MAX_KEPT_BYTES

    def keep(self, value: Any) -> Any:
        if too_deep(value):
            raise ProviderError("provider", "The response is nested too deep.", retry=False)
        self._bytes_left -= len(msgspec.json.encode(value))
        if self._bytes_left < 0:
            message = f"The response has over {MAX_KEPT_BYTES} bytes of signatures and held text."
            raise ProviderError("provider", message, retry=False)
        return value


class Reader(ABC, Generic[E]):
    """Writes one response into a draft. `read` does the I/O, and calls `feed` and `end`."""

    decoder: ClassVar[msgspec.json.Decoder[Any]]

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        # Once this is true, the rest of the stream is ignored.
        self.done = False
        # Why the response ended, once the provider has said.
        self.reason: str | None = None
        self._parser = SseParser()
        self._start: bytes | None = b""  # The body's start, kept until the first event.
        self._halves: dict[str, str] = {}  # First halves of split surrogate pairs, by JSON path.
        # Call this on any data held outside the draft, because the draft limits only its own text.
        self.keep = _SizeLimit().keep

    @abstractmethod
    def event(self, event: E, data: bytes) -> None:
        """Handle one decoded event."""

    @abstractmethod
    def finish(self) -> None:
        """At the stream's end, write any buffered data, and finish the draft if it is complete."""

    async def read(self, read: Read) -> None:
        """Read the body until the response ends."""
        while not self.done:
            try:
                data = await read()
            except Exception:
                # What came before the connection broke may be the whole response.
                with suppress(ProviderError):
                    self.end()
                if self.draft.finish_reason is None:
                    raise
                return
            if not data:
                break
            self.feed(data)
        self.end()

    def feed(self, chunk: bytes) -> None:
        """Process the next bytes of the body."""
        if self._start is not None:
            self._start += chunk[: MAX_ERROR_BYTES - len(self._start)]
        decode, raw, got_event = self.decoder.decode, self.draft.raw, False
        for name, data in self._parser.feed(chunk):
            if raw:
                raw(data)
            try:
                event = self._decode_rare(name, data) if name or self._halves else decode(data)
            except (ValueError, RecursionError):
                event = self._decode_lenient(data)
            if event is not None:
                got_event = True
                self.event(event, data)
            if self.done:
                break
        if got_event:
            self._start = None
            self.draft.alive()
        else:
            self.draft.pinged()

    def end(self) -> None:
        """Handle the end of the body. The draft is left unfinished if the response was cut off."""
        for name, data in [] if self.done else self._parser.close():
            if name == "error" or _HAS_ERROR.search(data):
                raise stream_failure(data)
            self.done = data.strip() == _DONE
        start = self._start
        if start is not None and (self.done or not start.lstrip().startswith(_SSE_STARTS)):
            raise stream_failure(start)
        self.finish()

    def _decode_rare(self, name: str, data: bytes) -> Any:
        if name == "error":
            raise stream_failure(data)
        if name in ("ping", "keepalive", "keep-alive", "heartbeat"):
            return None
        return self._decode_lenient(data) if self._halves else self.decoder.decode(data)

    def _decode_lenient(self, data: bytes) -> Any:
        """Decode what msgspec refuses: `[DONE]`, half a surrogate pair, broken UTF-8."""
        if (data := data.strip()) in (_DONE, b""):
            self.done = data == _DONE
            return None
        try:
            value = json.loads(data.decode(errors="replace"))
            if too_deep(value):
                raise ValueError("nested too deep")
            return msgspec.convert(self._rejoin(value, ""), self.decoder.type, strict=False)
        except (ValueError, RecursionError) as error:
            shown = excerpt(data[:MAX_ERROR_BYTES].decode(errors="replace"))
            message = f"The provider sent an event that cannot be read ({error}): {shown}"
            raise ProviderError("provider", message) from None

    def _rejoin(self, value: Any, path: str) -> Any:
        """Rejoin surrogate pairs that were split between events.

        A string's trailing high surrogate is moved to the next string at the same JSON path.
        """
        if isinstance(value, list):
            return [self._rejoin(item, path) for item in value]
        if isinstance(value, dict):
            index = value.get("index")
            path += str(index) if isinstance(index, int) and index else ""
            return {valid_text(k): self._rejoin(v, f"{path}/{k[:32]}") for k, v in value.items()}
        if not isinstance(value, str) or not value:
            return value
        value = self._halves.pop(path, "") + value
        if "\ud800" <= value[-1] <= "\udbff":
            value, self._halves[self.keep(valid_text(path))] = value[:-1], value[-1]
        return valid_text(value)


def string(source: Json, *names: str) -> str | None:
    """The first of these fields that is a string, and not empty."""
    return next((s for name in names if isinstance(s := source.get(name), str) and s), None)


def number(source: Any, *paths: str) -> float | None:
    """The first number, not below zero, at one of these dotted paths in some JSON."""
    for path in paths:
        value = source
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            try:
                if 0 <= (found := float(value)) < 2**53:
                    return found
            except (TypeError, ValueError, OverflowError):
                continue
    return None
