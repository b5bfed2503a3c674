"""Owners for background tasks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import Context
from inspect import isawaitable
from typing import Any, TypeVar

from ..log import logger

T = TypeVar("T")
Job = Callable[[], Awaitable[object]]


@asynccontextmanager
async def background(*jobs: Job) -> AsyncIterator[None]:
    """Run the jobs while the block runs, then cancel them and wait. A job's failure is logged.

    The task group has a task of its own, so the block may be left in another task than the one
    that entered it, and its exceptions are not wrapped in an `ExceptionGroup`.
    """
    # Imported here so that a program that uses only the bus does not pay for it.
    import anyio

    scope = anyio.CancelScope()

    async def run() -> None:
        with scope:
            async with anyio.create_task_group() as group:
                for job in jobs:
                    group.start_soon(_logged, job)

    owner = asyncio.create_task(run())
    try:
        yield
    finally:
        scope.cancel()
        await asyncio.wait([owner])


async def enter_all(
    stack: AsyncExitStack, services: Iterable[AbstractAsyncContextManager[T]]
) -> list[T]:
    """Enter them in turn. They drain side by side, so that there is one deadline."""
    stacks: list[AsyncExitStack] = []
    stack.push_async_callback(_close_together, stacks)
    entered = []
    for service in services:
        stacks.append(AsyncExitStack())
        entered.append(await stacks[-1].enter_async_context(service))
    return entered


async def _close_together(stacks: list[AsyncExitStack]) -> None:
    for ended in await asyncio.gather(*(each.aclose() for each in stacks), return_exceptions=True):
        if ended:
            raise ended


async def _logged(job: Job) -> None:
    try:
        await job()
    except Exception:
        logger().exception("A background task failed")


async def repeat(step: Job, seconds: float, failure: str, **fields: object) -> None:
    """Run `step` for ever, with a pause after each run. An error is logged as `failure`."""
    while True:
        try:
            await step()
        except Exception as error:
            logger(**fields).warning(failure, error=f"{type(error).__name__}: {error}")
        await asyncio.sleep(seconds)


class Tasks:
    """Tasks that come and go with messages. A task's failure is logged."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(
        self, work: Coroutine[Any, Any, object], context: Context | None = None
    ) -> asyncio.Task[Any]:
        task = asyncio.create_task(work, context=context)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (fault := task.exception()):
            logger().error("A background task failed", exc_info=fault)

    async def close(self, grace: float = 0) -> None:
        """Give the tasks `grace` seconds to finish, then cancel them and wait."""
        others = self._running - {asyncio.current_task()}
        try:
            if others and grace:
                await asyncio.wait(others, timeout=grace)
        finally:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)


async def result_of(fn: Callable[..., object], *args: object) -> Any:
    """Call a user's function, which may be plain or async."""
    result = fn(*args)
    return await result if isawaitable(result) else result


def being_cancelled() -> bool:
    """Whether this task was told to stop, whatever became of the CancelledError."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
