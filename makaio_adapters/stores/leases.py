"""Telling from a store's leases whether a replica is alive."""

import asyncio

from ..ids import now
from .base import Store
from .head import Head


async def is_loaded(store: Store, head: Head) -> bool:
    """Whether a replica whose lease is in force has the session loaded."""
    return head.owner is not None and (await store.leases()).get(head.owner, 0) > now()


async def lease_ends(store: Store, owner: str, poll_seconds: float) -> bool:
    """Wait for a replica's lease to end. False means that it was renewed: the replica is alive."""
    first = until = (await store.leases()).get(owner, 0)
    while until > now():
        if until != first:
            return False
        await asyncio.sleep(poll_seconds)
        until = (await store.leases()).get(owner, 0)
    return True
