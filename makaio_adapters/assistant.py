"""An agent for a script or a notebook, on a bus of its own."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self, TypeVar, overload

from makaio_contracts import AgentEvent, Message, Resolution, ToolApprove
from makaio_contracts.base import Json

from .approvals import Policy
from .bus import Bus, Gap
from .client import AgentClient, Reply
from .core.adapter.discovery import find_adapter
from .ids import new_id
from .stores import MemoryStore
from .tools import Tool, Toolset

T = TypeVar("T")
_Message = str | Message | Json


class _Memory(MemoryStore):
    """It outlives each call's adapter, so a paused turn is kept for a later call."""

    durable = True


class Assistant:
    """One conversation. It needs no closing: each call starts what it needs and stops it again.

    Inside `async with`, the adapter and its connections are kept from call to call. `options`
    go to the adapter: `base_url`, `api_key`, `hooks` and so on.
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
        **options: Any,
    ) -> None:
        self._definition, chosen = find_adapter(provider)
        self._options = {"store": _Memory(), "adapter_id": "assistant"} | chosen | options
        self._tools = list(tools)
        self._approve = approve or Policy()
        self._start = {
            "session_id": new_id("session"),
            "model": model,
            "system_prompt": system_prompt,
            "settings": settings,
            "limits": limits,
        }
        self._users = 0
        self._lock = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with self._lock:
            if not self._users:
                async with AsyncExitStack() as stack:
                    self._agent = await self._assemble(stack)
                    stack.push_async_callback(self._abandon)
                    self._stack = stack.pop_all()
            self._users += 1
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        async with self._lock:
            self._users -= 1
            if not self._users:
                await self._stack.__aexit__(*exc_info)

    async def _assemble(self, stack: AsyncExitStack) -> AgentClient:
        enter = stack.enter_async_context
        bus = await enter(Bus())
        bus.handle(ToolApprove, self._approve)
        await enter(Toolset(bus, self._tools))
        adapter = await enter(self._definition.factory(bus, **self._options))
        return await enter(AgentClient.open(bus, adapter.adapter_id, **self._start))

    async def _abandon(self) -> None:
        # Nobody waits for these any more, and they must not run on into the next call.
        while (await self._agent.history(limit=1)).status == "running":
            await self._agent.interrupt()

    @overload
    async def ask(self, message: _Message, *, output_type: type[T], **send: Any) -> Reply[T]: ...
    @overload
    async def ask(self, message: _Message, **send: Any) -> Reply[Any]: ...
    async def ask(self, message: _Message, **send: Any) -> Reply[Any]:
        """As `AgentClient.ask`."""
        async with self:
            return await self._agent.ask(message, **send)

    @overload
    def ask_sync(self, message: _Message, *, output_type: type[T], **send: Any) -> Reply[T]: ...
    @overload
    def ask_sync(self, message: _Message, **send: Any) -> Reply[Any]: ...
    def ask_sync(self, message: _Message, **send: Any) -> Reply[Any]:
        """`ask`, for code that is not async. It works in a notebook too."""
        if self._users:
            raise RuntimeError("This assistant is in use on an event loop: `await ask(...)` there.")
        self._lock = asyncio.Lock()
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            # A notebook's own loop is running, and a thread can have only one.
            with ThreadPoolExecutor(1) as thread:
                run = contextvars.copy_context().run
                return thread.submit(run, lambda: self.ask_sync(message, **send)).result()
        return asyncio.run(self.ask(message, **send))

    @asynccontextmanager
    async def stream(
        self, message: _Message, **send: Any
    ) -> AsyncIterator[AsyncIterator[AgentEvent | Gap]]:
        """As `AgentClient.stream`."""
        async with self, self._agent.stream(message, **send) as events:
            yield events

    async def resolve(
        self, reply: Reply[Any], approval_id: str, decision: Resolution | Json
    ) -> Reply[Any]:
        """Answer one of a paused reply's approvals, and wait for what comes of it."""
        async with self:
            await self._agent.resolve(approval_id, decision)
            return await self._agent.wait(reply.message_id)
