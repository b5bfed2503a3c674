"""This process as one of an adapter's replicas: keeps its lease, and forwards to other owners."""

import asyncio
from contextlib import suppress
from typing import Any

import anyio
import msgspec

from makaio_adapters.bus import BusError, NoHandlerError
from makaio_adapters.bus.tasks import background
from makaio_adapters.ids import new_id, now
from makaio_adapters.stores import Store, StoreError
from makaio_contracts import Request
from makaio_contracts.adapter import Forward

from ..errors import OwnershipLost
from ..session.runtime import Runtime

RENEWALS_PER_LEASE = 5


class Replica:
    """One lease covers all of a replica's sessions, so renewing costs the same for any number."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._until = 0
        self.id = new_id("replica")
        self.interval = runtime.config.lease_seconds / RENEWALS_PER_LEASE

    @property
    def lapsed(self) -> bool:
        """Whether others may have taken this replica's sessions."""
        return now() > self._until

    async def renew(self) -> None:
        """Extend the lease."""
        until = now() + int(self._runtime.config.lease_seconds * 1000)
        await self._store.lease(self.id, until)
        self._until = until

    async def resign(self) -> None:
        """End the lease."""
        with suppress(StoreError):  # The lease then runs out by itself.
            await self._store.lease(self.id, None)

    async def others(self) -> dict[str | None, int]:
        """The other live replicas, and when their leases end."""
        leases, at = await self._store.leases(), now()
        return {owner: until for owner, until in leases.items() if owner != self.id and until > at}

    async def forward(self, owner: str, request: Request[Any]) -> Any:
        """Have the owner answer. Raises `OwnershipLost` if it no longer owns the session."""
        body = msgspec.to_builtins(request)
        message = Forward(replica_id=owner, request_subject=request.subject, request=body)
        asking = anyio.CancelScope()

        async def watch_lease() -> None:
            # A frozen or dying owner never answers.
            while not asking.cancel_called:
                await asyncio.sleep(self.interval)
                with suppress(StoreError):
                    if owner not in await self.others():
                        asking.cancel()

        try:
            async with background(watch_lease):
                with asking:
                    return (await self._runtime.bus.request(message, timeout=None)).response
        except NoHandlerError:
            if not await lease_ends(self._store, owner, self.interval / 4):
                raise BusError(
                    "owner_unreachable",
                    "Another running process has this session, and it is not on this bus. "
                    "Stop that process, or put both on one NATS bus.",
                ) from None
        except BusError as error:
            if error.code != "not_owner":
                raise
        raise OwnershipLost


async def lease_ends(store: Store, owner: str, poll_seconds: float) -> bool:
    """Wait for a replica's lease to end. False means that it was renewed: the replica is alive."""
    first = until = (await store.leases()).get(owner, 0)
    while until > now():
        if until != first:
            return False
        await asyncio.sleep(poll_seconds)
        until = (await store.leases()).get(owner, 0)
    return True
