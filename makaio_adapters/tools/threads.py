"""Threads for plain functions.

Not an executor, where one stuck call keeps Python from exiting; and not anyio's pool, whose
threads outlive the toolset and, once abandoned, no longer count toward its limit.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

# A future cannot carry every exception (StopIteration, for one), so it carries this pair.
Outcome = tuple[Any, BaseException | None]


class _Worker(Thread):
    def __init__(self) -> None:
        super().__init__(name="makaio-tool", daemon=True)
        self.jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def run(self) -> None:
        while job := self.jobs.get():
            job()
            del job  # An idle thread must not keep its last result alive.


class Threads:
    """At most `limit` threads, started as they are needed. Without `keep`, none stays idle."""

    def __init__(self, limit: int, *, keep: bool = True) -> None:
        self._keep = keep
        self._free = asyncio.Semaphore(limit)
        self._idle: list[_Worker] = []
        # Each job's end, whether or not its caller still waits.
        self.busy: dict[_Worker, asyncio.Future[None]] = {}

    async def start(self, fn: Callable[[], Any]) -> asyncio.Future[Outcome]:
        """Wait for a thread and call `fn` in it. Cancelling the future abandons the call."""
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[Outcome] = loop.create_future()

        def job() -> None:
            try:
                ending: Outcome = (fn(), None)
            except BaseException as error:
                ending = (None, error)
            with suppress(RuntimeError):  # The loop has closed, and nobody waits.
                loop.call_soon_threadsafe(self._finish, worker, outcome, ending)

        await self._free.acquire()
        worker = self._idle.pop() if self._idle else self._spawn()
        self.busy[worker] = loop.create_future()
        worker.jobs.put(partial(copy_context().run, job))
        if not self._keep:
            worker.jobs.put(None)
        return outcome

    def close(self) -> None:
        """End the idle threads now, and each busy one when its function returns."""
        for worker in (*self._idle, *self.busy):
            worker.jobs.put(None)
        self.busy.clear()
        while self._idle:
            self._idle.pop().join()

    def _spawn(self) -> _Worker:
        try:
            (worker := _Worker()).start()
        except RuntimeError:
            self._free.release()
            raise
        return worker

    def _finish(self, worker: _Worker, outcome: asyncio.Future[Outcome], ending: Outcome) -> None:
        self._free.release()
        if (ended := self.busy.pop(worker, None)) is not None:
            if self._keep:
                self._idle.append(worker)
            ended.set_result(None)
        if not outcome.done():
            outcome.set_result(ending)
