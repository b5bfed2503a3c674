"""Two ways to wait: for a change, and against a clock that can be stopped."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Notifier:
    """Wakes whoever waits now. A waiter checks its condition first, and again on waking."""

    __slots__ = ("waiters",)

    def __init__(self) -> None:
        self.waiters: list[asyncio.Future[bool]] = []

    def notify(self) -> None:
        """Wake every waiter."""
        for waiter in self.waiters:
            _settle(waiter, True)

    async def wait(self, seconds: float | None = None) -> bool:
        """Whether it rang in time."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        timer = None if seconds is None else loop.call_later(seconds, _settle, waiter, False)
        self.waiters.append(waiter)
        try:
            return await waiter
        finally:
            self.waiters.remove(waiter)
            if timer:
                timer.cancel()


def _settle(waiter: asyncio.Future[bool], rang: bool) -> None:
    if not waiter.done():
        waiter.set_result(rang)


class Deadline:
    """A turn's time limit, and the handle by which another task cancels its work."""

    __slots__ = ("cancelled", "scope")

    def __init__(self, seconds: float | None) -> None:
        self.scope = asyncio.timeout(seconds)
        self.cancelled = False

    def cancel(self) -> None:
        """Cancel the work inside `scope`."""
        if not self.cancelled and not self.scope.expired():
            self.scope.reschedule(0)
        self.cancelled = True

    @property
    def left(self) -> float | None:
        """Seconds to go."""
        when = self.scope.when()
        return None if when is None else when - asyncio.get_running_loop().time()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Do not count the time spent inside."""
        left = self.left
        self._set(None)
        try:
            yield
        finally:
            self._set(None if left is None else asyncio.get_running_loop().time() + left)

    def _set(self, when: float | None) -> None:
        if not self.cancelled and not self.scope.expired():
            self.scope.reschedule(when)
