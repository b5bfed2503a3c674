"""Journals in Postgres, which replicas on many machines can share."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from hashlib import sha256
from secrets import randbits

from ..base import ConflictError, Head, not_open
from ..codec import DamagedError, UnreadableError, decode_head, encode_head, warn_skipped
from ..edits import EditLog
from ..listing import Selection, indexed_principal
from ..writes import MAX_CONFLICTS, Writes, too_many_conflicts

try:
    from asyncpg import Record
except ImportError as error:
    raise ImportError(
        "The Postgres store needs asyncpg. Run: pip install 'makaio-adapters[postgres]'"
    ) from error

from .commits import Committer, Row
from .database import Database
from .schema import migrate, start_of
from .url import parse_url

_MAX_CACHED_LOGS = 1024
_EDITS = """
    CASE WHEN edits > 0 THEN ARRAY(
        SELECT data FROM {schema}.edits WHERE head = id AND position < heads.edits ORDER BY position
    ) END"""
_HEADS = f"SELECT session, data, {_EDITS}, updated_at FROM {{schema}}.heads"


class PostgresStore:
    """A store in a schema of its own, on a pool of connections.

    The options may also be in the URL's query. `schema` is "makaio" by default and `pool_size` 5.
    `timeout` is how many seconds to keep trying a request: 10 by default.
    """

    durable = True

    def __init__(
        self,
        url: str,
        *,
        schema: str | None = None,
        pool_size: int | None = None,
        timeout: float | None = None,
    ) -> None:
        self._settings = parse_url(url, schema=schema, pool_size=pool_size, timeout=timeout)
        self._connection: tuple[Database, Committer] | None = None
        self._opening = asyncio.Lock()
        self._writes = Writes()
        # For recent sessions with edits: the last append's nonce, and the log. It saves a read.
        self._logs: OrderedDict[bytes, tuple[int, EditLog]] = OrderedDict()

    async def open(self) -> None:
        async with self._opening:
            if self._connection:
                return
            db = Database(*self._settings)
            try:
                await db.connect()
                await migrate(db)
            except BaseException:
                await db.close()
                raise
            self._connection = db, Committer(db)

    async def close(self) -> None:
        async with self._opening:
            connection, self._connection = self._connection, None
            try:
                await self._writes.finish()
            finally:
                self._logs.clear()
                if connection:
                    await connection[0].close()

    async def append(self, head: Head, records: Sequence[bytes]) -> None:
        await self._writes.run(self._append(*self._opened(), head, list(records)))

    async def read(
        self, adapter_id: str, session_id: str, start: int = 0, limit: int | None = None
    ) -> list[bytes]:
        rows = await self._db.fetch(
            "SELECT length, record FROM {schema}.heads LEFT JOIN LATERAL ("
            "  SELECT position, data AS record FROM {schema}.records"
            "  WHERE head = id AND position >= $2 AND position < least(length, $3)"
            ") AS records ON true WHERE key = $1 ORDER BY position",
            _key(adapter_id, session_id),
            start,
            None if limit is None else start + limit,
        )
        records = [record for _, record in rows if record is not None]
        if rows and len(records) < len(range(rows[0]["length"])[start:][:limit]):
            raise DamagedError(session_id, "records are missing")
        return records

    async def head(self, adapter_id: str, session_id: str) -> Head | None:
        rows = await self._db.fetch(f"{_HEADS} WHERE key = $1", _key(adapter_id, session_id))
        return _head(rows[0]) if rows else None

    async def find(self, adapter_id: str, agent_id: str) -> Head | None:
        query = f"{_HEADS} WHERE adapter = $1 AND agent = $2 ORDER BY written DESC LIMIT 1"
        rows = await self._db.fetch(query, _bytes(adapter_id), _bytes(agent_id))
        return _head(rows[0]) if rows else None

    async def heads(
        self,
        adapter_id: str,
        *,
        after: str | None = None,
        limit: int | None = None,
        parked: bool = False,
        due: int | None = None,
        unstopped: bool = False,
    ) -> list[Head]:
        # The statement is planned with its values, so a condition on a NULL costs nothing.
        query = (
            f"{_HEADS} WHERE adapter = $1"
            " AND ($3::bigint IS NULL OR wake_at <= $3) AND ($2::bytea IS NULL OR session > $2"
            f" AND {start_of('session')} >= {start_of('$2')})"
            + (" AND parked" if parked else "")
            + (" AND NOT stopped" if unstopped else "")
            + f" ORDER BY {start_of('session')}, session LIMIT $4"
        )

        def fetch(last: Record | None, wanted: int | None) -> Awaitable[list[Record]]:
            start = last["session"] if last else _optional(after)
            return self._db.fetch(query, _bytes(adapter_id), start, due, wanted)

        return await _readable_heads(fetch, limit)

    async def recent(self, adapter_id: str, selection: Selection, limit: int) -> list[Head]:
        query = (
            f"{_HEADS} WHERE adapter = $1 AND principal IS NOT NULL"
            " AND ($2::bytea IS NULL OR principal = $2) AND ($3::bytea IS NULL OR status = $3)"
            # No UTF-8 text has the byte FF, so $5 is greater than any id with the prefix $4.
            " AND ($4::bytea = '' OR session >= $4 AND session < $5"
            f" AND {start_of('session')} BETWEEN {start_of('$4')} AND {start_of('$5')})"
            " AND ($6::bigint IS NULL OR updated_at <= $6 AND (updated_at < $6 OR session < $7))"
            " ORDER BY updated_at DESC, session DESC LIMIT $8"
        )
        prefix = _bytes(selection.prefix)
        filters = _optional(selection.principal), _optional(selection.status)
        time, session_id = selection.before or (None, None)

        def fetch(last: Record | None, wanted: int | None) -> Awaitable[list[Record]]:
            place = (last["updated_at"], last["session"]) if last else (time, _optional(session_id))
            values = *filters, prefix, prefix + b"\xff", *place, wanted
            return self._db.fetch(query, _bytes(adapter_id), *values)

        return await _readable_heads(fetch, limit)

    async def untitled(self, adapter_id: str, limit: int) -> list[Head]:
        query = (
            f"{_HEADS} WHERE adapter = $1 AND principal IS NULL"
            " AND ($2::bigint IS NULL OR (updated_at, session) > ($2, $3::bytea))"
            " ORDER BY updated_at, session LIMIT $4"
        )

        def fetch(last: Record | None, wanted: int | None) -> Awaitable[list[Record]]:
            place = (last["updated_at"], last["session"]) if last else (None, None)
            return self._db.fetch(query, _bytes(adapter_id), *place, wanted)

        return await _readable_heads(fetch, limit)

    async def adapters(self) -> list[str]:
        rows = await self._db.fetch("SELECT DISTINCT adapter FROM {schema}.heads ORDER BY adapter")
        return [_text(name) for (name,) in rows]

    async def delete(self, adapter_id: str, session_id: str) -> bool:
        return await self._writes.run(_delete(self._db, _key(adapter_id, session_id), None))

    async def delete_journal(self, head: Head) -> bool:
        key = _key(head.adapter_id, head.session_id)
        return await self._writes.run(_delete(self._db, key, _optional(head.journal_id)))

    async def lease(self, owner: str, until: int | None) -> None:
        await self._writes.run(_lease(self._db, _bytes(owner), until))

    async def leases(self) -> dict[str, int]:
        rows = await self._db.fetch("SELECT owner, until FROM {schema}.leases")
        return {_text(owner): until for owner, until in rows}

    @property
    def _db(self) -> Database:
        return self._opened()[0]

    def _opened(self) -> tuple[Database, Committer]:
        if not self._connection:
            raise not_open()
        return self._connection

    async def _append(
        self, db: Database, committer: Committer, head: Head, records: list[bytes]
    ) -> None:
        data, approvals = encode_head(head)
        key, nonce = _key(head.adapter_id, head.session_id), randbits(63)
        start = head.length - len(records)
        for _ in range(MAX_CONFLICTS):
            base, log = None, EditLog()
            cached = self._logs.pop(key, None)
            if approvals:
                base, log = cached or await _stored_log(db, key)
            log, edit = log.advance(approvals)
            row = Row(
                key=key,
                adapter=_bytes(head.adapter_id),
                session=_bytes(head.session_id),
                agent=_bytes(head.agent_id),
                start=start,
                length=head.length,
                wake_at=head.wake_at,
                parked=bool(head.approvals),
                stopped=head.status == "closed",
                data=data,
                nonce=nonce,
                edits=log.count,
                edit=edit,
                base=base,
                updated_at=head.updated_at,
                status=_bytes(head.status),
                principal=_optional(indexed_principal(head)),
                journal=_optional(head.journal_id),
            )
            if await committer.commit(row, records):
                if approvals:
                    self._logs[key] = nonce, log
                    if len(self._logs) > _MAX_CACHED_LOGS:
                        self._logs.popitem(last=False)
                return
            length, ours, replaced = await _look_back(db, row)
            if ours:
                return
            if length != start:
                raise ConflictError.at(head, len(records), length)
            if replaced:
                raise ConflictError.replaced(head)
        raise too_many_conflicts()


async def _readable_heads(
    fetch: Callable[[Record | None, int | None], Awaitable[list[Record]]], limit: int | None
) -> list[Head]:
    """`fetch` gives up to a number of rows after a row. It is repeated to replace damaged heads."""
    heads: list[Head] = []
    last = None
    while True:
        rows = await fetch(last, wanted := limit and limit - len(heads))
        for row in rows:
            try:
                heads.append(_head(row))
            except UnreadableError as error:
                warn_skipped(str(error))
        if len(rows) != wanted or len(heads) == limit:
            return heads
        last = rows[-1]


async def _stored_log(db: Database, key: bytes) -> tuple[int | None, EditLog]:
    rows = await db.fetch(f"SELECT nonce, {_EDITS} FROM {{schema}}.heads WHERE key = $1", key)
    nonce, edits = rows[0] if rows else (None, None)
    return nonce, EditLog.of(edits or [])


async def _look_back(db: Database, row: Row) -> tuple[int, bool, bool]:
    """The journal's length, whether an earlier try was stored, and whether it was replaced."""
    rows = await db.fetch(
        "SELECT length, nonce = $2 OR EXISTS ("
        "  SELECT FROM {schema}.records WHERE head = id AND position = $3 AND nonce = $2"
        "), (journal != $4) IS TRUE FROM {schema}.heads WHERE key = $1",
        row.key,
        row.nonce,
        row.start,
        row.journal,
    )
    length, ours, replaced = rows[0] if rows else (0, False, False)
    return length, ours, replaced


