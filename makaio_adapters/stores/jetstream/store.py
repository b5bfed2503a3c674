"""Journals in NATS JetStream, which replicas on many machines can share."""

import asyncio
import re
import time
from collections import OrderedDict
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from makaio_adapters.bus.nats.connection import Servers

from ..base import ConflictError, Head, StoreError
from ..codec import DamagedError, warn_skipped
from ..index import Index
from .api import NO_STREAM, JetStream, RefusedError, Stored
from .log import Journal, SessionIndex, Summary, token

T = TypeVar("T")

FORMAT = 1
_DESCRIPTION = "makaio-adapters store, format "
_MAX_CACHED_TAILS = 8192
_FETCHED_AT_ONCE = 32
_MAX_CONFLICTS = 50


class JetStreamStore:
    """A store in the streams `<name>_journal` and `<name>_leases`, on a connection of its own.

    `url` and the options are as for `Bus`. `replicas` applies when the streams are created: it is
    3 if that many servers are listed, and otherwise 1. `timeout` is how many seconds to keep
    trying a request.
    """

    durable = True

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        name: str = "makaio",
        replicas: int | None = None,
        timeout: float = 10.0,
        **options: Any,
    ) -> None:
        if token(name) != name:
            raise ValueError(f"A store's name is 1 to 64 letters, digits, - or _, not {name!r}.")
        # Ping often, so that an unresponsive server is dropped before a request times out.
        self._servers = Servers(url, {"name": "makaio-store", "ping_interval": 2, **options})
        self._timeout = timeout
        self._journal_stream = f"{name}_journal"
        self._lease_stream = f"{name}_leases"
        self._replicas = replicas or (3 if len(self._servers) >= 3 else 1)
        self._connection: JetStream | None = None
        self._opening = asyncio.Lock()
        self._writes: set[asyncio.Task[Any]] = set()
        self._indexes: dict[str, SessionIndex] = {}
        # The length and last sequence of recently written journals. It saves a read on each append.
        self._tails: OrderedDict[str, tuple[int, int]] = OrderedDict()

    async def open(self) -> None:
        async with self._opening:
            if self._connection:
                return
            js = JetStream(self._servers, self._timeout)
            try:
                await js.connect()
                await self._ensure_stream(js, self._journal_stream, allow_rollup_hdrs=True)
                await self._ensure_stream(js, self._lease_stream, max_msgs_per_subject=1)
            except BaseException:
                await js.close()
                raise
            self._connection = js

    async def close(self) -> None:
        async with self._opening:
            js, self._connection = self._connection, None
            try:
                if self._writes:
                    await asyncio.wait(self._writes)
            finally:
                self._indexes.clear()
                self._tails.clear()
                if js:
                    await js.close()

    async def append(self, head: Head, records: Sequence[bytes]) -> None:
        if token(head.adapter_id) != head.adapter_id:
            raise StoreError(f"{head.adapter_id!r} is not 1 to 64 letters, digits, - or _.")
        journal = self._journal(head.adapter_id, head.session_id)
        await self._write(self._append(journal, head, list(records)))

    async def read(
        self, adapter_id: str, session_id: str, start: int = 0, limit: int | None = None
    ) -> list[bytes]:
        return await self._journal(adapter_id, session_id).read(start, limit)

    async def head(self, adapter_id: str, session_id: str) -> Head | None:
        return await self._journal(adapter_id, session_id).head()

    async def find(self, adapter_id: str, agent_id: str) -> Head | None:
        summary = (await self._index(adapter_id)).find(agent_id)
        head = await self.head(adapter_id, summary.session_id) if summary else None
        return head if head and head.agent_id == agent_id else None

    async def heads(
        self,
        adapter_id: str,
        *,
        after: str | None = None,
        limit: int | None = None,
        parked: bool = False,
        due: int | None = None,
    ) -> list[Head]:
        index = await self._index(adapter_id)
        heads: list[Head] = []
        while page := index.select(after, limit and limit - len(heads), parked, due):
            after = page[-1].session_id
            # Filter again: a session may have changed since the index was updated.
            heads += [
                head
                for head in await self._undamaged_heads(adapter_id, page)
                if (head.approvals or not parked)
                and (due is None or (head.wake_at is not None and head.wake_at <= due))
            ]
        return heads

    async def adapters(self) -> list[str]:
        stream = self._journal_stream
        subjects: list[str] = []
        while True:
            info = await self._js.call(
                f"STREAM.INFO.{stream}", subjects_filter=f"{stream}.log.*.*", offset=len(subjects)
            )
            subjects += (page := info["state"].get("subjects", ()))
            if not page or len(subjects) >= info["total"]:
                break
        names = []
        for name in {subject.split(".")[2] for subject in subjects}:
            if (await self._index(name)).sessions:
                names.append(name)
        return sorted(names)

    async def delete(self, adapter_id: str, session_id: str) -> bool:
        return await self._write(_delete(self._journal(adapter_id, session_id)))

    async def lease(self, owner: str, until: int | None) -> None:
        await self._write(self._lease(self._js, owner, until))

    async def leases(self) -> dict[str, int]:
        return (await self._leases(self._js))[1]

    @property
    def _js(self) -> JetStream:
        if not self._connection:
            raise StoreError("The store is not open. Call its open() first.")
        return self._connection

    def _journal(self, adapter_id: str, session_id: str) -> Journal:
        return Journal(self._js, self._journal_stream, adapter_id, session_id)

    async def _index(self, adapter_id: str) -> Index[Summary]:
        if adapter_id not in self._indexes:
            index = SessionIndex(self._js, self._journal_stream, adapter_id)
            self._indexes[adapter_id] = index
        return await self._indexes[adapter_id].current()

    async def _write(self, write: Coroutine[Any, Any, T]) -> T:
        """Run a write to completion even if the caller is cancelled. `close` waits for it."""
        task = asyncio.create_task(write)
        self._writes.add(task)
        task.add_done_callback(self._written)
        return await asyncio.shield(task)

    def _written(self, task: asyncio.Task[Any]) -> None:
        self._writes.discard(task)
        if not task.cancelled():
            task.exception()

    async def _append(self, journal: Journal, head: Head, records: list[bytes]) -> None:
        start = head.length - len(records)
        length, seq = self._tails.pop(journal.subject, (0, 0))
        for _ in range(_MAX_CONFLICTS):
            if length == start and (written := await journal.append(seq, head, records)):
                self._tails[journal.subject] = head.length, written
                if len(self._tails) > _MAX_CACHED_TAILS:
                    self._tails.popitem(last=False)
                return
            last = await journal.last()
            length, seq = journal.decode(last.data).length if last.data else 0, last.seq
            if length != start:
                raise ConflictError.at(head, len(records), length)
        raise _too_many_conflicts()

    async def _undamaged_heads(self, adapter_id: str, page: list[Summary]) -> list[Head]:
        heads = [summary.head for summary in page if summary.head]
        missing = [summary.session_id for summary in page if not summary.head]
        for at in range(0, len(missing), _FETCHED_AT_ONCE):
            fetches = [self.head(adapter_id, each) for each in missing[at : at + _FETCHED_AT_ONCE]]
            for outcome in await asyncio.gather(*fetches, return_exceptions=True):
                if isinstance(outcome, DamagedError):
                    warn_skipped(str(outcome))
                elif isinstance(outcome, BaseException):
                    raise outcome
                elif outcome:
                    heads.append(outcome)
        return sorted(heads, key=lambda head: head.session_id)

    async def _leases(self, js: JetStream) -> tuple[int, dict[str, int]]:
        """All the leases are one message, so that one request reads them."""
        stream = self._lease_stream
        last = await js.get(stream, last_by_subj=f"{stream}.all") or Stored(0)
        # A damaged message counts as no leases. Each replica's next renewal restores its own.
        with suppress(ValueError):
            return last.seq, msgspec.json.decode(last.data, type=dict[str, int])
        return last.seq, {}

    async def _lease(self, js: JetStream, owner: str, until: int | None) -> None:
        for _ in range(_MAX_CONFLICTS):
            seq, leases = await self._leases(js)
            now = time.time() * 1000
            leases = {name: end for name, end in leases.items() if name != owner and end >= now}
            if until is not None:
                leases[owner] = until
            if await js.swap(f"{self._lease_stream}.all", seq, msgspec.json.encode(leases)):
                return
        raise _too_many_conflicts()

    async def _ensure_stream(self, js: JetStream, stream: str, **config: Any) -> None:
        """Create a stream, or check the format of the one that is there."""
        try:
            info = await js.call(f"STREAM.INFO.{stream}")
        except RefusedError as error:
            if error.code != NO_STREAM:
                raise
            info = await js.call(
                f"STREAM.CREATE.{stream}",
                name=stream,
                description=f"{_DESCRIPTION}{FORMAT}",
                subjects=[f"{stream}.>"],
                storage="file",
                # If an operator sets limits, refuse new records and never drop old ones.
                discard="new",
                num_replicas=self._replicas,
                **config,
            )
        found = re.fullmatch(rf"{_DESCRIPTION}(\d+)", info["config"].get("description", ""))
        if not found:
            raise StoreError(f"The stream {stream} belongs to another program. Use another name.")
        if int(found[1]) != FORMAT:
            raise StoreError(
                f"The stream {stream} has format {found[1]}, from a newer version; "
                f"this one reads format {FORMAT}. Upgrade makaio-adapters."
            )


async def _delete(journal: Journal) -> bool:
    for tries in range(_MAX_CONFLICTS):
        last = await journal.last()
        if last.data:
            await journal.delete(last.seq)
            continue
        if last.seq:
            await journal.purge_parts(last.seq)
        return tries > 0
    raise _too_many_conflicts()


def _too_many_conflicts() -> StoreError:
    return StoreError(f"Conflicted with other writers {_MAX_CONFLICTS} times in a row. Try again.")
