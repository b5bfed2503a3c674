"""A session's audit: what earlier deletes kept, then its own decisions and its sub-agents'."""

import makaio_contracts as c
from makaio_adapters.bus import Bus

from ...state.audit import audit_of, by_time
from .cache import JournalReader, StoredJournal
from .heads import is_deleted, is_kept, unknown
from .kept import keeps_audit, read_kept
from .subagents import read_subagents, started_in


async def whole_audit(
    bus: Bus, reader: JournalReader, adapter_id: str, session_id: str
) -> c.AuditList:
    """Every decision under this id, or the error `unknown_session`."""
    store, live = reader.store, c.AuditList(decisions=[])
    head = await store.head(adapter_id, session_id)
    journal = await reader.read(head) if head and not is_kept(head) else None
    deleted = head is not None and is_deleted(head)
    records = journal.records if journal else []
    found = bool(records) and (not deleted or keeps_audit(records))
    if journal and found:
        live = await journal_audit(bus, reader, journal, only_kept=deleted)
    # Read last, since a delete stores this before it removes what was read above.
    copies = await read_kept(store, adapter_id, session_id)
    kept = [each for copy in copies for each in copy.decisions]
    if head and any(copy.journal_id == head.journal_id for copy in copies):
        live = c.AuditList(decisions=[])
    if not (kept or live.decisions or (found and not deleted)):
        raise unknown("session", session_id)
    decisions = [*kept, *live.decisions]
    count = len(decisions if deleted else kept)
    return c.AuditList(decisions=decisions, kept=count, missing=live.missing)


async def journal_audit(
    bus: Bus, reader: JournalReader, journal: StoredJournal, *, only_kept: bool
) -> c.AuditList:
    """The decisions of this journal and of its sub-agents, oldest first."""
    found = await read_subagents(bus, reader, journal.once("started", started_in))
    read = {each.subagent.session_id for each in found.journals}
    own = journal.once(
        ("audit", only_kept, *read), lambda data: audit_of(data, None, only_kept, read)
    )
    theirs = [audit_of(each.records, each.subagent, only_kept, read) for each in found.journals]
    return c.AuditList(decisions=by_time([own, *theirs]), missing=found.missing)
