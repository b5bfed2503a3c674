"""Removes a session that is marked as deleted, after its sub-agents' sessions.

The mark is a stored record. From then on nobody can use the session, and if this process dies,
the next search for due sessions finishes the removal. The mark says whether the audit is kept, and
nothing is removed until that is stored.
"""

from contextlib import suppress
from typing import Any

from makaio_adapters.bus import Bus, BusError, NoHandlerError
from makaio_adapters.ids import now
from makaio_adapters.log import logger
from makaio_adapters.stores import ConflictError, Head, Store
from makaio_adapters.stores.codec import DamagedError
from makaio_adapters.stores.leases import is_loaded
from makaio_contracts import DeleteSession, Done, SubAgent
from makaio_contracts.sessions import SessionRequest

from .audit import journal_audit
from .cache import JournalReader, StoredJournal
from .heads import is_deleted, still_loaded, unknown
from .kept import add_kept, erase_kept, erase_selected, keeps_audit, kept_heads, read_kept
from .left_notices import leave_notices
from .owners import selects
from .subagents import started_in
from .titles import titled

# An adapter that has been away this long may never come back, so a removal stops waiting for it.
GIVE_UP_MS = 24 * 3_600_000
# Whoever asked for the delete waits this long. A slower sub-agent is left to a later try.
_TIMEOUT = 8


async def delete_unloaded(no_adapters: Bus, store: Store, request: DeleteSession) -> Done:
    """Remove a session that no replica has loaded, in one try and without marking it."""
    if request.if_idle_since is not None or request.keep_audit:
        message = "`ifIdleSince` and `keepAudit` need the session's running adapter."
        raise BusError("invalid_request", message)
    if (head := await selected_head(store, request)) is None:
        if not await erase_selected(store, request):
            raise unknown("session", request.session_id)
    elif await is_loaded(store, head):
        raise still_loaded(head.session_id)
    else:
        await remove(no_adapters, store, head, erase=True, last_try=True)
    return Done(success=True)


async def selected_head(store: Store, request: SessionRequest[Any]) -> Head | None:
    """The head of the request's session, even a deleted one's, unless it is another owner's."""
    head = await store.head(request.adapter_id, request.session_id)
    return head if head and selects(request, await titled(store, head)) else None


async def finish_delete(
    bus: Bus, store: Store, adapter_id: str, session_id: str, *, erase: bool = False
) -> Head | None:
    """Remove the session if it is marked as deleted. Returns the head that it had, in any case."""
    if (head := await store.head(adapter_id, session_id)) and is_deleted(head):
        await remove(bus, store, head, erase=erase)
    return head


async def remove(
    bus: Bus, store: Store, head: Head, *, erase: bool = False, last_try: bool = False
) -> None:
    """Keep or erase the audit, remove the sub-agents' sessions, and then this one.

    It is safe to repeat. `erase` overrules a mark that keeps the audit. If a sub-agent is out of
    reach, the session stays for another try, unless this is the last.
    """
    journal: list[bytes] = []
    with suppress(DamagedError):
        journal = await store.read(head.adapter_id, head.session_id)
    if not await _unchanged(store, head):
        return  # Someone else has removed it, so the journal may be a new session's.
    last_try = last_try or (is_deleted(head) and now() > head.updated_at + GIVE_UP_MS)
    await leave_notices(store, head, journal)
    unread: list[SubAgent] | None = []
    if not erase and keeps_audit(journal):
        unread = await _keep_audit(bus, store, head, journal, last_try)
    elif erase or journal:
        await erase_kept(store, head.adapter_id, head.session_id, await titled(store, head))
    if unread is None:
        return  # If it is still there, it is still marked, so a later try removes it.
    missed = [f"{_named(each)} (its audit cannot be read)" for each in unread]
    timed_out: set[str] = set()  # A frozen adapter is waited for once, not once for each session.
    for each in started_in(journal):
        if each.adapter_id in timed_out and not last_try:
            continue
        try:
            await _delete_subagent(bus, store, each.adapter_id, each.session_id)
        except BusError as error:
            missed.append(f"{_named(each)} ({error})")
            if error.code == "timeout":
                timed_out.add(each.adapter_id)
    if missed and not last_try:
        raise _pending(missed[0])
    for why in missed:
        logger(session_id=head.session_id).error("A sub-agent was not deleted", error=why)
    await store.delete_journal(head)


async def _keep_audit(
    bus: Bus, store: Store, head: Head, journal: list[bytes], last_try: bool
) -> list[SubAgent] | None:
    """Store the kept audit, unless an earlier try did. Returns the sub-agents that it lacks.

    `None` means that nothing was stored, since the session was written to or removed meanwhile.
    """
    while True:
        # Read first: if another try stores it and removes sub-agents meanwhile, ours conflicts.
        heads = await kept_heads(store, head.adapter_id, head.session_id)
        copies = await read_kept(store, heads, head)
        if any(each.journal_id == head.journal_id for each in copies):
            return []
        stored = StoredJournal(head, journal)
        audit = await journal_audit(bus, JournalReader(store), stored, only_kept=True)
        if audit.missing and not last_try:
            raise _pending(f"{_named(audit.missing[0])} (its audit cannot be read)")
        if audit.decisions and not await _unchanged(store, head):
            return None
        with suppress(ConflictError):
            if audit.decisions:
                await add_kept(store, head, heads, audit.decisions)
            return audit.missing


def _named(subagent: SubAgent) -> str:
    return f"the session {subagent.session_id} on the adapter {subagent.adapter_id}"


def _pending(why: str) -> BusError:
    return BusError("delete_pending", f"A sub-agent could not be deleted yet: {why}")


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
