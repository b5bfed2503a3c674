"""Access to a SQLite file from the event loop: the threads and the errors.

SQLite's calls block, and each commit waits for the disk. So each connection has its own thread,
and the writes that queue up during one commit share the next. Each still succeeds or fails alone.
"""

import asyncio
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ...log import logger
from ..base import StoreError
from .schema import prepare

T = TypeVar("T")
Job = Callable[[sqlite3.Connection], T]

_ERROR_MESSAGES = {
    sqlite3.SQLITE_BUSY: "is locked by another program. Close that, or raise the store's timeout",
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full. Free some space",
    sqlite3.SQLITE_IOERR: "cannot be read or written. Check that the disk is not full or failing",
    sqlite3.SQLITE_CORRUPT: "is damaged. Restore it from a backup",
    sqlite3.SQLITE_NOTADB: "is damaged, or is not a SQLite file. Restore it, or use another path",
    sqlite3.SQLITE_READONLY: "is read-only. Check its permissions, and its directory's",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check the path and its permissions",
}
_NO_ROOM = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR
_creating = threading.Lock()


class Connection:
    """A connection, and the one thread that uses it. Every failure is a `StoreError`."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._thread = ThreadPoolExecutor(1, "makaio-sqlite")
        self._db: sqlite3.Connection | None = None
        self._writes: deque[tuple[Job[Any], asyncio.Future[Any]]] = deque()
        self._commit_scheduled = False
        self._closed = False

    async def read(self, job: Job[T]) -> T:
        """Run a job on one snapshot of the database."""
        loop = asyncio.get_running_loop()
        [outcome] = await loop.run_in_executor(self._thread, self._transact, "BEGIN", [job])
        return _unwrap(outcome)  # type: ignore[no-any-return]

    async def write(self, job: Job[T]) -> T:
        """Run a job in the next commit, even if the caller is cancelled.

        A job may raise `StoreError` only before it has changed anything.
        """
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._writes.append((job, future))
        # The tasks that are ready now may write too, and can then share the commit.
        loop.call_soon(self._schedule_commit)
        return _unwrap(await future)  # type: ignore[no-any-return]

    async def make_room(self, job: Job[T]) -> T:
        """Like `write`, for a job that frees space and so must also work when there is none."""
        try:
            return await self.write(job)
        except StoreError as error:
            if _code(error.__cause__) not in _NO_ROOM or self._closed:
                raise
        # Every write needs room in the write-ahead log. Once that is merged into the file, its
        # space is used again.
        self._thread.submit(self._checkpoint)
        return await self.write(job)

    async def outside_transaction(self, job: Job[None]) -> None:
        """Run upkeep, such as `VACUUM`, between two commits. A failure is only logged."""
        if not self._closed:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._upkeep, job)

    async def empty_log(self, timeout: float | None = None) -> bool:
        """Merge and empty the write-ahead log. False means that others kept on using it."""
        deadline = time.monotonic() + (timeout or self._timeout)
        loop = asyncio.get_running_loop()
        # Each try is short, so that this connection's writes go on meanwhile.
        while not self._closed:
            if await loop.run_in_executor(self._thread, self._truncate_log):
                return True
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(0.01)
        return False

    async def close(self) -> None:
        self._schedule_commit()
        self._closed = True
        closed = asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)
        await asyncio.shield(closed)
        self._thread.shutdown()

    def _schedule_commit(self) -> None:
        # Schedule one commit for all queued writes. One for each would pile up under steady load.
        if self._writes and not (self._commit_scheduled or self._closed):
            self._commit_scheduled = True
            self._thread.submit(self._commit_queued)

    def _checkpoint(self) -> None:
        # If it fails, so does the write after it, which reports the cause.
        with suppress(sqlite3.Error):
            if self._db:
                self._db.execute("PRAGMA wal_checkpoint(RESTART)")

    def _upkeep(self, job: Job[None]) -> None:
        try:
            if self._db:
                job(self._db)
        except sqlite3.Error as error:
            logger().warning("The database's upkeep failed", error=str(error))

    def _truncate_log(self) -> bool:
        with suppress(sqlite3.Error):
            if db := self._db:
                db.execute("PRAGMA busy_timeout = 20")
                try:
                    return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                finally:
                    db.execute(f"PRAGMA busy_timeout = {int(self._timeout * 1000)}")
        return False

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()

    def _commit_queued(self) -> None:
        self._commit_scheduled = False
        # Writes that arrived during the last commit share this one, so they wait for the disk once.
        if batch := [self._writes.popleft() for _ in range(len(self._writes))]:
            jobs, futures = zip(*batch, strict=True)
            outcomes = self._transact("BEGIN IMMEDIATE", list(jobs))
            # A program may use one store from several event loops, and one of them may have ended.
            for loop in {future.get_loop() for future in futures}:
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(_set_results, futures, outcomes)

    def _transact(self, begin: str, jobs: list[Job[Any]]) -> list[Any]:
        """Run the jobs in one transaction, and return each job's result or error."""
        began = False
        try:
            db = self._db = self._db or _connect(self._path, self._timeout)
            with db:
                db.execute(begin)
                began = True
                return [_attempt(job, db) for job in jobs]
        except Exception as error:
            if began and len(jobs) > 1:
                # Retry in halves, so that one job's damaged page or oversized record does not fail
                # the other jobs.
                half = len(jobs) // 2
                return self._transact(begin, jobs[:half]) + self._transact(begin, jobs[half:])
            return [_store_error(self._path, error) for _ in jobs]


def _attempt(job: Job[T], db: sqlite3.Connection) -> T | StoreError:
    try:
        return job(db)
    except StoreError as error:
        return error


def _unwrap(outcome: T | StoreError) -> T:
    if isinstance(outcome, StoreError):
        raise outcome
    return outcome


def _set_results(futures: tuple[asyncio.Future[Any], ...], outcomes: list[Any]) -> None:
    loop = asyncio.get_running_loop()
    for future, outcome in zip(futures, outcomes, strict=True):
        if future.get_loop() is loop and not future.cancelled():
            future.set_result(outcome)


def _code(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _store_error(path: Path, error: Exception) -> StoreError:
    if isinstance(error, StoreError):
        return error
    fault = _ERROR_MESSAGES.get(_code(error), "cannot be used")
    explained = StoreError(f"The database {str(path)!r} {fault} ({error}).")
    explained.__cause__ = error
    return explained


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Closing any descriptor of a file drops all of this process's locks on it, so the file is
    # opened only to create it, and no other thread connects until that is done.
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    deadline = time.monotonic() + timeout
    while True:
        db = sqlite3.connect(path, timeout=timeout, isolation_level=None)
        try:
            prepare(db, path)
            return db
        except Exception as error:
            db.close()
            # SQLite does not wait for the lock when two processes turn on WAL at once.
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
