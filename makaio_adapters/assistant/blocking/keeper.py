"""Keeps an assistant's parts running on one event loop at a time, for callers on any."""

import asyncio
import atexit
import concurrent.futures.thread  # noqa: F401
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from .portal import UNWIND_SECONDS, Flag, Job, Portal, current_portal, inherited, running_loop

T = TypeVar("T")
R = TypeVar("R")
_Start = Callable[[], AbstractAsyncContextManager[T]]

# How long the parts stay on a portal's loop after the last call.
KEEP_SECONDS = 60


class Run(Generic[T]):
    """The parts, from their start to their stop, in a task of their own.

    They stop when the last user on their own loop has left, since that loop may then end. On a
    portal's loop they are kept for the next call.
    """

    def __init__(self, start: _Start[T], portal: Portal | None) -> None:
        self.portal = portal
        self.loop = portal.loop if portal else asyncio.get_running_loop()
        # Each user's loop, and whether the user is a block of the application's code.
        self.users: list[tuple[asyncio.AbstractEventLoop, bool]] = []
        self._lock = threading.Lock()
        self._parts: T | None = None
        self._started = Flag()
        self._stopping = False
        self._changed = asyncio.Event()
        # The parts serve every caller, so they must not keep the first one's ContextVars.
        spawn = portal.start if portal else partial(Job, self.loop)
        self._job: Job[None] = Context().run(spawn, self._run(start))
        self.ended = self._job.done

    def join(self, block: bool) -> bool:
        """Become a user. False means that the parts are stopping."""
        with self._lock:
            # The stop waits for an open block, so a call within one must not wait for the stop.
            if self._stopping and not any(is_block for _, is_block in self.users):
                return False
            self.users.append((asyncio.get_running_loop(), block))
            return True

    async def parts(self) -> T:
        """Wait until the parts have started, or raise what kept them from it."""
        if self._parts is None:
            await self._started.wait()
        if self._parts is None:
            await self.ended.wait()
            raise self._job.task.exception() or RuntimeError("The assistant did not start.")
        return self._parts

    async def call(self, work: Awaitable[R]) -> R:
        """Do the work on the parts' loop."""
        return await (work if self.loop is running_loop() else Job(self.loop, work).result())

    async def leave(self, block: bool) -> None:
        """Stop being a user. The last one on the parts' own loop waits until they have stopped."""
        here = asyncio.get_running_loop()
        with self._lock:
            self.users.remove((here, block))
            last = here is self.loop and not self.portal and here not in dict(self.users)
            self._stopping |= last
        self._notify()
        if last:
            if self._parts is None and not self.users:
                self._job.cancel()
            await self.ended.wait()
            if self._parts is not None:
                self._job.task.result()

    def stop(self) -> None:
        """Take no more users, and stop once the present ones have left."""
        # No lock is taken, because the garbage collector calls this, in any thread.
        self._stopping = True
        self._notify()

    def _notify(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, and the task has ended with it.
            self.loop.call_soon_threadsafe(self._changed.set, context=Context())

    async def _run(self, start: _Start[T]) -> None:
        try:
            async with start() as self._parts:
                self._started.set()
                await self._wait_until_unused()
        finally:
            self._stopping = True
            if self._parts is None:
                self._started.set()

    async def _wait_until_unused(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(KEEP_SECONDS):
                    await self._changed.wait()
            with self._lock:
                if not self.users and (self._stopping or not self._changed.is_set()):
                    self._stopping = True
                    return
            self._changed.clear()


class Host(Generic[T]):
    """Starts the parts on the loop of the first caller, and lets other callers join them there.

    Parts that are idle on a portal move to the loop of a caller that awaits them, if `movable`.
    If they are running at a fork, the child calls `on_fork` with whether they were in use.
    """

    def __init__(self, start: _Start[T], on_fork: Callable[[bool], None], movable: bool) -> None:
        self._start = start
        self._on_fork = on_fork
        self._movable = movable
        self._lock = threading.Lock()
        self._run: Run[T] | None = None
        _hosts.add(self)

    @property
    def runs_here(self) -> bool:
        """Whether the parts are running on this thread's loop."""
        run = self._run
        return run is not None and run.loop is running_loop() and not run.ended.is_set()

    @asynccontextmanager
    async def use(self, *, block: bool) -> AsyncIterator[tuple[Run[T], T]]:
        """Keep the parts running, for one call or for a `block` that may make others."""
        while True:
            with self._lock:
                if (run := self._find_or_start()).join(block):
                    break
            await run.ended.wait()
        try:
            yield run, await run.parts()
        finally:
            await run.leave(block)

    def release(self) -> Flag | None:
        """Stop the parts if a portal keeps them. The flag is set when they have stopped."""
        if (run := self._run) and run.portal:
            run.stop()
            return run.ended
        return None

    def _find_or_start(self) -> Run[T]:
        if (run := self._run) is None or run.ended.is_set():
            fixed = run.portal if run and not self._movable else None
            run = self._run = Run(self._start, fixed or current_portal())
        elif not (run.portal or run.loop.is_running()):
            raise RuntimeError("This assistant is in use on an event loop that has stopped.")
        elif run.portal and self._movable and not (run.users or current_portal()):
            run.stop()
        return run

    def _after_fork(self) -> None:
        run, self._run, self._lock = self._run, None, threading.Lock()
        if run and not run.ended.is_set():
            inherited.append(run)
            self._on_fork(bool(run.users))


_hosts: WeakSet[Host[Any]] = WeakSet()


@atexit.register
def _release_idle() -> None:
    idle = [host for host in list(_hosts) if host._run and not host._run.users]
    for ended in filter(None, [host.release() for host in idle]):
        ended.wait_sync(UNWIND_SECONDS)


# A store may need a thread pool to close, and those shut down before `atexit` runs. They use this
# hook, which runs the latest function first, and so are imported above.
with suppress(AttributeError, RuntimeError):
    threading._register_atexit(_release_idle)  # type: ignore[attr-defined]


def _after_fork() -> None:
    for host in list(_hosts):
        host._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
