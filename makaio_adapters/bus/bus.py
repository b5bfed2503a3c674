"""`Bus` and `Scope`, on which programs publish, subscribe, request and handle.

They check their arguments, and leave the work to `events.py` and `requests.py`. Those reach other
processes through `remote.py`, which sends through `outbox.py` to a `Transport`.
"""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any, Self, TypeVar, overload

from makaio_contracts import Event, Request

from ..settings import Setting, unwrapped
from . import codec
from .callers import Callers
from .errors import BusError
from .events import Events, Outlet
from .remote import RemoteLink
from .requests import Requests
from .subjects import Topic, check_namespace, invalid, resolve
from .subscription import QUEUE_SIZE, Callback, Gap, Stream, Subscriber, Subscription
from .tasks import Tasks
from .tracing import Tracer
from .transport import Transport
from .urls import PREFIX, make_link

E = TypeVar("E", bound=Event)
Q = TypeVar("Q", bound=Request[Any])
R = TypeVar("R")
T = TypeVar("T")
_Json = Mapping[str, Any]
_MESSAGES = (Request, Event)
_OnGap = Callable[[Gap], object] | None

# How long closing waits for handlers that serve other processes, and for async subscribers.
_GRACE = 2.0
# A loop of emits gives way this often, so that queued subscribers keep up with it.
_EMITS_PER_YIELD = 256


class _Shared:
    """The state that a bus and all its scopes share."""

    def __init__(self, link: RemoteLink | None, local_max_payload: int, tracer: Tracer) -> None:
        self.link = link
        self._local_max_payload = local_max_payload
        self.events = Events(link, self.max_payload)
        self.requests = Requests(link, self.max_payload, tracer)
        # The tasks of async subscribers.
        self.tasks = Tasks()
        self.emitted = 0
        self._scopes: dict[str, Scope] = {}
        self._closed = False

    def max_payload(self) -> int:
        return self._local_max_payload if self.link is None else self.link.max_payload

    def scope(self, namespace: str) -> "Scope":
        if namespace not in self._scopes:
            check_namespace(namespace)
            self._scopes[namespace] = Scope(self, namespace)
        return self._scopes[namespace]

    def check_open(self) -> None:
        if self._closed:
            raise BusError("closed", "The bus is closed. Use it inside its `async with` block.")

    async def catch_up(self) -> None:
        if self.link is not None and self.link.behind:
            with suppress(BusError):  # Subscribers hear of a lost connection as a gap.
                await self.link.flush()

    def close(self) -> None:
        self._closed = True
        self.requests.close()
        self.events.finish()


class Scope:
    """A view of a bus that is confined to one namespace. Names may be relative to it."""

    def __init__(self, shared: _Shared, namespace: str) -> None:
        self.namespace = namespace
        self._shared = shared
        self._outlets: dict[type, Outlet[Any]] = {}

    @overload
    def on(
        self,
        subject: type[E],
        fn: Callable[[E], object],
        *,
        on_gap: _OnGap = None,
        queue_size: int = QUEUE_SIZE,
        **where: object,
    ) -> Subscription: ...
    @overload
    def on(
        self,
        subject: str,
        fn: Callable[[Any], object],
        *,
        on_gap: _OnGap = None,
        queue_size: int = QUEUE_SIZE,
        **where: object,
    ) -> Subscription: ...
    def on(
        self,
        subject: type[Event] | str,
        fn: Callable[[Any], object],
        *,
        on_gap: _OnGap = None,
        queue_size: int = QUEUE_SIZE,
        **where: object,
    ) -> Subscription:
        """Call `fn` with each event whose fields equal `where`.

        A plain function runs inline and must be quick. An async one has its own queue.
        """
        topic = self._topic(subject, Event, where)
        callback = Callback(_function(fn), on_gap, _size(queue_size), self._shared.tasks)
        self._shared.events.add(callback, topic, where)
        return callback

    @overload
    def subscribe(
        self, subject: type[E], *, queue_size: int = QUEUE_SIZE, **where: object
    ) -> Stream[E]: ...
    @overload
    def subscribe(
        self, subject: str, *, queue_size: int = QUEUE_SIZE, **where: object
    ) -> Stream[Event]: ...
    def subscribe(
        self, subject: type[Event] | str, *, queue_size: int = QUEUE_SIZE, **where: object
    ) -> Stream[Any]:
        """`async with bus.subscribe(...) as events`: an iterator of events, and of gaps."""
        topic = self._topic(subject, Event, where)

        async def attach(stream: Subscriber) -> None:
            self._shared.check_open()
            self._shared.events.add(stream, topic, where)
            await self._shared.catch_up()

        return Stream(_size(queue_size), attach)

    @overload
    def handle(
        self, subject: type[Q], fn: Callable[[Q], object], priority: int = 0, **where: object
    ) -> Subscription: ...
    @overload
    def handle(
        self, subject: str, fn: Callable[[Any], object], priority: int = 0, **where: object
    ) -> Subscription: ...
    def handle(
        self,
        subject: type[Request[Any]] | str,
        fn: Callable[[Any], object],
        priority: int = 0,
        **where: object,
    ) -> Subscription:
        """Answer requests whose fields equal `where`. Returning None passes to the next handler.

        Higher priorities go first. Other processes reach the handler of an addressed request
        only if `where` names the address.
        """
        topic = self._topic(subject, Request, where)
        return self._shared.requests.add(topic, _function(fn), priority, where)

    def outlet(self, cls: type[E]) -> Outlet[E]:
        """The quickest way to publish one class of event."""
        if (outlet := self._outlets.get(cls)) is None:
            topic = resolve(self.namespace, cls, Event)
            outlet = self._outlets[cls] = self._shared.events.outlet(topic)
        return outlet

    def publish(self, event: Event | type[Event] | str, payload: _Json | None = None) -> None:
        """`emit` for code that cannot wait. Call it from the event loop's thread."""
        if isinstance(event, Event) and payload is None:
            self.outlet(type(event)).send(event)
            return
        topic, value = self._message(event, payload, Event)
        cls = topic.classes[0]
        scope = self._shared.scope(topic.name.partition(".")[0]) if cls.local else self
        scope.outlet(cls).send(codec.pack_event(cls, value, self._shared.max_payload())[0])

    async def emit(self, event: Event | type[Event] | str, payload: _Json | None = None) -> None:
        """Publish an event, or a subject with its camelCase fields."""
        self._shared.check_open()
        await self._shared.catch_up()
        self.publish(event, payload)
        self._shared.emitted += 1
        if self._shared.emitted % _EMITS_PER_YIELD == 0:
            await asyncio.sleep(0)

    @overload
    async def request(self, message: Request[R], *, timeout: float | None = 60) -> R: ...
    @overload
    async def request(
        self, message: type[Request[R]], payload: _Json | None = None, *, timeout: float | None = 60
    ) -> R: ...
    @overload
    async def request(
        self, message: str, payload: _Json | None = None, *, timeout: float | None = 60
    ) -> Any: ...
    async def request(
        self, message: object, payload: _Json | None = None, *, timeout: float | None = 60
    ) -> Any:
        """Ask, and return the typed answer or raise BusError. Cancelling cancels the handler."""
        try:
            self._shared.check_open()
            topic, value = self._message(message, payload, Request)
            seconds = math.inf if timeout is None else timeout
            return await self._shared.requests.ask(topic, value, seconds)
        except BusError as error:
            error.raised_by_request = True
            raise

    async def flush(self) -> None:
        """Wait until other processes can see this bus's subscriptions, handlers and events."""
        self._shared.check_open()
        if self._shared.link is not None:
            await self._shared.link.flush()

    def scoped(self, namespace: str) -> "Scope":
        """A view of one namespace, such as `agent` or a connector's `adapter:openai`."""
        return self._shared.scope(f"{self.namespace}.{namespace}" if self.namespace else namespace)

    def _topic(self, subject: object, kind: type, where: _Json) -> Topic:
        self._shared.check_open()
        topic = resolve(self.namespace, subject, kind)
        topic.check(where)
        return topic

    def _message(self, message: object, payload: object, kind: type) -> tuple[Topic, object]:
        if isinstance(message, _MESSAGES):
            if payload is not None:
                raise invalid("A message object takes no payload. Give a timeout by keyword.")
            return resolve(self.namespace, type(message), kind), message
        if isinstance(message, str) and message.endswith("*"):
            raise invalid(f"A message needs an exact subject, but {message!r} is a pattern.")
        return resolve(self.namespace, message, kind), {} if payload is None else payload


