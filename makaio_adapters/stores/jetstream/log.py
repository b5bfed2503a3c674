"""How journals are laid out in a stream: one subject per session, one message per append."""

import asyncio
import json
import re
import time
from contextlib import aclosing, suppress
from hashlib import sha256
from secrets import token_bytes

import msgspec
from msgspec import Struct

from ..base import Head, StoreError
from ..codec import DamagedError, decode_head, encode_head
from ..index import Index
from .api import JetStream, Stored

_SUMMARY = "Makaio-Session"
_MAX_SUMMARY = 32 * 1024
_MAX_INLINE = 32 * 1024
_MAX_PART = 512 * 1024

# The bytes themselves, or the sequence numbers of the messages that hold them.
Blob = bytes | list[int]


class Append(Struct, array_like=True):
    """One message's body, in MessagePack. An empty body says that the session was deleted."""

    # Lets a writer whose acknowledgement was lost recognise its own message.
    nonce: bytes
    start: int
    length: int
    head: Blob
    records: Blob


class Summary(Struct, array_like=True, gc=False):
    """A session's summary, sent in a message header. A deleted session has no `agent_id`."""

    session_id: str
    agent_id: str = ""
    wake_at: int | None = None
    parked: bool = False
    # The whole head of a running session, which saves every replica a fetch on every poll.
    head: Head | None = None


_APPEND = msgspec.msgpack.Decoder(Append)
_RECORDS = msgspec.msgpack.Decoder(list[bytes])
_SUMMARIES = msgspec.json.Decoder(Summary)


def _header(summary: Summary) -> str:
    # Unlike msgspec, `json` writes only ASCII.
    return json.dumps(msgspec.to_builtins(summary), separators=(",", ":"))


