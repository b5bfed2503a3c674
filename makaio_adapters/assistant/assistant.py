"""One conversation, for callers in any thread and on any event loop."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar, overload

from makaio_adapters.approvals import Policy
from makaio_adapters.bus import Gap
from makaio_adapters.client import AgentClient, Reply
from makaio_adapters.core.adapter.discovery import find_adapter
from makaio_adapters.ids import new_id
from makaio_adapters.tools import Tool
from makaio_contracts import AgentEvent, Complete, Message, Paused, Resolution, ToolApprove
from makaio_contracts.base import Json

from .host import Host, Run
from .parts import Parts, interrupt_message
from .portal import current_portal, portal, running_loop, stop_idle_portals

T = TypeVar("T")
_Message = str | Message | Json
_Event = AgentEvent | Gap

# The assistants whose turns wait for this code, which is one of their tools or hooks.
_waiting: ContextVar[tuple[Host[AgentClient], ...]] = ContextVar("waiting", default=())


class Assistant:
    """One conversation. It needs no closing: each call starts what it needs.

    Inside `async with`, and between blocking calls, the adapter and its connections are kept.
    `options` go to the adapter: `base_url`, `api_key`, `hooks` and so on.
    """

    def __init__(
        self,
        model: str | None = None,
        tools: Sequence[Callable[..., Any] | Tool] = (),
        *,
        system_prompt: str | None = None,
        approve: Callable[[ToolApprove], object] | None = None,
        provider: str = "openai",
        settings: Any = None,
        limits: Any = None,
        max_payload: int | None = None,
        **options: Any,
    ) -> None:
        definition, chosen = find_adapter(provider)
        parts = Parts(
            make_adapter=definition.factory,
            adapter_options=chosen | options,
            bus_options={"max_payload": max_payload},
            tools=list(tools),
            approve=approve or Policy(),
            start={
                "model": model,
                "system_prompt": system_prompt,
                "settings": settings,
                "limits": limits,
            },
        )
        # A caller's own SDK client works only on the loop where it was first used.
        self._host = Host(parts.running, parts.after_fork, movable=options.get("client") is None)
        # Each `async with` that is open, by its loop.
        self._entered: list[tuple[object, AsyncExitStack]] = []
        weakref.finalize(self, self._host.release).atexit = False

    async def __aenter__(self) -> Self:
        here = running_loop()
        async with AsyncExitStack() as stack:
            run, _ = await stack.enter_async_context(self._host.use(block=True))
            # Another loop's caller would have to wait for the whole of this block to leave.
            held = stack.pop_all() if run.loop is here or run.portal else AsyncExitStack()
        self._entered.append((here, held))
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        entry = next(each for each in self._entered[:] if each[0] is running_loop())
        self._entered.remove(entry)
        await entry[1].aclose()

    @overload
    async def ask(self, message: _Message, *, output_type: type[T], **send: Any) -> Reply[T]: ...
    @overload
    async def ask(self, message: _Message, **send: Any) -> Reply[Any]: ...
    async def ask(self, message: _Message, **send: Any) -> Reply[Any]:
        """As `AgentClient.ask`."""
        message_id = send["message_id"] = send.get("message_id") or new_id("msg")
        async with self._attending(message_id) as (run, agent):
            return await self._send(run, agent.ask(message, **send))

    @asynccontextmanager
    async def stream(self, message: _Message, **send: Any) -> AsyncIterator[AsyncIterator[_Event]]:
        """As `AgentClient.stream`."""
        message_id = send["message_id"] = send.get("message_id") or new_id("msg")
        async with self._host.use(block=True) as (run, agent):
            stack, events = AsyncExitStack(), None
            try:
                entering = stack.enter_async_context(agent.stream(message, **send))
                yield (events := _Events(run, await self._send(run, entering)))
            finally:
                await run.call(stack.aclose())
                if not (events and events.settled):
                    await self._abandon(run, agent, message_id)

    async def resolve(
        self, reply: Reply[Any], approval_id: str, decision: Resolution | Json
    ) -> Reply[Any]:
        """Answer one of a paused reply's approvals, and wait for what comes of it."""
        async with self._attending(reply.message_id) as (run, agent):
            await run.call(agent.resolve(approval_id, decision))
            return await run.call(agent.wait(reply.message_id))

    @overload
    def ask_sync(self, message: _Message, *, output_type: type[T], **send: Any) -> Reply[T]: ...
    @overload
    def ask_sync(self, message: _Message, **send: Any) -> Reply[Any]: ...
    def ask_sync(self, message: _Message, **send: Any) -> Reply[Any]:
        """`ask`, for code that is not async. It works in a notebook too."""
        self._check_may_block()
        return self.run_sync(self.ask(message, **send))

    @contextmanager
    def stream_sync(self, message: _Message, **send: Any) -> Iterator[Iterator[_Event]]:
        """`stream`, for code that is not async."""
        self._check_may_block()
        stack = AsyncExitStack()
        try:
            events = self.run_sync(stack.enter_async_context(self.stream(message, **send)))
            yield iter(lambda: self.run_sync(anext(events, None)), None)
        finally:
            self.run_sync(stack.aclose())

    def run_sync(self, coroutine: Awaitable[T]) -> T:
        """Block until the coroutine, such as `assistant.resolve(...)`, has returned."""
        self._check_may_block()
        return portal().start(coroutine).result_sync()

    def close(self) -> None:
        """Wait for the blocking calls in progress, and close what was kept for the next."""
        self._check_may_block()
        if ended := self._host.release():
            ended.wait_sync()
        stop_idle_portals()

    def _check_may_block(self) -> None:
        if self._host in _waiting.get():
            raise RuntimeError("An assistant's own tool or hook cannot wait for it. Use another.")
        if self._host.runs_here:
            raise RuntimeError("This assistant is in use on this event loop: `await` it here.")

    async def _send(self, run: Run[AgentClient], sending: Awaitable[T]) -> T:
        token = _waiting.set((*_waiting.get(), self._host))
        try:
            return await run.call(sending)
        finally:
            _waiting.reset(token)

    @asynccontextmanager
    async def _attending(
        self, message_id: str
    ) -> AsyncIterator[tuple[Run[AgentClient], AgentClient]]:
        """The running parts, for a call that waits for this message."""
        async with self._host.use(block=False) as (run, agent):
            try:
                yield run, agent
            except asyncio.CancelledError:
                await self._abandon(run, agent, message_id)
                raise

    async def _abandon(self, run: Run[AgentClient], agent: AgentClient, message_id: str) -> None:
        """Interrupt a message that nobody waits for. In `async with`, only blocking calls do."""
        if not self._entered or current_portal():
            await run.call(interrupt_message(agent, message_id))


class _Events:
    """A message's events, for a reader on any loop."""

    def __init__(self, run: Run[AgentClient], events: AsyncIterator[_Event]) -> None:
        self._run = run
        self._events = events
        self.settled = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Event:
        event = await self._run.call(anext(self._events))
        self.settled = isinstance(event, Complete | Paused)
        return event
