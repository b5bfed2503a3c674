"""Bounds the number of agents' processes, since each takes hundreds of MB.

A session keeps its process between turns, so that the next one starts quickly. An idle process is
closed after a while, or as soon as another session needs its place. One in use is never closed.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from makaio_adapters.core import ProviderError


class Process(Protocol):
    """An `AgentProcess`, or something that holds one."""

    @property
    def running(self) -> bool: ...

    async def close(self) -> None: ...


P = TypeVar("P", bound=Process)


@dataclass(eq=False)
class _Place(Generic[P]):
    settings: object
    process: P | None = None
    # Set while nobody uses the process.
    idle: asyncio.TimerHandle | None = None


def _runs(place: _Place[P]) -> bool:
    return place.process is not None and place.process.running


class ProcessPool(Generic[P]):
    """At most `max_processes`, each closed after `idle_timeout` seconds without use.

    A session waits for a place for at most `wait_timeout` seconds, in order of arrival.
    """

    def __init__(self, max_processes: int, idle_timeout: float, wait_timeout: float) -> None:
        if max_processes < 1:
            raise ValueError(f"max_processes must be at least 1, not {max_processes}.")
        self._max = max_processes
        self._idle_timeout = idle_timeout
        self._wait_timeout = wait_timeout
        self._free = asyncio.Semaphore(max_processes)
        self._waiting = 0
        # By session, the one that was used longest ago first.
        self._places: dict[str, _Place[P]] = {}
        self._closing: dict[asyncio.Task[None], str] = {}
        self._closed = False

    async def __aenter__(self) -> None:
        # An adapter may be started again, on another event loop.
        self._closed, self._free = False, asyncio.Semaphore(self._max)

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    @asynccontextmanager
    async def use(
        self, session: str, start: Callable[[], Awaitable[P]], settings: object = None
    ) -> AsyncIterator[P]:
        """The session's process, from `start` if it has none that runs. One block at a time.

        A process that was started with other `settings` is replaced.
        Stay in the block for the whole turn, also while a call is parked. Raises `ProviderError`
        if no place comes free.
        """
        place = self._places.get(session)
        if place and place.idle and place.settings == settings and _runs(place):
            place.idle.cancel()
            place.idle = None
        else:
            # Two processes must never work on one session's files.
            await self.end(session)
            await self._take_place()
            place = self._places[session] = _Place(settings)
        try:
            if not place.process and not self._closed:
                place.process = await start()
            if self._places.get(session) is not place or self._closed or not place.process:
                if place.process:
                    await place.process.close()
                raise ProviderError("provider", "The agent was stopped while it started.")
            yield place.process
        finally:
            if self._places.get(session) is place:
                self._after_use(session, place)

    async def end(self, session: str) -> None:
        """Close the session's process, if it has one, and wait until it is gone."""
        self._retire(session)
        if closing := [task for task, whose in self._closing.items() if whose == session]:
            await asyncio.wait(closing)

    async def close(self) -> None:
        """Close every process, and start no more."""
        self._closed = True
        await asyncio.gather(*map(self.end, {*self._places, *self._closing.values()}))

    async def _take_place(self) -> None:
        self._waiting += 1
        try:
            self._make_room()
            # A place that is being freed is worth the wait, however short the limit.
            coming = self._waiting <= self._max - len(self._places)
            async with asyncio.timeout(None if coming else self._wait_timeout):
                await self._free.acquire()
        except TimeoutError:
            raise ProviderError(
                "limit",
                f"No agent process came free in {self._wait_timeout:g} seconds: all {self._max} "
                "have a turn or a parked call. Try again later, or raise `max_processes`.",
            ) from None
        finally:
            self._waiting -= 1

    def _after_use(self, session: str, place: _Place[P]) -> None:
        if _runs(place):
            loop = asyncio.get_running_loop()
            place.idle = loop.call_later(self._idle_timeout, self._retire, session)
            self._places[session] = self._places.pop(session)
            self._make_room()
        else:
            self._retire(session)

    def _make_room(self) -> None:
        """Close as many idle processes as the waiting sessions need."""
        needed = len(self._places) + self._waiting - self._max
        idle = [session for session, place in self._places.items() if place.idle]
        for session in idle[: max(needed, 0)]:
            self._retire(session)

    def _retire(self, session: str) -> None:
        if place := self._places.pop(session, None):
            if place.idle:
                place.idle.cancel()
            task = asyncio.create_task(self._free_place(place))
            self._closing[task] = session
            task.add_done_callback(self._closing.pop)

    async def _free_place(self, place: _Place[P]) -> None:
        try:
            if place.process:
                await place.process.close()
        finally:
            self._free.release()
