"""Getting a request to one handler, and its answer back.

This process's handlers are asked first, by priority and in the caller's task. If none answers, the
request goes to one other process. Either way it passes through JSON, so it behaves the same.

Some error codes tell the caller what happened: `no_handler` means that nothing was done. If a
handler acts, then makes a request of its own that fails with `no_handler`, that would be false of
the outer request. So the outer caller gets `handler_error` instead.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from inspect import isawaitable
from itertools import count
from operator import attrgetter
from time import monotonic
from typing import Any

from ..log import logger
from . import codec
from .errors import BusError, NoHandlerError, RequestTimeoutError, error_for
from .index import Index
from .outbox import Stop
from .remote import RemoteLink
from .subjects import NO_KEY, Topic, invalid, key_of
from .subscription import Subscription
from .tasks import being_cancelled
from .tracing import Tracer

# The codes that must not pass from a handler's own request to the request that it is handling.
_PROMISES = {"no_handler", "disconnected", "payload_too_large", "timeout", "closed", "forbidden"}
_FIXES = {
    "adapter_id": "No adapter with that id is running on this bus: check the id, or start one.",
    "toolset_name": "No toolset with that name is running on this bus: start one.",
    "approver": "No approver is registered: call bus.handle(ToolApprove, fn), adding "
    "approver={key!r} if it is in another process. Or else the approver returned None, "
    "which is no decision: return Allow(), or wrap it in Policy(...).",
}
# How many handlers in a row may turn out to be leaving, as in a rolling restart.
_TRIES = 10
_RANK = attrgetter("rank")
_NO_LIMIT = nullcontext()


class _Handler(Subscription):
    def __init__(self, fn: Callable[[Any], object], rank: tuple[int, int]) -> None:
        super().__init__()
        self.fn = fn
        self.rank = rank


class Requests:
    """One bus's handlers."""

    def __init__(
        self, link: RemoteLink | None, max_payload: Callable[[], int], tracer: Tracer
    ) -> None:
        self._link = link
        self._max_payload = max_payload
        self._tracer = tracer
        self._order = count()
        self._handlers: set[_Handler] = set()
        self._indexes: dict[str, Index[_Handler]] = {}
        # By key and subject: the only handlers that a request from another process can reach.
        self._served: dict[tuple[str, str], tuple[Index[_Handler], Stop]] = {}

    def add(
        self, topic: Topic, fn: Callable[[Any], object], priority: int, where: Mapping[str, object]
    ) -> Subscription:
        cls = topic.classes[0]
        named = cls.address is None or cls.address in where
        key = _key(cls, where.get(cls.address))
        handler = _Handler(fn, (-priority, next(self._order)))
        self._handlers.add(handler)
        index = self._indexes.setdefault(topic.name, Index())
        index.add(handler, where)
        handler.on_close(partial(self._handlers.remove, handler))
        handler.on_close(partial(index.remove, handler))
        if self._link is not None and named and not cls.local:
            place = (key, topic.name)
            if place not in self._served:
                answer = partial(self._serve, cls, key)
                self._served[place] = Index(), self._link.serve(*place, answer)
            self._served[place][0].add(handler, where)
            handler.on_close(partial(self._release, place, handler))
        return handler

    def _release(self, place: tuple[str, str], handler: _Handler) -> None:
        index, stop = self._served[place]
        index.remove(handler)
        if not index:
            del self._served[place]
            stop()

    def close(self) -> None:
        for handler in list(self._handlers):
            handler.close()

    async def ask(self, topic: Topic, value: object, timeout: float) -> Any:
        """Ask this process's handlers, and then the request's key."""
        cls, deadline = topic.classes[0], monotonic() + timeout
        body = codec.pack_request(cls, value, self._max_payload())
        request = codec.read_request(cls, body)
        key = _key_of_request(request)
        try:
            if self._link is not None and self._link.behind:
                async with _until(deadline):
                    with suppress(BusError):  # A local handler needs no connection.
                        await self._link.flush()
            if (index := self._indexes.get(topic.name)) is not None:
                reply = await _run(index, request, body, deadline)
                if reply is not None:
                    return codec.pack_reply(cls, reply, self._max_payload())[0]
            if self._link is not None and not cls.local:
                return await self._ask_others(self._link, cls, key, body, deadline)
        except TimeoutError as error:
            if isinstance(error, BusError):
                raise
            message = f"No answer to {_describe(cls, key)} within {timeout:g} s."
            raise RequestTimeoutError("timeout", message) from None
        raise _no_handler(cls, key)

    async def _ask_others(
        self, link: RemoteLink, cls: Any, key: str, body: bytes, deadline: float
    ) -> Any:
        headers = self._tracer.inject()
        for _ in range(_TRIES):
            answer = await link.request(key, cls.subject, body, headers, deadline - monotonic())
            if answer is None:
                break
            try:
                return codec.read_reply(cls, answer)
            except BusError as error:
                if error.code != "withdrawn":
                    raise
        raise _no_handler(cls, key)

    async def _serve(self, cls: Any, key: str, body: bytes, headers: Mapping[str, str]) -> bytes:
        request = codec.read_request(cls, body)
        # Server permissions go by the key, so the body must not name another.
        if _key_of_request(request) != key:
            raise invalid(f"This {cls.subject} was sent to the key {key!r} but names another.")
        if (served := self._served.get((key, cls.subject))) is None:
            raise BusError("withdrawn", "The handler just stopped and did nothing. Try again.")
        with self._tracer.attach(headers):
            reply = await _run(served[0], request, body, math.inf)
        if reply is None:
            raise _no_handler(cls, key)
        return codec.pack_reply(cls, reply, self._max_payload())[1]


