"""Appends that wait at the same time are written by one statement, so they share a commit."""

import asyncio
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from .database import Database, RefusedError

_MAX_APPENDS = 500
_MAX_BYTES = 8 * 1024 * 1024


class Row(NamedTuple):
    """An append without its records. The fields are the columns of `given` below."""

    key: bytes
    adapter: bytes
    session: bytes
    agent: bytes
    start: int
    length: int
    wake_at: int | None
    parked: bool
    stopped: bool
    data: bytes
    # Lets a writer whose acknowledgement was lost recognise its own append.
    nonce: int
    # How many edits the session has afterwards, the last if it is new, and the nonce of the
    # append whose edits it builds on.
    edits: int
    edit: bytes | None
    base: int | None
    updated_at: int
    status: bytes
    principal: bytes | None
    journal: bytes | None


# Rows are locked in the order of their keys, so that two replicas' batches do not deadlock.
_APPEND = """
    WITH given AS (
        SELECT * FROM unnest(
            $1::bytea[], $2::bytea[], $3::bytea[], $4::bytea[], $5::bigint[], $6::bigint[],
            $7::bigint[], $8::boolean[], $9::boolean[], $10::bytea[], $11::bigint[],
            $12::bigint[], $13::bytea[], $14::bigint[],
            $15::bigint[], $16::bytea[], $17::bytea[], $18::bytea[]
        ) AS given (key, adapter, session, agent, start, length, wake_at, parked, stopped, data,
                    nonce, edits, edit, base, updated_at, status, principal, journal)
    ), locked AS (
        SELECT heads.id, given.* FROM {schema}.heads JOIN given USING (key)
        WHERE key = ANY ($1) AND heads.length = start AND heads.nonce = coalesce(base, heads.nonce)
            AND (heads.journal = given.journal) IS NOT FALSE
        ORDER BY key FOR NO KEY UPDATE OF heads
    ), updated AS (
        UPDATE {schema}.heads
        SET agent = locked.agent, length = locked.length, wake_at = locked.wake_at,
            parked = locked.parked, stopped = locked.stopped, data = locked.data,
            nonce = locked.nonce, edits = locked.edits, written = DEFAULT,
            updated_at = locked.updated_at, status = locked.status, principal = locked.principal,
            journal = locked.journal
        FROM locked WHERE heads.id = locked.id RETURNING heads.id, heads.key
    ), created AS (
        INSERT INTO {schema}.heads
            (key, adapter, session, agent, length, wake_at, parked, stopped, data, nonce, edits,
             updated_at, status, principal, journal)
        SELECT key, adapter, session, agent, length, wake_at, parked, stopped, data, nonce, edits,
            updated_at, status, principal, journal
        FROM given WHERE start = 0 AND base IS NULL ORDER BY key
        ON CONFLICT DO NOTHING RETURNING id, key
    ), written AS (
        SELECT * FROM (TABLE updated UNION ALL TABLE created) AS changed JOIN given USING (key)
    ), records AS (
        INSERT INTO {schema}.records
        SELECT id, position, nonce, record FROM written
        JOIN unnest($19::bytea[], $20::bigint[], $21::bytea[]) AS new (key, position, record)
        USING (key)
    ), new_edits AS (
        INSERT INTO {schema}.edits SELECT id, edits - 1, edit FROM written WHERE edit IS NOT NULL
        ON CONFLICT (head, position) DO UPDATE SET data = excluded.data
    ), old_edits AS (
        DELETE FROM {schema}.edits USING written WHERE head = id AND position >= written.edits
    )
    SELECT key FROM written
"""


@dataclass
class _Append:
    row: Row
    records: list[bytes]
    written: asyncio.Future[bool]

    @property
    def size(self) -> int:
        return len(self.row.data) + len(self.row.edit or b"") + sum(map(len, self.records))


class Committer:
    """One batch is in flight at a time. Its task lasts only while appends wait for it."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._waiting: deque[_Append] = deque()
        self._task: asyncio.Task[None] | None = None

    async def commit(self, row: Row, records: list[bytes]) -> bool:
        """False means that the session was not as the row expects, perhaps after a first try."""
        append = _Append(row, records, asyncio.get_running_loop().create_future())
        self._waiting.append(append)
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._commit_waiting())
        return await append.written

    async def _commit_waiting(self) -> None:
        while self._waiting:
            batch = self._take_batch()
            try:
                await self._write(batch)
            except Exception as error:
                # The server is away. Fail the queue too, or each batch would wait out a timeout.
                _fail([*batch, *self._waiting], error)
                self._waiting.clear()

    def _take_batch(self) -> list[_Append]:
        """One statement cannot change a row twice, so a batch has one append for each session."""
        batch: dict[bytes, _Append] = {}
        size = 0
        while self._waiting and len(batch) < _MAX_APPENDS and size < _MAX_BYTES:
            if self._waiting[0].row.key in batch:
                break
            append = self._waiting.popleft()
            batch[append.row.key] = append
            size += append.size
        return list(batch.values())

    async def _write(self, batch: list[_Append]) -> None:
        columns = zip(*(append.row for append in batch), strict=True)
        keys = [append.row.key for append in batch for _ in append.records]
        positions = [at for append in batch for at in range(append.row.start, append.row.length)]
        records = [record for append in batch for record in append.records]
        try:
            rows = await self._db.fetch(_APPEND, *columns, keys, positions, records)
        except RefusedError as error:
            if len(batch) == 1:
                return _fail(batch, error)
            # Retry in halves, so that one append that cannot be stored does not fail the others.
            await self._write(batch[: len(batch) // 2])
            return await self._write(batch[len(batch) // 2 :])
        written = {key for (key,) in rows}
        for append in batch:
            if not append.written.done():
                append.written.set_result(append.row.key in written)


def _fail(appends: list[_Append], error: Exception) -> None:
    for append in appends:
        if not append.written.done():
            append.written.set_exception(error)
