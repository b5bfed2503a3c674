"""A pool of connections that runs one statement at a time, and retries it until a deadline.

No lock is held between round trips. So a process that freezes blocks no other, and PgBouncer may
give each statement to a different server connection.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import asyncpg

from makaio_adapters.backoff import backoff

from ..base import StoreError, not_open
from .connections import TRY_AGAIN, KeptStatement, dropped_on_failure, learn_array_types
from .url import Options

T = TypeVar("T")


class RefusedError(StoreError):
    """The statement failed, and would fail again."""


class Database:
    """Every statement must be safe to run twice. Every failure is a `StoreError`."""

    def __init__(self, dsn: str, name: str, options: Options) -> None:
        self.name = name
        self.schema = options.schema
        self._timeout = options.timeout
        self._dsn = dsn
        self._may_keep = options.pool_size > 1
        self._kept: KeptStatement | None = None
        self._pool = asyncpg.create_pool(
            dsn,
            min_size=0,
            max_size=options.pool_size - 1 if self._may_keep else 1,
            # Named statements belong to a server connection, which PgBouncer does not keep for us.
            statement_cache_size=0,
            init=learn_array_types,
            reset=_keep,
        )

    async def connect(self) -> None:
        """Try once, so that a wrong address or password is reported at once."""
        try:
            async with asyncio.timeout(self._timeout):
                await self._pool
                await self._attempt(lambda connection: connection.execute("SELECT"))
        except Exception as error:
            why = str(error) or f"no answer within {self._timeout:g} s"
            raise StoreError(f"Cannot connect to Postgres at {self.name}: {why}") from None

    async def close(self) -> None:
        if self._kept:
            self._kept.close()
        # If closing fails or takes too long, the pool drops its connections.
        with suppress(*TRY_AGAIN):
            async with asyncio.timeout(min(self._timeout, 1)):
                await self._pool.close()

    async def fetch(self, statement: str, *values: object) -> list[asyncpg.Record]:
        """Run one statement, in which `{schema}` stands for the store's schema."""
        statement = self._in_schema(statement)
        return list(await self._retrying(self._attempt, lambda db: db.fetch(statement, *values)))

    def frequent(self, statement: str) -> Callable[..., Awaitable[list[asyncpg.Record]]]:
        """A cheaper `fetch` for the one statement that runs most, for one caller at a time."""
        if not self._may_keep:
            return partial(self.fetch, statement)
        self._kept = KeptStatement(self._dsn, self._in_schema(statement))
        return partial(self._retrying, self._kept.fetch)

    async def run_script(self, statements: str) -> None:
        """Run several statements as one transaction."""
        await self._retrying(self._attempt, lambda db: db.execute(self._in_schema(statements)))

    def _in_schema(self, sql: str) -> str:
        return sql.replace("{schema}", f'"{self.schema}"')

    async def _retrying(self, attempt: Callable[..., Awaitable[T]], *args: object) -> T:
        cause: Exception | None = None
        delays = backoff(0.01, 0.25)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                while True:
                    if self._pool.is_closing():
                        raise not_open() from cause
                    try:
                        return await attempt(*args)
                    except Exception as error:
                        if self._pool.is_closing():
                            raise not_open() from error
                        if not isinstance(error, TRY_AGAIN):
                            # The error's detail may quote a row, so it is left out.
                            why = getattr(error, "message", None) or error
                            raise RefusedError(
                                f"Postgres at {self.name} refused the request: {why}."
                            ) from error
                        cause = error
                    await asyncio.sleep(next(delays))
        raise StoreError(
            f"Postgres at {self.name} did not answer within {self._timeout:g} s "
            f"({str(cause or '') or 'timeout'}). Check that the server is running, and that "
            "nothing has locked the store's tables."
        ) from cause

    async def _attempt(self, job: Callable[[Any], Awaitable[T]]) -> T:
        async with self._pool.acquire() as connection:
            with dropped_on_failure(connection):
                return await job(connection)


async def _keep(connection: object) -> None:
    """We change no setting of a connection, so the pool's round trip to reset them is skipped."""
