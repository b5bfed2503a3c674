"""Removes a session that is marked as deleted, after its sub-agents' sessions.

The mark is a stored record. From then on nobody can use the session, and if this process dies,
the next search for due sessions finishes the removal.
"""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from makaio_adapters.bus import Bus, BusError, NoHandlerError
from makaio_adapters.ids import now
from makaio_adapters.log import logger
from makaio_adapters.stores import Head, Store
from makaio_adapters.stores.codec import DamagedError
from makaio_adapters.stores.leases import is_loaded
from makaio_contracts import DeleteSession, Done

from ...state import records as r
from .heads import is_deleted, unknown

# An adapter that has been away this long may never come back, so a removal stops waiting for it.
GIVE_UP_MS = 24 * 3_600_000
_TIMEOUT = 30


async def delete_unloaded(store: Store, request: DeleteSession) -> Done:
    """Remove a session that no replica has loaded, in one try and without marking it."""
    if (head := await store.head(request.adapter_id, request.session_id)) is None:
        raise unknown("session", request.session_id)
    if request.if_idle_since is not None:
        raise BusError("invalid_request", "`ifIdleSince` needs the session's running adapter.")
    if await is_loaded(store, head):
        raise BusError(
            "session_active",
            f"A running process has {head.session_id!r} loaded. Stop it first, or use its bus.",
        )
    async with Bus() as no_adapters:
        await remove(no_adapters, store, head, last_try=True)
    return Done(success=True)


async def finish_delete(bus: Bus, store: Store, adapter_id: str, session_id: str) -> Head | None:
    """Remove the session if it is marked as deleted. Returns the head that it had, in any case."""
    if (head := await store.head(adapter_id, session_id)) and is_deleted(head):
        await remove(bus, store, head)
    return head


async def remove(bus: Bus, store: Store, head: Head, *, last_try: bool = False) -> None:
    """Remove the sub-agents' sessions, and then this one. It is safe to repeat.

    If a sub-agent is out of reach, the session stays for another try, unless this is the last.
    """
    journal: list[bytes] = []
    with suppress(DamagedError):
        journal = await store.read(head.adapter_id, head.session_id)
    if not await _unchanged(store, head):
        return  # Someone else has removed it, so the journal may be a new session's.
    missed = []
    for adapter_id, session_id in _subagents(journal):
        try:
            await _delete_subagent(bus, store, adapter_id, session_id)
        except BusError as error:
            missed.append(f"the session {session_id} on the adapter {adapter_id} ({error})")
    overdue = is_deleted(head) and now() > head.updated_at + GIVE_UP_MS
    if missed and not (last_try or overdue):
        raise BusError("delete_pending", f"A sub-agent could not be deleted yet: {missed[0]}")
    for each in missed:
        logger(session_id=head.session_id).error("A sub-agent was not deleted", error=each)
    await store.delete_journal(head)


async def _unchanged(store: Store, head: Head) -> bool:
    found = await store.head(head.adapter_id, head.session_id)
    return found is not None and (found.length, found.updated_at) == (head.length, head.updated_at)


async def _delete_subagent(bus: Bus, store: Store, adapter_id: str, session_id: str) -> None:
    request = DeleteSession(adapter_id=adapter_id, session_id=session_id)
    try:
        await bus.request(request, timeout=_TIMEOUT)
    except NoHandlerError:
        # Its adapter is not running, but may keep its sessions in this store.
        head = await store.head(adapter_id, session_id)
        if head and not await is_loaded(store, head):
            await remove(bus, store, head)
        elif head or adapter_id not in await store.adapters():
            raise
    except BusError as error:
        if error.code != "unknown_session":
            raise


def _subagents(journal: Iterable[bytes]) -> set[tuple[str, str]]:
    """The adapter and the session of each sub-agent. A damaged record does not stop a delete."""
    found = set()
    for data in journal:
        with suppress(msgspec.DecodeError):
            if isinstance(record := r.decode(data), r.Dispatched) and record.delegates_to:
                found.add((record.delegates_to, record.call_id))
    return found
