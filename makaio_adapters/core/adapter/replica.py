"""This process among its adapter's replicas: its lease, and the way to another's sessions."""

import asyncio
from typing import Any

import msgspec

from makaio_adapters.bus import BusError, NoHandlerError
from makaio_adapters.ids import new_id, now
from makaio_contracts import Request
from makaio_contracts.adapter import Forward

from ..errors import OwnershipLost
from ..session.runtime import Runtime

RENEWALS_A_LEASE = 5


class Replica:
    """One lease covers all of a replica's sessions, so renewing costs the same for any number."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._until = 0
        self.id = new_id("replica")
        self.interval = runtime.config.lease_seconds / RENEWALS_A_LEASE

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
        await self._store.lease(self.id, None)

    async def others(self) -> dict[str | None, int]:
        """The other live replicas, and when their leases end."""
        leases, at = await self._store.leases(), now()
        return {owner: until for owner, until in leases.items() if owner != self.id and until > at}

    async def forward(self, owner: str, request: Request[Any]) -> Any:
        """Have the owner answer. Raises `OwnershipLost` if the session is free to take instead."""
        body = msgspec.to_builtins(request)
        message = Forward(replica_id=owner, request_subject=request.subject, request=body)
        asking = asyncio.create_task(self._runtime.bus.request(message, timeout=None))
        try:
            # A frozen or dying owner never answers, so its lease is watched meanwhile.
            while not (await asyncio.wait([asking], timeout=self.interval))[0]:
                if owner not in await self.others():
                    raise OwnershipLost
            return asking.result().response
        except NoHandlerError:
            await self._outlast(owner)
            raise OwnershipLost from None
        except BusError as error:
            if error.code == "not_owner":
                raise OwnershipLost from None
            raise
        finally:
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)

    async def _outlast(self, owner: str) -> None:
        """Wait for a dead owner's lease to end. A renewal shows that it lives, out of reach."""
        first = until = (await self.others()).get(owner)
        while until:
            if until != first:
                raise BusError(
                    "owner_unreachable",
                    "Another running process has this session, and it is not on this bus. "
                    "Stop that process, or put both on one NATS bus.",
                )
            await asyncio.sleep(self.interval / 4)
            until = (await self.others()).get(owner)
