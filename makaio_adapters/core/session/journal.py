"""Writing a session's records: at once to its state, and in order to its store."""

import asyncio

from makaio_adapters.ids import now
from makaio_adapters.stores import ConflictError, Head, Store, StoreError

from ..errors import OwnershipLost, StorageError
from ..events.from_records import RecordEvents
from ..state.fold import State
from ..state.records import Record, encode

EPHEMERAL_KEPT_MS = 300_000


class Journal:
    """`write` is synchronous, so a check and the change that it permits cannot be parted.

    The state thus runs ahead of the store, and nothing may be acted on or acknowledged until
    `sync` returns. Records stay owed until they are stored, which makes `sync` safe to cancel
    and lets a session outlast a store's outage.
    """

    __slots__ = (
        "_lock",
        "_record_events",
        "_store",
        "_tried",
        "_unstored",
        "claimed",
        "closed_by",
        "key",
        "state",
    )

    def __init__(
        self, store: Store, key: tuple[str, str], state: State, record_events: RecordEvents
    ):
        self._store = store
        self._record_events = record_events
        self._lock = asyncio.Lock()
        self._unstored: list[bytes] = []
        self._tried = self.claimed = False
        self.key = key
        self.state = state
        # Once set, this is what `write` and an unfinished `sync` raise.
        self.closed_by: Exception | None = None

    @property
    def dirty(self) -> bool:
        """Whether the state is ahead of the store."""
        return bool(self._unstored)

    def write(self, *records: Record) -> None:
        """Apply the records. They are stored together, and announced when they are."""
        if self.closed_by or (self.claimed and self.state.owner is None):
            raise self.closed_by or OwnershipLost()
        for record, data in zip(records, [encode(record) for record in records], strict=True):
            turn = self.state.turn
            self.state.apply(record)
            self._unstored.append(data)
            self._record_events.narrate(record, turn or self.state.turn)

    async def sync(self) -> None:
        """Return once everything written before this call is stored."""
        if not self._unstored:
            return
        wanted = self.state.length
        async with self._lock:
            # Later records are their writers' concern: their failure must not become ours.
            if self.state.length - len(self._unstored) >= wanted:
                return
            if self.closed_by:
                raise self.closed_by
            count = len(self._unstored)
            try:
                await self._append(self._head(), self._unstored[:])
            except StoreError as error:
                failure = StorageError(f"The session's store failed: {error}")
                # A session that was never ours cannot be carried on with.
                self.closed_by = None if self.claimed else failure
                raise failure from error
            self.claimed = True
            del self._unstored[:count]
            self._record_events.release(count)

    async def read(self, position: int) -> bytes | None:
        """One stored record."""
        await self.sync()
        try:
            found = await self._store.read(*self.key, position, 1)
        except StoreError as error:
            raise StorageError(f"The session's store failed: {error}") from error
        return found[0] if found else None

    async def _append(self, head: Head, batch: list[bytes]) -> None:
        first, self._tried = not self._tried, True
        try:
            await self._store.append(head, batch)
        except StoreError as error:
            conflict, found = isinstance(error, ConflictError), []
            # This append, or an earlier one that failed or was cancelled, may have landed. But a
            # claim that conflicts has lost, perhaps to an identical one by this same replica.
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
        wake_at = None
        if status == "running":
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
            updated_at=now(),
            owner=state.owner,
            wake_at=wake_at,
            approvals=approvals,
        )
