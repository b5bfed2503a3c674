"""What an assistant is made of: a bus, an approver, a toolset, an adapter and a client."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from makaio_adapters.bus import Bus
from makaio_adapters.bus.callers import Callers
from makaio_adapters.client import AgentClient
from makaio_adapters.client.outputs import Outputs
from makaio_adapters.ids import new_id
from makaio_adapters.stores import MemoryStore
from makaio_adapters.tools import Tool, Toolset
from makaio_contracts import ToolApprove
from makaio_contracts.base import Json


class _Memory(MemoryStore):
    """It outlives each call's adapter, so a paused turn is kept for a later call."""

    durable = True


@dataclass(kw_only=True)
class Parts:
    """How to start an assistant's parts, and what is carried from one start to the next."""

    make_adapter: Callable[..., Any]
    adapter_options: Json
    bus_options: Json
    tools: list[Callable[..., Any] | Tool]
    approve: Callable[[ToolApprove], object]
    start: Json
    _session_id: str = field(default_factory=lambda: new_id("session"))
    _memory: _Memory = field(default_factory=_Memory)
    _callers: Callers = field(default_factory=Callers)
    _outputs: Outputs = field(default_factory=Outputs)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[AgentClient]:
        """Start everything, and give the client of the assistant's conversation."""
        options = {"store": self._memory, "adapter_id": "assistant"} | self.adapter_options
        async with Bus(**self.bus_options) as bus:
            bus.callers = self._callers
            bus.handle(ToolApprove, self.approve)
            async with Toolset(bus, self.tools), self.make_adapter(bus, **options) as adapter:
                agent = AgentClient.open(
                    bus, adapter.adapter_id, session_id=self._session_id, **self.start
                )
                agent._outputs = self._outputs
                async with agent:
                    try:
                        yield agent
                    finally:
                        # Nobody waits for these any more, and they must not run on in a later call.
                        while (await agent.history(limit=1)).status == "running":
                            await agent.interrupt()

    def after_fork(self, busy: bool) -> None:
        """Take this process's copy of the conversation over from the parent's adapter."""
        self._memory._leases.clear()
        self._outputs.detach()
        if busy:
            # The parent carries its turn on, so the child would run that turn's tools again.
            self._session_id, self._memory = new_id("session"), _Memory()


async def interrupt_message(agent: AgentClient, message_id: str) -> None:
    """Interrupt this message's turn if it is running, and never another's."""
    if (now := await agent.history(limit=1)).status == "running" and not now.message_id:
        # A turn is about to begin, and only then is it known whose it is.
        await asyncio.sleep(0)
        now = await agent.history(limit=1)
    if now.status == "running" and now.message_id == message_id:
        await agent.interrupt()
