"""Access to a SQLite file from the event loop: the schema, the threads and the errors."""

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

from ..base import StoreError

T = TypeVar("T")
Job = Callable[[sqlite3.Connection], T]

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"MKIO")
_SCHEMA = f"""
    CREATE TABLE heads (
        adapter TEXT NOT NULL, session TEXT NOT NULL, agent TEXT NOT NULL, length INTEGER NOT NULL,
        wake_at INTEGER, parked INTEGER NOT NULL, crc INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE UNIQUE INDEX by_session ON heads (adapter, session);
    CREATE INDEX by_agent ON heads (adapter, agent);
    CREATE INDEX by_wake_at ON heads (adapter, wake_at) WHERE wake_at IS NOT NULL;
    CREATE INDEX by_parked ON heads (adapter, session) WHERE parked;
    CREATE TABLE records (
        adapter TEXT NOT NULL, session TEXT NOT NULL, position INTEGER NOT NULL,
        crc INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (adapter, session, position));
    CREATE TABLE leases (owner TEXT PRIMARY KEY, until INTEGER NOT NULL) WITHOUT ROWID;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT}
"""
_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 16777216;
"""
_ERROR_MESSAGES = {
    sqlite3.SQLITE_BUSY: "is locked by another program. Close that, or raise the store's timeout",
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full. Free some space",
    sqlite3.SQLITE_IOERR: "cannot be read or written. Check that the disk is not full or failing",
    sqlite3.SQLITE_CORRUPT: "is damaged. Restore it from a backup",
    sqlite3.SQLITE_NOTADB: "is damaged, or is not a SQLite file. Restore it, or use another path",
    sqlite3.SQLITE_READONLY: "is read-only. Check its permissions, and its directory's",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check the path and its permissions",
}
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

    async def read(self, job: Job[T]) -> T:
        """Run a job on one snapshot of the database."""
        loop = asyncio.get_running_loop()
        [outcome] = await loop.run_in_executor(self._thread, self._transact, "BEGIN", [job])
        return _unwrap(outcome)  # type: ignore[no-any-return]

    async def write(self, job: Job[T]) -> T:
        """Run a job in the next commit, even if the caller is cancelled.

        A job may raise `StoreError` only before it has changed anything.
        """
        future = asyncio.get_running_loop().create_future()
        self._writes.append((job, future))
        # Schedule one commit for all queued writes. One for each would pile up under steady load.
        if not self._commit_scheduled:
            self._commit_scheduled = True
            self._thread.submit(self._commit_queued)
        return _unwrap(await future)  # type: ignore[no-any-return]

    async def close(self) -> None:
        closed = asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)
        await asyncio.shield(closed)
        self._thread.shutdown()

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()

    def _commit_queued(self) -> None:
        self._commit_scheduled = False
        # Writes that arrived during the last commit share this one, so they wait for the disk once.
        if batch := [self._writes.popleft() for _ in range(len(self._writes))]:
            jobs, futures = zip(*batch, strict=True)
            outcomes = self._transact("BEGIN IMMEDIATE", list(jobs))
            futures[0].get_loop().call_soon_threadsafe(_set_results, futures, outcomes)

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
    for future, outcome in zip(futures, outcomes, strict=True):
        if not future.cancelled():
            future.set_result(outcome)


def _code(error: Exception) -> int:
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
            _prepare(db, path)
            return db
        except Exception as error:
            db.close()
            # SQLite does not wait for the lock when two processes turn on WAL at once.
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    # Check the format first, so that another program's file is left unchanged.
    empty = _check_format(db, path)
    db.executescript(_SETTINGS)
    if empty:
        with db:
            db.execute("BEGIN IMMEDIATE")
            if _check_format(db, path):
                for statement in _SCHEMA.split(";"):
                    db.execute(statement)


def _check_format(db: sqlite3.Connection, path: Path) -> bool:
    """Return whether the database is empty. Raise if this release cannot use it."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return True
    if application != _APPLICATION_ID:
        raise StoreError(
            f"The database {str(path)!r} belongs to another program. Use another path."
        )
    if version != FORMAT:
        raise StoreError(
            f"The database {str(path)!r} has format {version}, from a newer version; "
            f"this one reads format {FORMAT}. Upgrade makaio-adapters."
        )
    return False
