"""Applies a session's records to its state at once, stores them in order, then reports them.

A check and the change that it permits must not be separated by an `await`. For example, two
people answer one approval: if the first answer were applied only once stored, the second would
also find the approval open. So `write` is synchronous, and the state is ahead of the store.

The rule that follows: act on a record, or acknowledge it, only after `sync` returns. Records are
kept until they are stored, so `sync` is safe to cancel, and a session survives a store's outage.

Usage is the one exception. The provider charges for a request even if this replica then loses the
session, or closes while the store is down. So usage that will never be stored is reported too.
"""

import asyncio
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import force_setattr

from makaio_adapters.ids import now
from makaio_adapters.stores import ConflictError, Head, Store
from makaio_contracts.parked import NEVER, expiry_of

from ..errors import OwnershipLost, store_failure
from ..state.calls import CallState
from ..state.fold import apply
from ..state.journal_facts import JournalFacts, session_title
from ..state.notices import needs_person
from ..state.records import (
    VERSION,
    FailedRequest,
    Loaded,
    NoticeDue,
    Parked,
    Record,
    Responded,
    Upgraded,
    Used,
    encode,
)
from ..state.state import State
from ..state.turn import Turn

EPHEMERAL_KEPT_MS = 300_000
# What a record is about.
Subject = CallState | Turn | None


class _Unstored(Struct):
    data: bytes
    subject: Subject
    # What to pass to `on_stored`, unless it was reported early or taken back.
    report: Record | None