class Bus(Scope):
    """Events and requests within this process or, given a URL or a transport, between processes.

    `prefix` starts every subject between processes. `max_payload` is the most bytes in one message.
    The other `options` go to the transport that the URL's scheme names. For NATS they are those of
    nats-py's `connect`: `user`, `password`, `token`, `user_credentials`, `tls` and so on.
    """

    def __init__(
        self,
        url: Setting | Sequence[str] | Transport | None = None,
        *,
        tracer: Tracer | None = None,
        prefix: str = PREFIX,
        max_payload: int | None = None,
        **options: Any,
    ) -> None:
        local_limit = codec.MAX_PAYLOAD if max_payload is None else _limit(max_payload)
        if url is not None and max_payload is not None:
            options["max_payload"] = max_payload
        link = make_link(unwrapped(url), prefix, {k: unwrapped(v) for k, v in options.items()})
        self.tracer = tracer or Tracer()
        self.callers = Callers()
        self.remote = link is not None
        super().__init__(_Shared(link, local_limit, self.tracer), "")
        self._entered = AsyncExitStack()

    @property
    def max_payload(self) -> int:
        """The most bytes in one message: 8 MiB by default, or the server's limit."""
        return self._shared.max_payload()

    @property
    def connected(self) -> bool:
        """False while a bus between processes has no connection."""
        return self._shared.link is None or self._shared.link.connected

    async def enter(self, resource: AbstractAsyncContextManager[T]) -> T:
        """Enter a context manager, which is left when the bus closes and while it still works."""
        self._shared.check_open()
        return await self._entered.enter_async_context(resource)

    async def __aenter__(self) -> Self:
        self._shared.check_open()
        if self._shared.link is not None:
            await self._shared.link.open(self._shared.events.gap)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Leave what was entered, let handlers and subscribers finish briefly, and disconnect."""
        async with AsyncExitStack() as steps:  # Last to first, and each even if another fails.
            steps.push_async_callback(self._shared.tasks.close, _GRACE)
            steps.callback(self._shared.close)
            if self._shared.link is not None:
                steps.push_async_callback(self._shared.link.close, _GRACE)
            await self._entered.aclose()


def _function(fn: Callable[[Any], object]) -> Callable[[Any], object]:
    if not callable(fn):
        raise TypeError(f"Expected a function to call with each message, got {type(fn).__name__}.")
    return fn


def _limit(max_payload: int) -> int:
    if not isinstance(max_payload, int) or max_payload < codec.MIN_PAYLOAD:
        raise ValueError(
            f"max_payload is a whole number of bytes, at least {codec.MIN_PAYLOAD:,}, "
            f"and not {max_payload!r}."
        )
    return max_payload


def _size(queue_size: int) -> int:
    if queue_size < 1:
        raise ValueError("queue_size must be at least 1.")
    return queue_size
