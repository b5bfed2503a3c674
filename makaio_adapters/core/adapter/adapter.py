"""An adapter: one connector's agents, on a bus."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self, Unpack

from makaio_adapters.bus import Bus
from makaio_adapters.bus.subjects import is_key
from makaio_adapters.ids import new_id
from makaio_adapters.stores import StoreError, make_store
from makaio_adapters.tools.registry import ToolRegistry
from makaio_contracts import AdapterInitialized

from ..config import AdapterOptions, Config
from ..connector.base import Connector
from ..connector.client import ModelClient
from ..events.publisher import AdapterOutlets
from ..hooks import Hooks
from ..session.catalog import Catalogs
from ..session.runtime import Runtime
from .handlers import RequestHandlers
from .pool import AgentPool


class Adapter:
    """Answers `adapter.*`, `agent.*` and `approval.*` requests while it is entered.

    Leaving it lets running turns finish for `drain_timeout` seconds. The rest are then suspended
    for the next start if the store is durable, and cancelled if it is not.
    """

    def __init__(self, bus: Bus, connector: Connector, **options: Unpack[AdapterOptions]) -> None:
        if unknown := options.keys() - AdapterOptions.__annotations__.keys():
            known = ", ".join(AdapterOptions.__annotations__)
            raise TypeError(
                f"{type(self).__name__} has no option {min(unknown)!r}. All take: {known}."
            )
        self._bus = bus
        self._config = Config(**options)
        self._store = make_store(self._config.store)
        self._stack: AsyncExitStack | None = None
        self.connector = connector
        self.name = connector.name
        self.adapter_id = self._config.adapter_id or new_id(self.name)
        if not is_key(self.adapter_id):
            raise ValueError(
                f"An adapter_id is 1 to 64 of A-Z a-z 0-9 _ -, not {self.adapter_id!r}."
            )

    async def __aenter__(self) -> Self:
        if self._stack:
            raise RuntimeError("This adapter is already running.")
        async with AsyncExitStack() as stack:
            runtime = await self._assemble(stack)
            pool = AgentPool(runtime)
            await pool.replica.renew()
            stack.push_async_callback(_resign, pool)
            await stack.enter_async_context(_running(pool.keep_lease()))
            stack.enter_context(RequestHandlers(runtime, pool).open())
            await stack.enter_async_context(_draining(pool, self._config.drain_timeout))
            await stack.enter_async_context(_running(pool.keep_waking()))
            await self._bus.flush()
            ids: dict[str, Any] = {"adapter_id": self.adapter_id, "adapter_name": self.name}
            await self._bus.emit(AdapterInitialized(**ids, capabilities=runtime.capabilities))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        stack, self._stack = self._stack, None
        if stack:
            await stack.__aexit__(*exc_info)

    async def close(self) -> None:
        """Leave the bus, as leaving `async with` does."""
        await self.__aexit__(None, None, None)

    async def _assemble(self, stack: AsyncExitStack) -> Runtime:
        bus, config, connector, store = self._bus, self._config, self.connector, self._store
        await connector.open()
        stack.push_async_callback(connector.close)
        await store.open()
        if store is not config.store:
            stack.push_async_callback(store.close)
        models = ModelClient(connector, config, bus.tracer)
        stack.push_async_callback(models.close)
        catalogs = Catalogs(await ToolRegistry.of(bus))
        stage = AdapterOutlets(bus, self.adapter_id, self.name, connector.provider)
        return Runtime(bus, config, store, models, catalogs, stage, config.hooks or Hooks())


@asynccontextmanager
async def _running(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


@asynccontextmanager
async def _draining(pool: AgentPool, seconds: float) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        # Whoever raised or was cancelled is not waiting for answers.
        seconds = 0
        raise
    finally:
        await pool.close(seconds)


async def _resign(pool: AgentPool) -> None:
    with suppress(StoreError):  # The lease then runs out by itself.
        await pool.replica.resign()
