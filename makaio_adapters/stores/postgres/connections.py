"""Single connections: setting one up, dropping a failed one, and keeping one for a statement."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

import asyncpg

# Failures that pass: a lost connection, a restart, a failover, a deadlock, too many clients.
TRY_AGAIN = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TooManyConnectionsError,
    asyncpg.TransactionRollbackError,
)
# A firewall may forget an idle connection without telling either end.
_IDLE_SECONDS = 60


class KeptStatement:
    """A statement on a connection of its own, for one caller at a time.

    asyncpg asks for a statement's types before it runs it, and forgets them when the connection
    goes back to a pool. Keeping the connection saves that round trip.
    """

    def __init__(self, dsn: str, statement: str) -> None:
        self._dsn = dsn
        self._statement = statement
        self._connection: Any = None
        self._prepared: Any = None
        self._used_at = 0.0

    async def fetch(self, *values: object) -> list[asyncpg.Record]:
        idle = monotonic() - self._used_at > _IDLE_SECONDS
        if idle or not self._prepared or self._connection.is_closed():
            await self._connect()
        self._used_at = monotonic()
        with dropped_on_failure(self._connection):
            return list(await self._prepared.fetch(*values))

    def close(self) -> None:
        if self._connection:
            self._connection.terminate()
        self._connection = self._prepared = None

    async def _connect(self) -> None:
        self.close()
        # With no cache the statement has no name, and its text is sent with each use.
        self._connection = await asyncpg.connect(self._dsn, statement_cache_size=0)
        await learn_array_types(self._connection)
        with dropped_on_failure(self._connection):
            self._prepared = await self._connection.prepare(self._statement)


@contextmanager
def dropped_on_failure(connection: Any) -> Iterator[None]:
    try:
        yield
    except (asyncio.CancelledError, *TRY_AGAIN):
        # Its server may be frozen, or a standby now. Releasing it would wait for an answer.
        with suppress(asyncpg.InterfaceError):
            connection.terminate()
        raise


async def learn_array_types(connection: Any) -> None:
    """asyncpg turns `jit` off and on around a type's first use.

    Outside a transaction, PgBouncer could send the two to different server connections, and leave
    the setting changed for other programs.
    """
    with dropped_on_failure(connection):
        await connection.execute("BEGIN")
        await connection.fetch("SELECT '{}'::bytea[], '{}'::bigint[], '{}'::boolean[]")
        await connection.execute("COMMIT")
