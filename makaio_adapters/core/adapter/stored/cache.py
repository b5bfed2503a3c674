"""Lets the readers of a stored session share one load of its journal.

A page of history needs the whole journal. Thirty readers of a 5 MB session would each hold a copy,
and a reader of fifty pages would load it fifty times. So a load is kept for a few seconds.

Every reader first reads the session's head, which each append replaces. A load serves only the
readers who found the same head, so none of them gets less than was stored when they asked.
"""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from makaio_adapters.stores import Head, Store

from ...errors import StorageError
from ...state.fold import fold
from ...state.journal_facts import JournalFacts
from ...state.state import State
from .heads import is_deleted

T = TypeVar("T")

# The bytes of the journals that are kept beside the largest, which may have any size.
MAX_BYTES = 16 * 1024 * 1024
# Since the last read. This is also how long a session stays after another process deleted it.
KEEP_SECONDS = 5.0
LOADS_AT_ONCE = 4


class StoredJournal:
    """A session's records, and what follows from them. Its readers must change nothing."""

    def __init__(self, head: Head, records: list[bytes]) -> None:
        self.records = records
        self._head = head
        self._made: dict[Hashable, Any] = {}

    @cached_property
    def state(self) -> State:
        """The session's state. A journal that this release cannot interpret is refused."""
        return fold(self.records)

    @cached_property
    def facts(self) -> JournalFacts:
        """The facts about the journal as a whole."""
        return JournalFacts().read(self.records, self._head.updated_at)

    def once(self, name: Hashable, make: Callable[[list[bytes]], T]) -> T:
        """What `make` gives for the records, worked out for the first reader only."""
        if name not in self._made:
            self._made[name] = make(self.records)
        made: T = self._made[name]
        return made


class JournalReader:
    """Reads a store's journals, and keeps none."""

    def __init__(self, store: Store) -> None:
        self.store = store

    async def read(self, head: Head) -> StoredJournal:
        """The journal as of this head, or later. It has no records if it was removed since."""
        key = head.adapter_id, head.session_id
        records = await self.store.read(*key)
        if 0 < len(records) < head.length:
            if head == await self.store.head(*key):
                raise StorageError(f"The journal has {len(records)} of its {head.length} records.")
            records = []  # They are a new session's, which has the same id.
        return StoredJournal(head, records)


@dataclass(slots=True)
class _Load:
    head: Head
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    journal: StoredJournal | None = None
    size: int = 0
    expiry: asyncio.TimerHandle | None = None


class JournalCache(JournalReader):
    """Shares the journals that were read lately."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        # By adapter and session, the least recently read first.
        self._loads: dict[tuple[str, str], _Load] = {}
        self._size = 0
        self._places = asyncio.Semaphore(LOADS_AT_ONCE)

    async def read(self, head: Head) -> StoredJournal:
        """The journal as of this head, or later. Other readers may get the same object."""
        key = head.adapter_id, head.session_id
        if (load := self._loads.get(key)) is None or load.head != head:
            self.forget(*key)
            load = self._loads[key] = _Load(head)
        try:
            async with load.lock:
                if load.journal is None:
                    async with self._places:
                        load.journal = await super().read(head)
                return load.journal
        finally:
            # Unless it was forgotten meanwhile, as when its session is deleted.
            if self._loads.get(key) is load:
                self._keep(key, load)

    def forget(self, adapter_id: str, session_id: str) -> None:
        """Let go of a session's journal, even if it is still being loaded."""
        if load := self._loads.pop((adapter_id, session_id), None):
            self._size -= load.size
            if load.expiry:
                load.expiry.cancel()

    def forget_deleted(self, adapter_id: str, session_id: str) -> None:
        """Let go of a deleted session's journal, and of all sub-agents', as any may be its own."""
        self.forget(adapter_id, session_id)
        for key, load in list(self._loads.items()):
            if load.head.agent_id == load.head.session_id:
                self.forget(*key)

    def clear(self) -> None:
        """Let go of every journal."""
        for key in list(self._loads):
            self.forget(*key)

    def _keep(self, key: tuple[str, str], load: _Load) -> None:
        self.forget(*key)
        if load.journal:
            if is_deleted(load.head) or len(load.journal.records) != load.head.length:
                return  # It is being removed, or it changed while it was being read.
            load.size = load.size or sum(map(len, load.journal.records))
        self._loads[key] = load
        self._size += load.size
        load.expiry = asyncio.get_running_loop().call_later(KEEP_SECONDS, self.forget, *key)
        while self._size > MAX_BYTES and self._size - self._largest() > MAX_BYTES:
            self.forget(*next(key for key, each in self._loads.items() if each.size))

    def _largest(self) -> int:
        return max(load.size for load in self._loads.values())
