"""Calls the application's function that looks up a secret, such as a tenant's key or a login.

It usually reads a vault, and may block or fail for one tenant only. If that tenant's calls took
every thread, nobody else would get a secret. So one tenant can take only some of the threads.

Whatever the function raises is returned, not raised, since its text may hold a secret.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from typing import Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from makaio_adapters.settings import unwrapped
from makaio_adapters.tools.threads import Outcome, Threads

MAX_THREADS = 1024
MAX_THREADS_PER_TENANT = 32


class _Owned(Protocol):
    @property
    def principal(self) -> object: ...
    @property
    def tenant(self) -> str | None: ...


OwnerT = TypeVar("OwnerT", bound=_Owned)


class Lookup(Generic[OwnerT]):
    """One such function, plain or async. A plain one runs in a thread."""

    def __init__(self, function: Callable[[OwnerT], object]) -> None:
        self._function = function
        self._is_async = any(map(iscoroutinefunction, (function, type(function).__call__)))
        self._threads = Threads(MAX_THREADS, keep=False)
        # An entry lasts while one of that tenant's calls runs or waits.
        self._shares = WeakValueDictionary[str, asyncio.Semaphore]()

    async def ask(self, owner: OwnerT) -> Outcome:
        """What the function returned for this owner, and what it raised."""
        try:
            given, error = (
                (self._function(owner), None) if self._is_async else await self._in_thread(owner)
            )
            return unwrapped(await given if isawaitable(given) else given), error
        except (Exception, SystemExit) as raised:
            return None, raised
        except asyncio.CancelledError as raised:
            # A function that awaits a cancelled future raises this too, and has only failed.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return None, raised

    async def _in_thread(self, owner: OwnerT) -> Outcome:
        name = owner.tenant or repr(owner.principal)
        share = self._shares.setdefault(name, asyncio.Semaphore(MAX_THREADS_PER_TENANT))
        await share.acquire()
        try:
            outcome = await self._threads.start(partial(self._function, owner))
        except BaseException:
            share.release()
            raise
        # A thread cannot be cancelled, so it counts until the function returns.
        outcome.add_done_callback(lambda _: share.release())
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:
            outcome.add_done_callback(_discard)
            raise


def _discard(outcome: asyncio.Future[Outcome]) -> None:
    """A plain function may return a coroutine, and Python warns if that is never awaited."""
    if not outcome.cancelled() and iscoroutine(given := outcome.result()[0]):
        given.close()
