"""Wakes the sessions that need an adapter although no request has come for them.

A session that is not loaded may have a turn that a dead replica left, a call that expires, a timed
message, a notice or a sub-agent to stop, or may be due for deletion. Its head's `wake_at` says
when. Every replica keeps searching for such heads, and if two of them load one session, only one
claim is stored.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from heapq import nsmallest

from makaio_adapters.backoff import backoff
from makaio_adapters.bus.tasks import repeat
from makaio_adapters.ids import now
from makaio_adapters.log import logger
from makaio_adapters.stores import Head, StoreError
from makaio_adapters.stores.head import MAX_NOTICE_DELAY_MS
from makaio_contracts import DeleteSession
from makaio_contracts.parked import NEVER

from ...errors import OwnershipLost
from ...session.runtime import Runtime
from ...state.notices import needs_person
from ..stored.deletion import remove
from ..stored.heads import is_deleted
from .pool import AgentPool
from .replica import Replica


class Waker:
    """Finds one adapter's sessions that are due, and loads or deletes them."""

    def __init__(self, runtime: Runtime, replica: Replica, pool: AgentPool) -> None:
        self._runtime = runtime
        self._replica = replica
        self._pool = pool
        self._store = runtime.store
        self._adapter_id = runtime.adapter_id
        # For each session that could not be woken: when to try again, and the next delays, in ms.
        self._retries: dict[str, tuple[float, Iterator[float]]] = {}

    async def keep_waking(self) -> None:
        """Keep waking the sessions that are due and have no live owner."""
        failure = "The store could not be searched for sessions to wake"
        await repeat(self._wake_due, self._replica.interval, failure, adapter_id=self._adapter_id)

    async def keep_finding_unnoticed(self) -> None:
        """Load the sessions whose calls were parked without `notify`, or another `remind_every`.

        It looks again, less and less often, since replicas of the last deploy may still run.
        """
        if not self._runtime.config.notifies:
            return
        for seconds in backoff(self._replica.interval, 3600):
            try:
                await self._wake_unnoticed()
            except Exception as error:
                log = logger(adapter_id=self._adapter_id)
                log.warning("The store could not be searched for parked calls", error=str(error))
            await asyncio.sleep(seconds)

    async def wake(self, session_id: str) -> None:
        """Wake a session that is due, if there is one, without waiting for the next search."""
        with suppress(StoreError):
            head = await self._store.head(self._adapter_id, session_id)
            if head and not head.owner and not self._pool.closing:
                await self._wake(head)

    async def load_waiting(self) -> None:
        """Before a store that is not durable is lost, so that every message gets an outcome."""
        if not self._store.durable:
            for head in await self._store.heads(self._adapter_id, due=NEVER):
                if head.owner is None and (head.approvals or head.timed):
                    await self._wake(head)

    async def log_lost_notices(self) -> None:
        """After the last session has unloaded, say what a store that is not durable loses."""
        if not self._store.durable and self._runtime.config.notifies:
            heads = await self._store.heads(self._adapter_id, due=now() + MAX_NOTICE_DELAY_MS)
            if lost := sum(head.undelivered for head in heads):
                log = logger(adapter_id=self._adapter_id)
                log.error("Notices were given up, since the store is not durable", count=lost)

    async def _wake_due(self) -> None:
        due = await self._store.heads(self._adapter_id, due=now())
        # One that is no longer due is gone or was woken, and must not wait when it is next due.
        for session_id in self._retries.keys() - {head.session_id for head in due}:
            del self._retries[session_id]
        heads = await self._wakeable(due)
        for head in _with_room(heads, self._runtime.notice_tries.free):
            await self._wake(head)
        await self._pool.unload_taken()

    async def _wake_unnoticed(self) -> None:
        after, every = None, self._runtime.config.remind_every_ms
        while heads := await self._store.heads(
            self._adapter_id, after=after, limit=100, parked=True
        ):
            after = heads[-1].session_id
            for head in await self._wakeable([h for h in heads if h.remind_every_ms != every]):
                if any(map(needs_person, head.approvals)):
                    await self._wake(head)

    async def _wakeable(self, heads: list[Head]) -> list[Head]:
        """Those that no live replica has loaded, and for which there is something to do now."""
        heads = [head for head in heads if not self._pool.has(head.session_id) and self._step(head)]
        alive = await self._replica.alive({head.owner for head in heads if head.owner})
        return [head for head in heads if head.owner not in alive]

    def _step(self, head: Head) -> Callable[[Head], Awaitable[None]] | None:
        """What is to be done now for a session that is due, if anything."""
        if (retry := self._retries.get(head.session_id)) and now() < retry[0]:
            return None
        if is_deleted(head):
            return self._finish_delete
        if head.undelivered or head.orphans or (head.approvals and self._runtime.config.notifies):
            return self._pool.load  # Even a stopped session sends notices and stops sub-agents.
        if head.abandoned and head.wake_at and not (head.approvals or head.timed):
            return self._delete_abandoned
        if head.status != "closed":
            return self._pool.load
        # A stopped session is kept for its unknown outcomes.
        return None if head.approvals else self._delete_ephemeral

    async def _wake(self, head: Head) -> None:
        if not (step := self._step(head)):
            return
        _, delays = self._retries.pop(head.session_id, None) or (0, backoff(1000, 3_600_000))
        try:
            await step(head)
        except OwnershipLost:
            pass
        except Exception as error:
            # Whatever is wrong with one session, the others must still be woken.
            self._retries[head.session_id] = (now() + next(delays), delays)
            logger(session_id=head.session_id).error("A session cannot be woken", error=str(error))

    async def _finish_delete(self, head: Head) -> None:
        await remove(self._runtime.bus, self._store, head)

    async def _delete_abandoned(self, head: Head) -> None:
        ids = {"adapterId": self._adapter_id, "sessionId": head.session_id}
        terms = {"keepAudit": True, "ifIdleSince": head.updated_at}
        await self._runtime.bus.request(DeleteSession, ids | terms)

    async def _delete_ephemeral(self, head: Head) -> None:
        if head == await self._store.head(self._adapter_id, head.session_id):
            await self._store.delete(self._adapter_id, head.session_id)
            self._pool.journals.forget(self._adapter_id, head.session_id)


def _with_room(due: list[Head], places: int) -> list[Head]:
    """All that have work, and the oldest `places` of those that have only notices to send."""
    at = now()
    working = [head for head in due if (head.work_at or 0) <= at]
    notifying = [head for head in due if (head.work_at or 0) > at]
    return working + nsmallest(places, notifying, key=lambda head: head.wake_at or 0)
