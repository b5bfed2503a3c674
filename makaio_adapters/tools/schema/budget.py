"""Limits on the CPU time of checking a value against a schema.

Schemas come from MCP servers and arguments from models, so neither can be trusted to be cheap. A
schema whose references double at each of 40 levels would hold the event loop, and so every agent.
But most checks take microseconds, which is less than a hand-over to a thread.

So a small value is first checked on the loop, with a `Budget` of `LOOP_SECONDS`. If that runs out,
the check starts again in a thread, with a larger budget, and fails if it uses that up too. A thread
cannot be stopped from outside, so the checking code itself calls `Budget.check` between steps.
"""

import asyncio
import threading
from collections.abc import Callable
from time import monotonic, thread_time
from typing import TypeVar, cast

from ..threads import Threads

T = TypeVar("T")

LOOP_SECONDS = 0.005


class OutOfTime(Exception):
    """A check has used its budget."""


class Budget:
    """Seconds of this thread's CPU time, so that a busy machine fails no check."""

    def __init__(self, seconds: float) -> None:
        # Whether this check is on the event loop.
        self.brief = seconds <= LOOP_SECONDS
        self._end = thread_time() + seconds
        self._next_look = monotonic() + seconds

    def left(self) -> float:
        """The seconds that are left. Raises `OutOfTime` if none are."""
        if (left := self._end - thread_time()) <= 0:
            raise OutOfTime
        return left

    def check(self) -> None:
        """Raise `OutOfTime` if the time is used. Cheaper than `left`, which is a system call."""
        if monotonic() > self._next_look:
            self._next_look = monotonic() + self.left()


class _Share:
    """What the checks on one event loop have in common."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.lock = asyncio.Lock()
        # What they have taken since they last let the loop run other work.
        self.seconds = 0.0
        # One thread, since the loop waits for the GIL behind each busy one.
        self.thread = Threads(1, keep=False)


_local = threading.local()


def _share() -> _Share:
    share: _Share | None = getattr(_local, "share", None)
    if share is None or share.loop is not asyncio.get_running_loop():
        share = _local.share = _Share()
    return share


async def on_loop(work: Callable[[], T]) -> T:
    """Do brief work here. The many calls of one response take turns with the loop's other tasks."""
    share = _share()
    if share.seconds > LOOP_SECONDS:
        async with share.lock:
            if share.seconds > LOOP_SECONDS:
                await asyncio.sleep(0)
                share.seconds = 0
    start = monotonic()
    try:
        return work()
    finally:
        share.seconds += monotonic() - start


async def in_thread(work: Callable[[], T]) -> T:
    """Do long work in the checking thread. It must let go of the GIL often, as Python code does."""
    value, error = await (await _share().thread.start(work))
    if error is not None:
        raise error
    return cast(T, value)
