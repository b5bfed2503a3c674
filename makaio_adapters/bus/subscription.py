"""The receiving ends: a callback, an iterator, and the queue that they share."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from types import CoroutineType
from typing import Any, ClassVar, Generic, Self, TypeVar

from msgspec import Struct

from ..log import logger
from .tasks import Tasks, being_cancelled

E = TypeVar("E")

QUEUE_SIZE = 10_000


class Gap(Struct, frozen=True):
    """Events may be missing here.

    `reason` is `overflow` (this subscriber fell behind, by `missed` events), `reconnect` (this
    bus lost its connection) or `publisher` (another bus lost its own, or had to drop events).
    """

    subject: ClassVar[str] = "bus.gap"
    reason: str
    missed: int | None = None


class Subscription:
    """A subscriber's or a handler's place on the bus. Leaving a `with` block closes it."""

    def __init__(self) -> None:
        self.closed = False
        self._undo: list[Callable[[], object]] = []

    def on_close(self, undo: Callable[[], object]) -> None:
        """For the bus: call `undo` when this closes. The latest is called first."""
        self._undo.append(undo)

    def close(self) -> None:
        """Receive nothing more. A call that is already running finishes."""
        self.closed = True
        while self._undo:
            self._undo.pop()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Inbox:
    """A bounded queue. It drops its oldest event, so that an ending is never what is lost."""

    def __init__(self, size: int) -> None:
        self._events: deque[Any] = deque()
        self._size = size
        self._missed = 0
        self._ended = False
        self._changed = asyncio.Event()

    def put(self, event: object) -> None:
        if len(self._events) >= self._size:
            self._events.popleft()
            self._missed += 1
        self._events.append(event)
        self._changed.set()

    def end(self) -> None:
        """Stop the reader once it has had what is queued."""
        self._ended = True
        self._changed.set()

    def discard(self) -> None:
        self._events.clear()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while not self._events:
            if self._ended:
                raise StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        if self._missed:
            missed, self._missed = self._missed, 0
            return Gap("overflow", missed)
        return self._events.popleft()


class Subscriber(Subscription):
    """Something that events are delivered to."""

    _inbox: Inbox | None = None

    def deliver(self, event: Any) -> None:
        raise NotImplementedError

    def close(self) -> None:
        if self._inbox is not None:
            self._inbox.discard()
        self.finish()

    def finish(self) -> None:
        """Close, but let what is already queued be read."""
        super().close()
        if self._inbox is not None:
            self._inbox.end()


class Callback(Subscriber):
    """Calls a function inline until it returns a coroutine, and from then on in a task."""

    def __init__(
        self,
        fn: Callable[[Any], object],
        on_gap: Callable[[Gap], object] | None,
        queue_size: int,
        tasks: Tasks,
    ) -> None:
        super().__init__()
        self._fn = fn
        self._on_gap = on_gap
        self._queue_size = queue_size
        self._tasks = tasks
        self._context = copy_context()

    def deliver(self, event: Any) -> None:
        if self._inbox is not None:
            self._inbox.put(event)
            return
        try:
            result = self._gap(event) if type(event) is Gap else self._fn(event)
        except (Exception, asyncio.CancelledError):
            self._log_fault(event)
        else:
            if type(result) is CoroutineType:
                self._start(event, result)

    def _start(self, event: Any, call: Coroutine[Any, Any, object]) -> None:
        self._inbox = inbox = Inbox(self._queue_size)
        if self.closed:
            inbox.end()
        task = self._tasks.spawn(self._work(inbox, event, call), self._context)
        task.add_done_callback(lambda _: call.close())

    async def _work(self, inbox: Inbox, first: Any, call: Awaitable[object]) -> None:
        await self._run(lambda _: call, first)
        async for event in inbox:
            await self._run(self._gap if type(event) is Gap else self._fn, event)

    async def _run(self, fn: Callable[[Any], object], event: Any) -> None:
        try:
            if type(result := fn(event)) is CoroutineType:
                await result
        except (Exception, asyncio.CancelledError) as fault:
            if isinstance(fault, asyncio.CancelledError) and being_cancelled():
                raise
            self._log_fault(event)

    def _log_fault(self, event: Any) -> None:
        logger(subject=event.subject, subscriber=self._fn).exception("A subscriber raised")

    def _gap(self, gap: Gap) -> object:
        if self._on_gap:
            return self._on_gap(gap)
        logger(subscriber=self._fn, gap=gap).warning("A subscriber may have missed events")
        return None


class Stream(Subscriber, Generic[E]):
    """An async context manager around an iterator of events and gaps."""

    def __init__(self, queue_size: int, attach: Callable[[Subscriber], Awaitable[None]]) -> None:
        super().__init__()
        self._inbox: Inbox = Inbox(queue_size)
        self._attach: Callable[[Subscriber], Awaitable[None]] | None = attach

    def deliver(self, event: Any) -> None:
        self._inbox.put(event)

    async def __aenter__(self) -> Self:
        attach, self._attach = self._attach, None
        if attach is None:
            raise RuntimeError("A subscription can be entered only once. Call bus.subscribe again.")
        try:
            await attach(self)
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, E | Gap]:
        if self._attach is not None:
            raise RuntimeError("Enter the subscription: `async with bus.subscribe(...) as events`.")
        return self._inbox.__anext__()
