"""This process as one of an adapter's replicas: keeps its lease, and forwards to other owners.

A replica that dies cannot release its sessions. So each replica keeps renewing a lease in the
store, and a session whose owner's lease has lapsed may be taken. One lease covers all of a
replica's sessions, so renewing costs the same for any number.

A lapsed lease does not always mean a dead replica. For example, if the store is down for a minute,
every lease lapses, and the first replica back would take all the others' sessions. So a replica
whose own renewals were late waits two renewal intervals before it trusts a lapsed lease.
"""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any

import anyio
import msgspec

from makaio_adapters.bus import BusError, NoHandlerError
from makaio_adapters.bus.tasks import background
from makaio_adapters.ids import new_id, now
from makaio_adapters.stores import Head, StoreError
from makaio_adapters.stores.leases import lease_ends
from makaio_contracts import Request
from makaio_contracts.adapter import Forward

from ...errors import OwnershipLost
from ...session.runtime import Runtime

RENEWALS_PER_LEASE = 5


class Unanswered(OwnershipLost):
    """The owner's lease lapsed before it answered a forwarded request. It may have acted on it."""


class Replica:
    """This process's lease, and its view of the other replicas."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._renewed_at = monotonic()
        # Until then, another replica's lapsed lease may be due to an outage of the store.
        self._grace_until = 0.0
        self.id = new_id("replica")
        self.interval = runtime.config.lease_seconds / RENEWALS_PER_LEASE

    async def renew(self) -> bool:
        """Extend the lease. False means that it had lapsed, so sessions may have been taken."""
        seconds, began = self._runtime.config.lease_seconds, monotonic()
        await self._store.lease(self.id, now() + int(seconds * 1000))
        self._give_grace_if_late()
        in_time, self._renewed_at = monotonic() < self._renewed_at + seconds, began
        return in_time

    def _give_grace_if_late(self) -> None:
        if monotonic() > self._renewed_at + 3 * self.interval:
            self._grace_until = monotonic() + 2 * self.interval

    async def resign(self) -> None:
        """End the lease."""
        with suppress(StoreError):  # The lease then runs out by itself.
            await self._store.lease(self.id, None)

    async def alive(self, owners: set[str]) -> set[str]:
        """Those of these replicas, apart from this one, whose leases are in force.

        After an outage this waits, so that the others can renew and store how their turns ended.
        """
        others = owners - {self.id}
        alive = await self._leased(others)
        if alive != others:
            self._give_grace_if_late()
            if (wait := self._grace_until - monotonic()) > 0:
                await asyncio.sleep(wait)
                return await self._leased(others)
        return alive

    async def _leased(self, owners: set[str]) -> set[str]:
        leases = await self._store.leases() if owners else {}
        return {owner for owner in owners if leases.get(owner, 0) > now()}

    async def forward(self, head: Head, request: Request[Any]) -> Any:
        """Have the owner answer. Raises `OwnershipLost` if it no longer owns the session."""
        owner = head.owner or ""
        message = Forward(
            replica_id=owner,
            request_subject=request.subject,
            request=msgspec.to_builtins(request),
            journal_id=head.journal_id,
            length=head.length,
        )
        asking = anyio.CancelScope()

        async def watch_lease() -> None:
            # A frozen or dying owner never answers.
            while not asking.cancel_called:
                await asyncio.sleep(self.interval)
                with suppress(StoreError):
                    if not await self.alive({owner}):
                        asking.cancel()

        try:
            async with background(watch_lease):
                with asking:
                    return (await self._runtime.bus.request(message, timeout=None)).response
            raise Unanswered
        except NoHandlerError:
            if not await lease_ends(self._store, owner, self.interval / 4):
                raise BusError(
                    "owner_unreachable",
                    "Another running process has this session, and it is not on this bus. "
                    "Several workers need a bus as well as a store: give each the same `bus=` or "
                    "`--bus`, such as a NATS server's URL. Or stop that process.",
                ) from None
        except BusError as error:
            if error.code != "not_owner":
                raise
        raise OwnershipLost