async def _delete(db: Database, key: bytes, journal: bytes | None) -> bool:
    # By id, so that a retry neither reports "no such session" nor deletes a new one of that name.
    query = "SELECT id FROM {schema}.heads WHERE key = $1 AND (journal = $2) IS NOT FALSE"
    rows = await db.fetch(query, key, journal)
    if rows:
        await db.fetch("DELETE FROM {schema}.heads WHERE id = $1", rows[0]["id"])
    return bool(rows)


async def _lease(db: Database, owner: bytes, until: int | None) -> None:
    if until is None:
        await db.fetch("DELETE FROM {schema}.leases WHERE owner = $1", owner)
        return
    await db.fetch(
        "WITH ended AS (DELETE FROM {schema}.leases WHERE owner IN ("
        "  SELECT owner FROM {schema}.leases WHERE owner != $1 AND until < $3"
        "  FOR UPDATE SKIP LOCKED"
        ")) INSERT INTO {schema}.leases VALUES ($1, $2)"
        " ON CONFLICT (owner) DO UPDATE SET until = $2",
        owner,
        until,
        int(time.time() * 1000),
    )


def _head(row: Record) -> Head:
    session, data, edits, _ = row
    return decode_head(_text(session), data, edits or ())


def _key(adapter_id: str, session_id: str) -> bytes:
    """A session id can be too long for an index."""
    return sha256(sha256(_bytes(adapter_id)).digest() + _bytes(session_id)).digest()


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _optional(text: str | None) -> bytes | None:
    return None if text is None else _bytes(text)


def _text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
