"""Other processes, so that each measurement has its own heap and its own CPU clock."""

import asyncio
import json
import multiprocessing
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, TypeVarTuple

import psutil

T = TypeVar("T")
Args = TypeVarTuple("Args")

ROOT = Path(__file__).parent.parent
_SPAWN = multiprocessing.get_context("spawn")
# No measurement takes nearly this many seconds, unless it hangs.
_PATIENCE = 600


class Missing(Exception):
    """A program that a benchmark needs is not installed."""


class Process(ProcessPoolExecutor):
    """One other process, for the length of a `with` block."""

    def __init__(self) -> None:
        super().__init__(1, _SPAWN)

    def run(self, work: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        return self.submit(_run, work, args).result()


def isolated(work: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
    """The result of an async function, run in a fresh process."""
    with Process() as process:
        return process.run(work, *args)


@contextmanager
def beside(service: Callable[[*Args], AbstractAsyncContextManager[T]], *args: *Args) -> Iterator[T]:
    """Keep an async context manager entered in another process, and give what it gave."""
    ours, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=_run, args=(_serve, (service, args, theirs), None))
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        ours.close()
        process.join(10)
        process.kill()


def _run(work: Callable[..., Awaitable[T]], args: Any, timeout: float | None = _PATIENCE) -> T:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    return asyncio.run(asyncio.wait_for(work(*args), timeout))


async def _serve(service: Callable[..., Any], args: Any, parent: Connection) -> None:
    async with service(*args) as value:
        parent.send(value)
        # The pipe becomes readable when the parent closes it, or dies.
        await asyncio.to_thread(parent.poll, None)


def cpu_seconds(pid: int) -> float:
    """The CPU time so far of another process and its children, living or ended."""
    process = psutil.Process(pid)
    seconds = sum(process.cpu_times()[:4])
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:2])
    return seconds


@dataclass(frozen=True)
class NatsServer:
    url: str
    monitor: str
    pid: int

    def statistics(self, page: str) -> Any:
        """A page of the server's monitoring endpoint."""
        connection = HTTPConnection(self.monitor)
        try:
            connection.request("GET", f"/{page}")
            return json.load(connection.getresponse())
        finally:
            connection.close()


@contextmanager
def nats_server() -> Iterator[NatsServer]:
    """A real server on loopback, with JetStream in a temporary directory."""
    tools = ROOT / ".tools"
    folders = [*os.get_exec_path(), "/usr/sbin", tools, tools / "bin", tools / "usr/sbin"]
    if not (program := shutil.which("nats-server", path=os.pathsep.join(map(str, folders)))):
        raise Missing("nats-server is not on PATH, in /usr/sbin or in .tools/")
    command = f"-a 127.0.0.1 -p -1 -m -1 -js -sd . --ports_file_dir . -l {os.devnull}".split()
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen([program, *command], cwd=folder) as server,
    ):
        try:
            # The server writes its ports once it accepts clients.
            while not (text := "".join(path.read_text() for path in Path(folder).glob("*.ports"))):
                if server.poll() is not None:
                    raise RuntimeError(f"nats-server exited with status {server.returncode}.")
                time.sleep(0.01)
            ports = json.loads(text)
            monitor = ports["monitoring"][0].removeprefix("http://")
            yield NatsServer(ports["nats"][0], monitor, server.pid)
        finally:
            server.kill()


@dataclass(frozen=True)
class Postgres:
    url: str
    pid: int

    async def value(self, query: str) -> Any:
        """The first value that a statement gives."""
        import asyncpg

        connection = await asyncpg.connect(self.url)
        try:
            return await connection.fetchval(query)
        finally:
            await connection.close()

    async def compact(self) -> None:
        """Rewrite the tables and their indexes without dead rows and free space."""
        names = "SELECT string_agg(relid::regclass::text, ', ') FROM pg_stat_user_tables"
        await self.value(f"VACUUM FULL {await self.value(names)}")

    async def size(self) -> int:
        """The bytes of the tables and their indexes."""
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return int(await self.value(query))


@contextmanager
def postgres_server() -> Iterator[Postgres]:
    """The tests' real server on loopback, in a temporary directory."""
    import pytest

    from tests.postgres import PostgresServer

    try:
        server = PostgresServer()
    except (pytest.skip.Exception, pytest.fail.Exception) as reason:
        raise Missing(reason.msg) from None
    with server:
        yield Postgres(server.url, server.process.pid)
