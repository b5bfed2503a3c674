"""An event loop in a thread, for code that is not async, and calls from one thread to a loop.

Not anyio's portal, whose cancellation also cancels every `await` of a task's cleanup, and whose
loop cannot outlive its thread.
"""

import asyncio
import atexit
import concurrent.futures
import os
import selectors
import threading
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")

# How long Ctrl-C, and the interpreter's exit, wait for what they have cancelled.
UNWIND_SECONDS = 5


class Flag:
    """An event that any thread and any loop can wait for."""

    def __init__(self) -> None:
        self._future: concurrent.futures.Future[None] = concurrent.futures.Future()
        # Or a waiter that is cancelled would cancel it for all.
        self._future.set_running_or_notify_cancel()

    def set(self, *_: object) -> None:
        self._future.set_result(None)

    def is_set(self) -> bool:
        return self._future.done()

    async def wait(self) -> None:
        await asyncio.wrap_future(self._future)

    def wait_sync(self, seconds: float | None = None) -> None:
        with suppress(TimeoutError):
            self._future.result(seconds)


class Job(Generic[T]):
    """A task that any thread can start on a loop. It has a copy of that thread's ContextVars.

    A caller that is interrupted while it waits for the result cancels the task, and waits for its
    cleanup.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> None:
        self._loop = loop
        self.done = Flag()
        loop.call_soon_threadsafe(self._start, work)

    async def result(self) -> T:
        try:
            await self.done.wait()
        except asyncio.CancelledError:
            self.cancel()
            await self.done.wait()
            raise
        return self.task.result()

    def result_sync(self) -> T:
        try:
            self.done.wait_sync()
        except BaseException:
            self.cancel()
            self.done.wait_sync(UNWIND_SECONDS)
            raise
        return self.task.result()

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(lambda: self.task.cancel())

    def _start(self, work: Awaitable[T]) -> None:
        self.task = asyncio.ensure_future(work)
        self.task.add_done_callback(self.done.set)


class Portal:
    """One loop for the life of the process, since an SDK client works only on its first loop.

    Its thread starts when it is needed.
    """

    def __init__(self) -> None:
        # A forked child shares its parent's epoll set, and would remove the parent's sockets.
        selector = getattr(selectors, "PollSelector", selectors.DefaultSelector)
        self.loop = asyncio.SelectorEventLoop(selector())
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._jobs: WeakSet[Job[Any]] = WeakSet()

    def start(self, work: Awaitable[T]) -> Job[T]:
        """Start the work on the loop."""
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="makaio-loop", daemon=True)
                thread.start()
                self._thread = thread
            self._jobs.add(job := Job(self.loop, work))
        return job

    def stop_if_idle(self) -> None:
        """End the thread, unless the loop has work."""
        with self._lock:
            idle = all(job.done.is_set() for job in self._jobs) and not asyncio.all_tasks(self.loop)
            if self._thread and idle:
                self.loop.call_soon_threadsafe(self.loop.stop)
                self._thread.join()
                self._thread = None

    def close(self) -> None:
        """Cancel the loop's tasks, and close it if they end in time."""
        if self._thread:
            self.start(_cancel_others()).done.wait_sync(UNWIND_SECONDS)
        self.stop_if_idle()
        if self._thread is None:
            self.loop.close()

    def _serve(self) -> None:
        # The threads of `asyncio.to_thread` end with this one.
        with concurrent.futures.ThreadPoolExecutor() as threads:
            self.loop.set_default_executor(threads)
            while True:
                # A task that raises one of these also stops its loop. Its caller gets the error.
                with suppress(SystemExit, KeyboardInterrupt):
                    return self.loop.run_forever()


async def _cancel_others() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


# There is more than one only if code on a portal's loop, such as an async tool, makes a blocking
# call. That call needs the next portal.
_portals: list[Portal] = []
_portals_lock = threading.Lock()
# What a forked child has of its parent's loops. Collecting it would close the parent's connections.
inherited: list[Any] = []


def running_loop() -> asyncio.AbstractEventLoop | None:
    """This thread's loop, if it is running."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def portal() -> Portal:
    """The portal for a blocking call from this thread."""
    with _portals_lock:
        at = _portals.index(here) + 1 if (here := current_portal()) else 0
        if at == len(_portals):
            _portals.append(Portal())
        return _portals[at]


def current_portal() -> Portal | None:
    """The portal whose loop is running this code."""
    return next((each for each in _portals if each.loop is running_loop()), None)


def stop_idle_portals() -> None:
    """End the threads that have nothing to do."""
    for each in _portals:
        each.stop_if_idle()


@atexit.register
def _close_portals() -> None:
    while _portals:
        _portals.pop().close()


def _after_fork() -> None:
    global _portals_lock
    _portals_lock = threading.Lock()
    inherited.extend(_portals)
    _portals.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
