"""Asking and streaming, which an assistant and each of its sessions do alike."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Self, overload

from typing_extensions import TypeVar

from makaio_adapters.bus import Bus, Gap
from makaio_adapters.client import AgentClient, Reply
from makaio_adapters.client.client import Validate
from makaio_adapters.client.events import Events
from makaio_adapters.ids import new_id
from makaio_contracts import AgentEvent, Complete, Message, Paused
from makaio_contracts.base import Json

from .service import Service

T = TypeVar("T")
# The assistant's own `output_type`.
Output = TypeVar("Output", default=Any)
_Message = str | Message | Json
_END: Any = object()


@dataclass
class SyncEvents(Generic[T]):
    """`Events`, for code that is not async."""

    _events: Events[T]
    _run: Callable[[Awaitable[Any]], Any]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> AgentEvent | Gap:
        event: AgentEvent | Gap = next(self._each(self._events))
        return event

    def text(self) -> Iterator[str]:
        """As `Events.text`."""
        return self._each(self._events.text())

    def outputs(self) -> Iterator[Any]:
        """As `Events.outputs`."""
        return self._each(self._events.outputs())

    def reply(self) -> Reply[T]:
        """As `Events.reply`."""
        reply: Reply[T] = self._run(self._events.reply())
        return reply

    def _each(self, items: AsyncIterator[Any]) -> Iterator[Any]:
        async def step() -> Any:
            return await anext(items, _END)

        return iter(lambda: self._run(step()), _END)


class Conversation(ABC, Generic[Output]):
    """One conversation, for callers in any thread and on any event loop."""

    _service: Service

    @property
    @abstractmethod
    def _id(self) -> str:
        """The session's id."""

    @abstractmethod
    async def _open(self, bus: Bus) -> AgentClient:
        """The session's client. The session is created if need be."""

    @overload
    async def ask(
        self,
        message: _Message,
        *,
        output_type: type[T],
        validate: Validate[T] | None = None,
        **send: Any,
    ) -> Reply[T]: ...
    @overload
    async def ask(
        self,
        message: _Message,
        *,
        output_type: None = None,
        validate: Validate[Output] | None = None,
        **send: Any,
    ) -> Reply[Output]: ...
    @overload
    async def ask(self, message: _Message, **send: Any) -> Reply[Any]: ...
    async def ask(self, message: _Message, **send: Any) -> Reply[Any]:
        """As `AgentClient.ask`."""
        send = self._service.typed.fill(send)
        message_id = send["message_id"] = send.get("message_id") or new_id("msg")
        return await self._attend(message_id, lambda agent: agent.ask(message, **send))

    @overload
    def stream(
        self,
        message: _Message,
        *,
        output_type: type[T],
        validate: Validate[T] | None = None,
        **send: Any,
    ) -> AbstractAsyncContextManager[Events[T]]: ...
    @overload
    def stream(
        self,
        message: _Message,
        *,
        output_type: None = None,
        validate: Validate[Output] | None = None,
        **send: Any,
    ) -> AbstractAsyncContextManager[Events[Output]]: ...
    @overload
    def stream(
        self, message: _Message, **send: Any
    ) -> AbstractAsyncContextManager[Events[Any]]: ...
    @asynccontextmanager
    async def stream(self, message: _Message, **send: Any) -> AsyncIterator[Events[Any]]:
        """As `AgentClient.stream`."""
        send = self._service.typed.fill(send)
        message_id = send["message_id"] = send.get("message_id") or new_id("msg")
        service, stack, settled = self._service, AsyncExitStack(), False

        async def next_event() -> AgentEvent | Gap:
            nonlocal settled
            event = await run.call(anext(events))
            settled = isinstance(event, Complete | Paused)
            return event

        async with service.host.use(block=True) as (run, bus):
            agent = await run.call(self._open(bus))
            try:
                entering = stack.enter_async_context(agent.stream(message, **send))
                events: Events[Any] = await service.send(run, self._id, entering)
                yield replace(events, _next=next_event, _reply=lambda: run.call(events.reply()))
            finally:
                await run.call(stack.aclose())
                if not settled:
                    await service.abandon(run, agent, message_id)

    @overload
    def ask_sync(
        self,
        message: _Message,
        *,
        output_type: type[T],
        validate: Validate[T] | None = None,
        **send: Any,
    ) -> Reply[T]: ...
    @overload
    def ask_sync(
        self,
        message: _Message,
        *,
        output_type: None = None,
        validate: Validate[Output] | None = None,
        **send: Any,
    ) -> Reply[Output]: ...
    @overload
    def ask_sync(self, message: _Message, **send: Any) -> Reply[Any]: ...
    def ask_sync(self, message: _Message, **send: Any) -> Reply[Any]:
        """`ask`, for code that is not async. It works in a notebook too."""
        asking: Awaitable[Reply[Any]] = self.ask(message, **send)
        return self._service.run_sync(asking, self._id)

    @overload
    def stream_sync(
        self,
        message: _Message,
        *,
        output_type: type[T],
        validate: Validate[T] | None = None,
        **send: Any,
    ) -> AbstractContextManager[SyncEvents[T]]: ...
    @overload
    def stream_sync(
        self,
        message: _Message,
        *,
        output_type: None = None,
        validate: Validate[Output] | None = None,
        **send: Any,
    ) -> AbstractContextManager[SyncEvents[Output]]: ...
    @overload
    def stream_sync(
        self, message: _Message, **send: Any
    ) -> AbstractContextManager[SyncEvents[Any]]: ...
    @contextmanager
    def stream_sync(self, message: _Message, **send: Any) -> Iterator[SyncEvents[Any]]:
        """`stream`, for code that is not async."""
        self._service.check_may_block(self._id)
        run, stack = partial(self._service.run_sync, session_id=self._id), AsyncExitStack()
        try:
            yield SyncEvents(run(stack.enter_async_context(self.stream(message, **send))), run)
        finally:
            run(stack.aclose())

    async def _attend(self, message_id: str, work: Callable[[AgentClient], Awaitable[T]]) -> T:
        """Do work that waits for this message."""
        service = self._service
        async with service.host.use(block=False) as (run, bus):
            agent = await run.call(self._open(bus))
            try:
                return await service.send(run, self._id, work(agent))
            except asyncio.CancelledError:
                await service.abandon(run, agent, message_id)
                raise
