"""Where a command finds sessions: at a running adapter, or in a store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from makaio_adapters.bus import NoHandlerError
from makaio_adapters.client.sessions import Sessions
from makaio_adapters.core import is_stored, serve_store

from ..connect import make_bus, open_store
from ..errors import BadInput, CommandError


@dataclass(frozen=True)
class Target:
    """The flags `--store`, `--adapter-id` and `--bus`."""

    store: str | None
    adapter_id: str | None
    bus: str | None = None

    @asynccontextmanager
    async def adapters(self, session_id: str | None = None) -> AsyncIterator[list[Sessions]]:
        """Each adapter's sessions. Of a store's adapters, only those that have `session_id`."""
        # Given a bus and a store but no adapter id, read the store.
        live = self.bus and (self.adapter_id or not self.store)
        async with self._running() if live else self._stored(session_id) as found:
            yield found

    @asynccontextmanager
    async def adapter(self, session_id: str | None = None) -> AsyncIterator[Sessions]:
        """As `adapters`, for a command that needs exactly one."""
        async with self.adapters(session_id) as found:
            if len(found) > 1:
                ids = ", ".join(each.adapter_id for each in found)
                message = f"Several adapters have that session. Choose with --adapter-id: {ids}"
                raise BadInput(message)
            yield found[0]

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[list[Sessions]]:
        if not self.adapter_id:
            message = "With a bus, name the adapter with --adapter-id, or its store with --store."
            raise BadInput(message)
        try:
            async with make_bus(self.bus) as bus:
                yield [Sessions(bus, self.adapter_id)]
        except NoHandlerError:
            message = f"No adapter {self.adapter_id!r} is on the bus, so nothing was done."
            raise CommandError(f"{message} Start it, or check --adapter-id.") from None

    @asynccontextmanager
    async def _stored(self, session_id: str | None) -> AsyncIterator[list[Sessions]]:
        async with open_store(self.store, create=False) as store, serve_store(store) as bus:
            ids = [self.adapter_id] if self.adapter_id else await store.adapters()
            if session_id is not None:
                ids = [each for each in ids if await is_stored(store, each, session_id)]
                if not ids:
                    message = f"The store has no session {session_id!r}. See makaio sessions list."
                    raise CommandError(message)
            yield [Sessions(bus, each) for each in ids]
