"""Server-sent events by the WHATWG rules: bytes in, events out, no I/O."""

from codecs import BOM_UTF8
from io import BytesIO

from ..errors import ProviderError

MAX_EVENT_BYTES = 8 * 2**20
_CR, _LF = b"\r\n"


class SseParser:
    """Turns a stream's bytes, split anywhere, into `(event name, data)` pairs.

    An unnamed event's name is `""`. Comments and events without data are skipped. An error on a
    line of its own, which the standard would skip, becomes an `error` event. A `provider` error is
    raised after more than `max_bytes` in one event, or without any event.
    """

    __slots__ = ("_after_cr", "_data", "_first", "_max", "_name", "_partial", "_unfinished")

    def __init__(self, max_bytes: int = MAX_EVENT_BYTES) -> None:
        self._max = max_bytes
        self._unfinished = 0  # Bytes since the last read that gave an event.
        self._first = True
        self._after_cr = False
        self._partial = bytearray()
        self._name = ""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[tuple[str, bytes]]:
        """The events that these bytes complete."""
        size = len(chunk)
        if self._after_cr or _CR in chunk:
            chunk = self._only_lf(chunk)
        if size <= self._max and (events := self._plain_events(chunk)):
            self._first, self._unfinished = False, 0
            return events
        # `readlines` finds line ends with memchr, several times faster than `split` does.
        lines = BytesIO(chunk).readlines()
        rest = lines.pop() if lines and chunk[-1] != _LF else None
        if lines and (self._partial or self._first):
            lines[0] = self._complete_line(lines[0])
        if rest:
            self._partial += rest

        events, data = [], self._data
        for line in lines:
            if line == b"\n":
                if data:
                    if payload := b"\n".join(data):
                        events.append((self._name, payload))
                    data.clear()
                self._name = ""
            elif line[:6] == b"data: ":
                data.append(line[6:-1])
            else:
                self._field(line[:-1])

        size += self._unfinished
        if size > self._max and (not events or any(len(e[1]) > self._max for e in events)):
            message = f"The provider sent over {self._max} bytes without ending an event."
            raise ProviderError("provider", message, retry=False)
        self._unfinished = 0 if events else size
        return events

    def close(self) -> list[tuple[str, bytes]]:
        """Return the unfinished event at the end of the stream, if any. It may be truncated."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _plain_events(self, chunk: bytes) -> list[tuple[str, bytes]]:
        """A shortcut for the usual read: whole events, each of one `data` line. Otherwise `[]`."""
        unfinished = self._partial or self._data or self._name
        if unfinished or chunk[:6] != b"data: " or chunk[-2:] != b"\n\n":
            return []
        payloads = chunk[6:-2].split(b"\n\ndata: ")
        if _LF in b"".join(payloads) or not all(payloads):
            return []
        return [("", payload) for payload in payloads]

    def _only_lf(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        start = 1 if self._after_cr and chunk[0] == _LF else 0
        self._after_cr = chunk[-1] == _CR
        return chunk[start:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _complete_line(self, end: bytes) -> bytes:
        line = bytes(self._partial) + end
        self._partial.clear()
        first, self._first = self._first, False
        return line.removeprefix(BOM_UTF8) if first else line

    def _field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data.append(value)
        elif field == b"event":
            self._name = value.removeprefix(b" ").decode(errors="replace")
        elif field == b"error" or (field == b'{"error"' and line.endswith(b"}")):
            self._name = "error"
            self._data.append(line.removeprefix(b"error:"))
