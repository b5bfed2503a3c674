"""Applies a session's records to its state at once, stores them in order, then reports them."""

import asyncio
from collections.abc import Callable
from time import monotonic

from msgspec import Struct
from msgspec.structs import force_setattr

from makaio_adapters.ids import now
from makaio_adapters.stores import ConflictError, Head, Store
from makaio_adapters.stores.listing import is_indexed

from ..errors import OwnershipLost, store_failure
from ..state.calls import CallState
from ..state.fold import apply
from ..state.journal_facts import JournalFacts, session_title
from ..state.records import (
    VERSION,
    FailedRequest,
    Loaded,
    Record,
    Released,
    Upgraded,
    encode,
)
from ..state.state import State
from ..state.turn import Turn

EPHEMERAL_KEPT_MS = 300_000
# No useful lease is shorter, so a session cannot be taken between appends that are this close.
_RECHECK_SECONDS = 0.25
# What a record is about.
Subject = CallState | Turn | None


class _Unstored(Struct):
    data: bytes
    subject: Subject
    # What to pass to `on_stored`, unless it was reported early or taken back.
    report: Record | None


class Journal:
    """`write` is synchronous, so nothing can come between a check and the change that it permits.

    The state is therefore ahead of the store: act on a record or acknowledge it only after `sync`
    returns. Records are kept until they are stored, so `sync` is safe to cancel and a session
    survives a store's outage.
    """

    __slots__ = (
        "_last",
        "_lock",
        "_on_stored",
        "_store",
        "_tried",
        "_unstored",
        "claimed",
        "closed_by",
        "facts",
        "failed_requests",
        "key",
        "state",
    )

    def __init__(
        self,
        store: Store,
        key: tuple[str, str],
        state: State,
        on_stored: Callable[[Record, Subject], None],
    ) -> None:
        self._store = store
        self._on_stored = on_stored
        self._lock = asyncio.Lock()
        self._unstored: list[_Unstored] = []
        self._tried = False
        # For a store that compares only lengths: when the last append ended, and its head.
        self._last: tuple[float, Head] | None = None
        # Whether an append has succeeded, which proves that the state was up to date.
        self.claimed = False
        self.key = key
        self.state = state
        self.facts = JournalFacts()
        # These need no write of their own: the next `responded` or `ended` record takes them.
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

    def write(self, *records: Record) -> None:
        """Apply the records. They will be stored together."""
        if self.closed_by or (self.claimed and self.state.owner is None):
            raise self.closed_by or OwnershipLost()
        state = self.state
        # An older release can still read a session that has only been loaded and unloaded.
        if state.version == VERSION or {*map(type, records)} - {Loaded, Released}:
            records = records if state.version == VERSION else (Upgraded(VERSION), *records)
            at = now()
            for record in records:
                force_setattr(record, "at", at)
        for record, data in zip(records, [*map(encode, records)], strict=True):
            self._unstored.append(_Unstored(data, apply(state, record), record))
            self.facts.add(record, data)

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
                await self._append(head := self._head(), [each.data for each in batch])
            except OwnershipLost:
                raise
            except Exception as error:
                failure = store_failure(error)
                # If the claim was not stored, the session is not ours to retry.
                self.closed_by = self.closed_by if self.claimed else failure
                raise failure from error
            self.claimed = True
            if not is_indexed(self._store):
                self._last = monotonic(), head
            del self._unstored[: len(batch)]
            for each in batch:
                if each.report:
                    self._on_stored(each.report, each.subject)

    def close(self) -> None:
        """Take no more records."""
        self.closed_by = self.closed_by or OwnershipLost()
        if not self._unstored:
            # The callback refers to our owner. Without that cycle, both are freed at once.
            self._on_stored = _nobody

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
        if self._last and monotonic() > self._last[0] + _RECHECK_SECONDS:
            await self._check_owner(self._last[1])
        try:
            await self._store.append(head, batch)
        except Exception as error:
            conflict, found = isinstance(error, ConflictError), []
            # This append, or an earlier one that failed or was cancelled, may have been stored.
            # A claim that conflicts was not, even if this replica stored an identical one.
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

    async def _check_owner(self, ours: Head) -> None:
        """If this process was frozen, a new session may have this one's id and length."""
        found = await self._store.head(*self.key)
        if found and found.length == ours.length and found.owner != ours.owner:
            self.closed_by = OwnershipLost()
            raise self.closed_by

    def _head(self) -> Head:
        state, (adapter_id, session_id) = self.state, self.key
        status, approvals = state.status, state.approvals
        wake_at = None
        if status == "running" or state.busy or self.facts.deleted:
            wake_at = 0
        elif approvals:
            wake_at = min(approval.expires_at for approval in approvals)
        elif state.closed_at and state.options.ephemeral:
            wake_at = state.closed_at + EPHEMERAL_KEPT_MS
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
            journal_id=self.facts.journal_id,
        )


def _nobody(record: Record, subject: Subject) -> None:
    """Reports to nobody."""