async def _run(index: Index[_Handler], request: Any, body: bytes, deadline: float) -> object:
    """The first answer from the matching handlers, or None. Raises TimeoutError at the deadline."""
    handlers = index.match(request, [])
    handlers.sort(key=_RANK)
    for handler in handlers:
        if handler.closed:
            continue
        if handler is not handlers[0]:
            request = codec.read_request(type(request), body)
        try:
            reply = handler.fn(request)
        except (Exception, asyncio.CancelledError) as fault:
            raise _refusal(request, fault) from fault
        if isawaitable(reply):
            reply = await _finish(request, reply, deadline)
        if reply is not None:
            return reply
    return None


def _until(deadline: float) -> AbstractAsyncContextManager[object]:
    return _NO_LIMIT if deadline == math.inf else asyncio.timeout(deadline - monotonic())


async def _finish(request: Any, reply: Awaitable[object], deadline: float) -> object:
    async with _until(deadline):
        try:
            return await reply
        except (Exception, asyncio.CancelledError) as fault:
            if isinstance(fault, asyncio.CancelledError) and being_cancelled():
                raise
            raise _refusal(request, fault) from fault


def _refusal(request: Any, fault: BaseException) -> BusError:
    """What the caller is told of a handler's exception."""
    if isinstance(fault, BusError) and not (fault.raised_by_request and fault.code in _PROMISES):
        return error_for(fault.code, fault.message)
    logger(subject=request.subject).warning("A handler raised", exc_info=fault)
    what = f"{type(fault).__name__}: {fault}"
    return BusError("handler_error", f"The handler of {request.subject} raised {what}")


def _key_of_request(request: Any) -> str:
    return _key(type(request), getattr(request, request.address) if request.address else None)


def _key(cls: Any, address: object) -> str:
    if (key := key_of(address)) is None:
        raise invalid(
            f"The {cls.address} of {cls.subject} is its routing key, so it must be 1 to 64 of "
            f"A-Z a-z 0-9 _ -, and not {str(address)[:100]!r}."
        )
    return key


def _describe(cls: Any, key: str) -> str:
    return str(cls.subject) if key == NO_KEY else f"{cls.subject} for {cls.address}={key!r}"


def _no_handler(cls: Any, key: str) -> NoHandlerError:
    named = f", {cls.address}={key!r}" if cls.address else ""
    fix = _FIXES.get(cls.address, "").format(key=key)
    fix = fix or f"Register a handler with bus.handle({cls.__name__}, fn{named})."
    return NoHandlerError("no_handler", f"Nobody answered {_describe(cls, key)}. {fix}")