def token(text: str) -> str:
    """Encode any text as one token of a subject."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", text):
        return text
    return "~" + sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]


class Journal:
    """One session's messages."""

    def __init__(self, js: JetStream, stream: str, adapter_id: str, session_id: str) -> None:
        self._js = js
        self._stream = stream
        self._id = session_id
        key = f"{token(adapter_id)}.{token(session_id)}"
        self.subject = f"{stream}.log.{key}"
        self._parts = f"{stream}.part.{key}"

    async def last(self) -> Stored:
        return await self._js.get(self._stream, last_by_subj=self.subject) or Stored(0)

    def decode(self, data: bytes) -> Append:
        try:
            return _APPEND.decode(data)
        except ValueError as error:
            raise DamagedError(self._id, f"a message cannot be read ({error})") from error

    async def head(self) -> Head | None:
        if not (data := (await self.last()).data):
            return None
        return decode_head(self._id, await self._read_blob(self.decode(data).head))

    async def append(self, seq: int, head: Head, records: list[bytes]) -> int | None:
        """Append only if the last message has sequence `seq`. Return the new sequence, or None."""
        data = encode_head(head)
        whole = head if head.wake_at == 0 and not head.approvals and len(data) < 512 else None
        summary = _header(
            Summary(self._id, head.agent_id, head.wake_at, bool(head.approvals), whole)
        )
        if len(summary) > min(_MAX_SUMMARY, self._js.max_payload // 4):
            raise StoreError("The session's id is too long for JetStream. Use a shorter one.")
        append = Append(
            nonce=token_bytes(8),
            start=head.length - len(records),
            length=head.length,
            head=await self._write_blob(data),
            records=await self._write_blob(msgspec.msgpack.encode(records)),
        )
        return await self._swap(seq, msgspec.msgpack.encode(append), {_SUMMARY: summary})

    async def delete(self, seq: int) -> None:
        """Replace all messages with a deletion marker, only if the last has sequence `seq`.

        The marker tells each `SessionIndex` that the session is gone.
        """
        headers = {_SUMMARY: _header(Summary(self._id)), "Nats-Rollup": "sub"}
        await self._js.swap(self.subject, seq, b"", headers)

    async def purge_parts(self, marker: int) -> None:
        await self._js.call(f"STREAM.PURGE.{self._stream}", filter=self._parts, seq=marker)

    async def read(self, start: int, limit: int | None) -> list[bytes]:
        last = await self.last()
        if not last.data:
            return []
        appends = [self.decode(last.data)]
        end = appends[0].length if limit is None else min(appends[0].length, start + limit)
        if start < min(appends[0].start, end):
            appends = await self._appends(last.seq)
        records: list[bytes] = []
        for append in appends:
            if append.start < end and start < append.length:
                wanted = slice(max(start - append.start, 0), end - append.start)
                records += (await self._records(append))[wanted]
        return records

    async def _appends(self, until: int) -> list[Append]:
        appends: list[Append] = []
        async with aclosing(self._js.scan(self._stream, self.subject, 0, until)) as batches:
            async for batch in batches:
                for seq, message in batch:
                    if not message.data:
                        appends.clear()
                    elif seq <= until:
                        appends.append(self.decode(message.data))
        if [a.start for a in appends] != [0, *(a.length for a in appends)][:-1]:
            raise DamagedError(self._id, "records are missing")
        return appends

    async def _records(self, append: Append) -> list[bytes]:
        data = await self._read_blob(append.records)
        with suppress(ValueError):
            if len(records := _RECORDS.decode(data)) == append.length - append.start:
                return records
        raise DamagedError(self._id, f"record {append.start} cannot be read")

    async def _swap(self, seq: int, data: bytes, headers: dict[str, str]) -> int | None:
        if written := await self._js.swap(self.subject, seq, data, headers):
            return written
        # If the publish was retried, the conflicting message may be its own first attempt.
        existing = await self._js.get(self._stream, seq=seq + 1, next_by_subj=self.subject)
        return existing.seq if existing and existing.data == data else None

    async def _write_blob(self, data: bytes) -> Blob:
        """Store large data first, in parts. Readers ignore them until an append refers to them."""
        if len(data) <= min(_MAX_INLINE, self._js.max_payload // 4):
            return data
        size = min(_MAX_PART, self._js.max_payload)
        return [
            (await self._js.request(self._parts, data[at : at + size]))["seq"]
            for at in range(0, len(data), size)
        ]

    async def _read_blob(self, blob: Blob) -> bytes:
        if isinstance(blob, bytes):
            return blob
        parts = []
        for seq in blob:
            if not (part := await self._js.get(self._stream, seq=seq)):
                raise DamagedError(self._id, "part of a large record or head is missing")
            parts.append(part.data)
        return b"".join(parts)


class SessionIndex:
    """An index of one adapter's sessions, made from the headers of its messages."""

    def __init__(self, js: JetStream, stream: str, adapter_id: str) -> None:
        self._js = js
        self._stream = stream
        self._subject = f"{stream}.log.{token(adapter_id)}.*"
        self._index: Index[Summary] = Index()
        self._seq = 0
        self._updated_at = float("-inf")
        self._lock = asyncio.Lock()

    async def current(self) -> Index[Summary]:
        """The index, with every append that was acknowledged before this call."""
        asked = time.monotonic()
        async with self._lock:
            # Callers that queued during one update share the next update.
            if self._updated_at <= asked:
                began = time.monotonic()
                await self._update()
                self._updated_at = began
        return self._index

    async def _update(self) -> None:
        last = await self._js.get(self._stream, last_by_subj=self._subject) or Stored(0)
        if last.seq < self._seq:
            # The stream was purged, or restored from a backup.
            self._index, self._seq = Index(), 0
        scan = self._js.scan(self._stream, self._subject, self._seq, last.seq, summary=True)
        async with aclosing(scan) as batches:
            async for batch in batches:
                for self._seq, message in batch:
                    # A message that is not ours is reported when its session is read.
                    with suppress(KeyError, ValueError):
                        self._apply(_SUMMARIES.decode((message.headers or {})[_SUMMARY]))

    def _apply(self, summary: Summary) -> None:
        if summary.agent_id:
            self._index.put(summary.session_id, summary)
        else:
            self._index.drop(summary.session_id)
