"""Reading and writing one session's messages.

JetStream has no transactions, but an append must store records and a head together, and only if
nobody else has appended. So each append is one message that holds both, published on condition
that the subject's last sequence is still the one that the writer saw.

Data too large for a message is published first, in parts, on another subject. The append then
holds their sequence numbers. If it fails, nothing refers to the parts, and readers never see them.
"""

from contextlib import aclosing, suppress
from secrets import token_bytes

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..base import StoreError
from ..codec import DamagedError, decode_head, encode_head
from ..edits import EditLog
from ..head import Head
from ..index import Summary
from .api import NO_ROOM, JetStream, RefusedError, Stored
from .messages import APPEND, SUMMARY, Append, Blob, token, write_marker, write_summary

_MAX_SUMMARY = 32 * 1024
_MAX_INLINE = 32 * 1024
_MAX_PART = 512 * 1024
_RECORDS = msgspec.msgpack.Decoder(list[bytes])


class Tail(Struct, frozen=True):
    """What a writer must know of a journal's last message in order to add the next."""

    seq: int = 0
    length: int = 0
    edits: EditLog = EditLog()
    edits_from: int = 0
    journal_id: str | None = None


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

    def _decode(self, data: bytes) -> Append:
        try:
            return APPEND.decode(data)
        except ValueError as error:
            raise DamagedError(self._id, f"a message cannot be read ({error})") from error

    def journal_id(self, last: Stored) -> str | None:
        return self._decode(last.data).journal_id

    async def head(self) -> Head | None:
        last = await self.last()
        if not last.data:
            return None
        append = self._decode(last.data)
        try:
            edits, _ = await self._edits(last.seq, append)
            return decode_head(self._id, await self._read_blob(append.head), edits)
        except DamagedError:
            # What is missing may have been deleted since the last message was read.
            if (await self.last()).seq == last.seq:
                raise
            return await self.head()

    async def tail(self) -> Tail:
        last = await self.last()
        if not last.data:
            return Tail(last.seq)
        append = self._decode(last.data)
        edits, size = await self._edits(last.seq, append)
        log = EditLog.of(edits)
        log = replace(log, size=log.size + size)
        return Tail(last.seq, append.length, log, append.edits_from or last.seq, append.journal_id)

    async def append(self, tail: Tail, head: Head, records: list[bytes]) -> Tail | None:
        """Append only if this is still the journal's tail. Return the new tail, or None."""
        data, approvals = encode_head(head)
        # With a running session's head in its summary, the poll for due work need not fetch it.
        keep_head = head.wake_at == 0 and not head.approvals and len(data) < 1024
        summary = write_summary(Summary.of(head, keep_head=keep_head))
        if len(summary) > min(_MAX_SUMMARY, self._js.max_payload // 4):
            raise StoreError("The session's id is too long for JetStream. Use a shorter one.")
        log, edit = tail.edits.advance(approvals)
        continued = log.count > bool(edit)
        head_blob, records_blob, edit_blob = await self._write_blobs(
            data, msgspec.msgpack.encode(records), edit or b""
        )
        append = Append(
            nonce=token_bytes(8),
            start=head.length - len(records),
            length=head.length,
            head=head_blob,
            records=records_blob,
            edit=edit_blob or None,
            edits_from=tail.edits_from if continued else 0,
            journal_id=head.journal_id,
        )
        body = msgspec.msgpack.encode(append)
        if not (seq := await self._swap(tail.seq, body, {SUMMARY: summary})):
            return None
        if continued:
            log = replace(log, size=log.size + _size(append))
        return Tail(seq, head.length, log, append.edits_from or seq, head.journal_id)

    async def delete(self, seq: int) -> None:
        """Replace all messages with a deletion marker, only if the last has sequence `seq`.

        The marker tells each `SessionIndex` that the session is gone.
        """
        if await self._mark_deleted(seq):
            return
        # A full stream refuses even the marker, so make room first. Without a marker the session is
        # gone all the same, but it stays in the indexes, and lists must fetch it to find that out.
        # The parts go first, so that a delete that fails halfway can be finished by another.
        await self.purge_parts(seq)
        await self._js.call(f"STREAM.PURGE.{self._stream}", filter=self.subject)
        await self._mark_deleted(0, {"Nats-Msg-Id": f"deleted {seq}"})

    async def purge_parts(self, before: int) -> None:
        await self._js.call(f"STREAM.PURGE.{self._stream}", filter=self._parts, seq=before)

    async def read(self, start: int, limit: int | None) -> list[bytes]:
        last = await self.last()
        if not last.data:
            return []
        appends = [self._decode(last.data)]
        end = appends[0].length if limit is None else min(appends[0].length, start + limit)
        if start < min(appends[0].start, end):
            appends = await self._appends(0, last.seq)
            if [a.start for a in appends] != [0, *(a.length for a in appends)][:-1]:
                raise DamagedError(self._id, "records are missing")
        records: list[bytes] = []
        for append in appends:
            if append.start < end and start < append.length:
                wanted = slice(max(start - append.start, 0), end - append.start)
                records += (await self._records(append))[wanted]
        return records

    async def _mark_deleted(self, seq: int, headers: dict[str, str] | None = None) -> bool:
        """Return whether the stream had room for the marker."""
        marker = {SUMMARY: write_marker(self._id), "Nats-Rollup": "sub"}
        try:
            await self._js.swap(self.subject, seq, b"", marker | (headers or {}))
        except RefusedError as error:
            if error.code not in NO_ROOM:
                raise
            return False
        return True

    async def _edits(self, seq: int, last: Append) -> tuple[list[bytes], int]:
        """The edits up to this append, and how many other bytes were read along with them."""
        appends = await self._appends(last.edits_from - 1, seq) if last.edits_from else [last]
        edits = [await self._read_blob(append.edit) for append in appends if append.edit]
        return edits, sum(map(_size, appends[1:]))

    async def _appends(self, after: int, until: int) -> list[Append]:
        appends: list[Append] = []
        async with aclosing(self._js.scan(self._stream, self.subject, after, until)) as batches:
            async for batch in batches:
                for seq, message in batch:
                    if not message.data:
                        appends.clear()
                    elif seq <= until:
                        appends.append(self._decode(message.data))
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

    async def _write_blobs(self, *values: bytes) -> list[Blob]:
        """Store large data first, in parts. Readers ignore them until an append refers to them."""
        size = min(_MAX_PART, self._js.max_payload)
        blobs: list[Blob] = []
        try:
            for data in values:
                if len(data) <= min(_MAX_INLINE, self._js.max_payload // 5):
                    blobs.append(data)
                    continue
                blobs.append(parts := list[int]())
                for at in range(0, len(data), size):
                    parts.append((await self._js.request(self._parts, data[at : at + size]))["seq"])
        except RefusedError:
            # Give back the room, or an append that cannot fit would fill the stream for all others.
            for seq in (seq for blob in blobs if isinstance(blob, list) for seq in blob):
                with suppress(RefusedError):
                    await self._js.call(f"STREAM.MSG.DELETE.{self._stream}", seq=seq, no_erase=True)
            raise
        return blobs

    async def _read_blob(self, blob: Blob) -> bytes:
        if isinstance(blob, bytes):
            return blob
        parts = []
        for seq in blob:
            if not (part := await self._js.get(self._stream, seq=seq)):
                raise DamagedError(self._id, "part of a large record or head is missing")
            parts.append(part.data)
        return b"".join(parts)


def _size(append: Append) -> int:
    """The bytes that a reader of edits gets from an append, apart from the edit."""
    return sum(len(blob) for blob in (append.head, append.records))