class Journal:
    """One loaded session's records."""

    __slots__ = (
        "_loaded_length",
        "_lock",
        "_on_lost_usage",
        "_on_stored",
        "_store",
        "_tried",
        "_unstored",
        "claimed",
        "closed_by",
        "facts",
        "failed_requests",
        "failing_since",
        "key",
        "notifies",
        "remind_every_ms",
        "state",
    )

    def __init__(
        self,
        store: Store,
        key: tuple[str, str],
        state: State,
        on_stored: Callable[[Record, Subject], None],
        *,
        on_lost_usage: Callable[[Used], None] | None = None,
        notifies: bool = False,
        remind_every_ms: int = 0,
    ) -> None:
        self.notifies = notifies
        self.remind_every_ms = remind_every_ms
        self._store = store
        self._on_stored = on_stored
        self._on_lost_usage = on_lost_usage
        self._lock = asyncio.Lock()
        self._unstored: list[_Unstored] = []
        self._tried = False
        self._loaded_length = state.length
        # Whether an append has succeeded, which proves that the state was up to date.
        self.claimed = False
        # When appends began to fail, if the last one did.
        self.failing_since: int | None = None
        self.key = key
        self.state = state
        self.facts = JournalFacts()
        # These are stored inside the next `responded` or `ended` record, which saves a write.
        self.failed_requests: list[FailedRequest] = []
        # Once set, this is what `write` and an unfinished `sync` raise.
        self.closed_by: Exception | None = None

    @property
    def dirty(self) -> bool:
        """Whether the state is ahead of the store."""
        return bool(self._unstored)

    @property
    def stored_length(self) -> int:
        """How many of the records are in the store."""
        return self.state.length - len(self._unstored)

    @property
    def unreported(self) -> list[Record]:
        """The records that will be passed to `on_stored` once they are stored."""
        return [each.report for each in self._unstored if each.report]

    def was_claimed_within(self, journal_id: str | None, length: int) -> bool:
        """Whether our first record is among the first `length` records of that journal."""
        return journal_id == self.facts.journal_id and self._loaded_length < length

    def write(self, *records: Record) -> None:
        """Apply the records. They will be stored together."""
        if self.closed_by or (self.claimed and self.state.owner is None):
            for record in records:
                self._report_lost_usage(record)
            raise self.closed_by or OwnershipLost()
        state = self.state
        if state.version != VERSION:
            records = Upgraded(VERSION), *records
        at = now()
        for record in records:
            force_setattr(record, "at", at)
        for record, data in zip(records, [*map(encode, records)], strict=True):
            self._unstored.append(_Unstored(data, apply(state, record), record))
            self.facts.add(record, data)
        if self.notifies and not {Parked, Loaded}.isdisjoint(map(type, records)):
            self._watch_new_waits(at)

    def _watch_new_waits(self, at: int) -> None:
        """Make a notice due, in the same append, for each wait that people were not told of."""
        watched = self.state.notices.watched if self.state.notices else {}
        for each in self.state.approvals:
            if needs_person(each) and each.approval_id not in watched and expiry_of(each) > at:
                self.write(NoticeDue(each.approval_id))

    def take_failed_requests(self) -> list[FailedRequest]:
        """The failed model requests that no record has yet."""
        taken, self.failed_requests = self.failed_requests, []
        return taken

    async def sync(self) -> None:
        """Return once everything written before this call is stored."""
        if not self._unstored:
            return
        wanted = self.state.length
        async with self._lock:
            # Return if our records are stored, even if later ones failed.
            if self.stored_length >= wanted:
                return
            if self.closed_by:
                raise self.closed_by
            batch = self._unstored[:]
            try:
                await self._append(self._head(), [each.data for each in batch])
            except OwnershipLost:
                raise
            except Exception as error:
                failure, self.failing_since = store_failure(error), self.failing_since or now()
                # If the record that claims the session failed, it is not ours, so do not retry.
                self.closed_by = self.closed_by if self.claimed else failure
                raise failure from error
            self.claimed, self.failing_since = True, None
            del self._unstored[: len(batch)]
            for each in batch:
                if each.report:
                    self._on_stored(each.report, each.subject)

    def close(self) -> None:
        """Take no more records."""
        self.closed_by = self.closed_by or OwnershipLost()
        for each in self._unstored:
            if self._report_lost_usage(each.report):
                each.report = None
        # The callbacks refer to our owner. Without that cycle, both are freed at once.
        self._on_lost_usage = None
        if not self._unstored:
            self._on_stored = _nobody

    def _report_lost_usage(self, record: Record | None) -> bool:
        """Report the usage of a record that will not be stored, and say whether it has any."""
        if isinstance(record, Responded) and record.response.usage:
            record = Used.of(record.response, record.response.usage)
        if isinstance(record, Used) and self._on_lost_usage:
            self._on_lost_usage(record)
        return isinstance(record, Used)

    def report_early(self, report: Callable[[Record, Subject], None]) -> None:
        """Pass each unstored record to `report` now, and not to `on_stored` later."""
        for each in self._unstored:
            record, each.report = each.report, None
            if record:
                report(record, each.subject)

    def never_report(self, *records: Record) -> None:
        """Store these records without passing them to `on_stored`."""
        for each in self._unstored:
            if any(each.report is record for record in records):
                each.report = None

    async def read(self, position: int) -> bytes | None:
        """One stored record."""
        await self.sync()
        try:
            found = await self._store.read(*self.key, position, 1)
        except Exception as error:
            raise store_failure(error) from error
        return found[0] if found else None

    async def _append(self, head: Head, batch: list[bytes]) -> None:
        first, self._tried = not self._tried, True
        try:
            await self._store.append(head, batch)
        except Exception as error:
            conflict, found = isinstance(error, ConflictError), []
            # This append, or an earlier one that failed or was cancelled, may have been stored.
            # But a first append that conflicts was not: if the same bytes are there, another copy
            # of the session in this replica wrote them.
            if not (first and conflict):
                found = await self._store.read(*self.key, head.length - len(batch), len(batch))
            if found == batch:
                return
            if found and found == batch[: len(found)]:
                return await self._append(head, batch[len(found) :])
            if found or conflict:
                self.closed_by = OwnershipLost()
                raise self.closed_by from None
            raise

    def _head(self) -> Head:
        state, (adapter_id, session_id) = self.state, self.key
        status, approvals = state.status, state.approvals
        wake_at, undelivered = None, state.notices.count if state.notices else 0
        if self.facts.deleted:
            wake_at, approvals = 0, []
        elif status == "running" or state.busy or (state.turn and state.turn.prompted):
            wake_at = 0  # Even a paused turn of an outside agent must be ended if its owner dies.
        elif approvals or state.timed:
            times = [*map(expiry_of, approvals), state.next_timed_at]
            wake_at = min(each for each in times if each is not None)
        elif undelivered or state.orphans:
            pass  # It is not deleted before they are delivered, or stopped.
        elif state.abandoned or state.reserved:
            wake_at = max(state.kept_until, self.facts.updated_at or 0)
        elif state.closed_at and state.options.ephemeral:
            wake_at = max(state.closed_at, self.facts.updated_at or 0) + EPHEMERAL_KEPT_MS
        for orphan in state.orphans.values():
            wake_at = orphan.due_at if wake_at is None else min(wake_at, orphan.due_at)
        work_at = None
        due_at = state.notices.due_at(self.remind_every_ms) if state.notices else None
        if due_at and (wake_at is None or due_at < wake_at):
            wake_at, work_at = due_at, NEVER if wake_at is None else wake_at
        return Head(
            adapter_id=adapter_id,
            session_id=session_id,
            agent_id=state.agent_id,
            length=state.length,
            status=status,
            role=state.options.role or "lead",
            model=state.model,
            updated_at=self.facts.updated_at or now(),
            owner=state.owner,
            wake_at=wake_at,
            approvals=approvals,
            title=session_title(state),
            principal=state.options.principal,
            tenant=state.options.tenant,
            journal_id=self.facts.journal_id,
            abandoned=state.abandoned or state.reserved,
            failed=state.failed,
            timed=len(state.timed),
            undelivered=undelivered,
            subagents=state.subagents,
            orphans=tuple(state.orphans),
            jobs=state.jobs,
            work_at=work_at,
            remind_every_ms=self.remind_every_ms if self.notifies and approvals else None,
        )


def _nobody(record: Record, subject: Subject) -> None:
    """Replaces `on_stored` once the journal is closed."""
