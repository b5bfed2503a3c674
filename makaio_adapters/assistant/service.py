"""Runs an assistant's parts for callers in any thread and on any event loop."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from makaio_adapters.bus import Bus
from makaio_adapters.bus.callers import Callers
from makaio_adapters.client import AgentClient
from makaio_adapters.client.outputs import Outputs
from makaio_adapters.client.sessions import Sessions
from makaio_adapters.ids import new_id
from makaio_adapters.stores import MemoryStore
from makaio_contracts.base import Json

from .blocking.keeper import Host, Run
from .blocking.portal import current_portal, portal, running_loop, stop_idle_portals
from .default_output import DefaultOutput
from .parts import Parts

T = TypeVar("T")

MAX_TYPED_MESSAGES = 10_000
# The sessions whose turns wait for this code, which is one of their tools or hooks.
_waiting: ContextVar[tuple[tuple[object, str], ...]] = ContextVar("waiting", default=())


class _Memory(MemoryStore):
    """It outlives each call's adapter, so a paused turn is kept for a later call."""

    durable = True


class Service:
    """The parts, and what is carried from one of their starts to the next."""

    def __init__(
        self, parts: Parts, typed: DefaultOutput, bus: Any, max_payload: int | None
    ) -> None:
        self.parts = parts
        self.typed = typed
        self.outputs = Outputs(MAX_TYPED_MESSAGES)
        # The assistant's own conversation, and its client once it has been opened in this run.
        self.own_id = new_id("session")
        self.own: AgentClient | None = None
        # The bus, while the parts are running.
        self.bus: Bus | None = None
        # Adapter options from whoever hosts the assistant, as `makaio serve` does. Its own win.
        self.defaults: Json = {}
        self._given_bus, self._max_payload = bus, max_payload
        self._memory, self._callers = _Memory(), Callers()
        # A caller's own SDK client works only on the loop where it was first used.
        movable = parts.adapter_options.get("client") is None
        self.host = Host(self._running, self._after_fork, movable=movable)
        # Each `async with` that is open, by its loop.
        self._entered: list[tuple[object, AsyncExitStack]] = []

    async def enter(self) -> None:
        """Keep the parts running until `leave`."""
        here = running_loop()
        async with AsyncExitStack() as stack:
            run, _ = await stack.enter_async_context(self.host.use(block=True))
            # Another loop's caller would have to wait for the whole of this block to leave.
            held = stack.pop_all() if run.loop is here or run.portal else AsyncExitStack()
        self._entered.append((here, held))

    async def leave(self) -> None:
        """End this loop's `enter`."""
        entry = next(each for each in self._entered[:] if each[0] is running_loop())
        self._entered.remove(entry)
        await entry[1].aclose()

    async def call(self, work: Callable[[Bus], Awaitable[T]]) -> T:
        """Do the work where the parts run, starting them if need be."""
        async with self.host.use(block=False) as (run, bus):
            return await run.call(work(bus))

    async def send(self, run: Run[Bus], session_id: str, sending: Awaitable[T]) -> T:
        """Send a message, so that its tools and hooks know that they must not wait for it."""
        token = _waiting.set((*_waiting.get(), (self.host, session_id)))
        try:
            return await run.call(sending)
        finally:
            _waiting.reset(token)

    async def abandon(self, run: Run[Bus], agent: AgentClient, message_id: str) -> None:
        """Interrupt a message that nobody waits for. In `async with`, only blocking calls do."""
        if not self._entered or current_portal():
            await run.call(_interrupt_if_running(agent, message_id))

    def run_sync(self, coroutine: Awaitable[T], session_id: str) -> T:
        """Block until the coroutine, which may wait for this session, has returned."""
        try:
            self.check_may_block(session_id)
        except RuntimeError:
            if asyncio.iscoroutine(coroutine):
                coroutine.close()
            raise
        return portal().start(coroutine).result_sync()

    def close(self) -> None:
        """Wait for the blocking calls in progress, and close what was kept for the next."""
        self.check_may_block(None)
        if ended := self.host.release():
            ended.wait_sync()
        stop_idle_portals()

    def check_may_block(self, session_id: str | None) -> None:
        """Refuse a wait for this session, or for all, that could never end."""
        if any(host is self.host and session_id in (None, each) for host, each in _waiting.get()):
            raise RuntimeError("An assistant's own tool or hook cannot wait for it. Use another.")
        if self.host.runs_here:
            raise RuntimeError("This assistant is in use on this event loop: `await` it here.")

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[Bus]:
        async with AsyncExitStack() as stack:
            if not isinstance(bus := self._given_bus, Bus):
                bus = await stack.enter_async_context(Bus(bus, max_payload=self._max_payload))
                bus.callers = self._callers
            self.outputs.attach(bus)
            stack.callback(self.outputs.detach)
            defaults = {"store": self._memory} | self.defaults
            await stack.enter_async_context(self.parts.serving(bus, defaults))
            self.bus = bus
            try:
                yield bus
            finally:
                own, self.own, self.bus = self.own, None, None
                # Nobody waits for these any more, and they must not run on in a later call.
                while own and (await own.history(limit=1)).status == "running":
                    await own.interrupt()

    def _after_fork(self, busy: bool) -> None:
        """Take this process's copy of the conversations over from the parent's adapter."""
        self._memory.clear_leases()
        self.outputs.detach()
        self.own = self.bus = None
        if busy:
            # The parent carries its turns on, so the child would run their tools again.
            self.own_id, self._memory = new_id("session"), _Memory()


class ForwardedSessions(Sessions):
    """A `Sessions` whose calls start the parts if need be, and run where they do."""

    def __init__(self, service: Service) -> None:
        self.adapter_id = service.parts.name
        self._service = service
        for name, method in inspect.getmembers(Sessions, inspect.iscoroutinefunction):
            setattr(self, name, partial(self._forward, method))

    async def _forward(self, method: Callable[..., Awaitable[T]], /, *args: Any, **kw: Any) -> T:
        return await self._service.call(
            lambda bus: method(Sessions(bus, self.adapter_id), *args, **kw)
        )


async def _interrupt_if_running(agent: AgentClient, message_id: str) -> None:
    if (now := await agent.history(limit=1)).status == "running" and not now.message_id:
        # A turn is about to begin, and only then is it known whose it is.
        await asyncio.sleep(0)
        now = await agent.history(limit=1)
    if now.status == "running" and now.message_id == message_id:
        await agent.interrupt(message_id)
