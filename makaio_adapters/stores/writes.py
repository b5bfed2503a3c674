"""Writes that go on when their callers are cancelled.

A write of several steps that stopped halfway could leave a session partly deleted. So each write
runs in its own task, and closing the store waits for those tasks.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from ..log import logger
from .base import StoreError

T = TypeVar("T")

MAX_CONFLICTS = 50


class Writes:
    """A store's writes in flight."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    async def run(self, write: Coroutine[Any, Any, T]) -> T:
        """Run a write to completion even if the caller is cancelled."""
        task = asyncio.create_task(write)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return await asyncio.shield(task)

    async def finish(self) -> None:
        if self._running:
            await asyncio.wait(self._running)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        # The caller may be gone, so a bug would otherwise go unseen.
        if error and not isinstance(error, StoreError):
            logger().error("A write to the store failed unexpectedly", exc_info=error)


def too_many_conflicts() -> StoreError:
    return StoreError(f"Conflicted with other writers {MAX_CONFLICTS} times in a row. Try again.")
