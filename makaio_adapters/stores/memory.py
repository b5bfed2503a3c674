"""Journals that last as long as the process."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import islice

from msgspec import Struct

from .base import ConflictError
from .head import Head, same_journal
from .index import Index
from .listing import Selection, indexed_principal


class _Session(Struct, gc=False):
    head: Head
    records: list[bytes]
    agent_id: str
    wake_at: int | None
    parked: bool
    stopped: bool
    status: str
    updated_at: int
    principal_key: str | None


class MemoryStore:
    """A store in this process. It keeps the latest `max_closed` closed sessions, and all others."""

    durable = False

    def __init__(self, *, max_closed: int = 1000) -> None:
        if max_closed < 0:
            raise ValueError(f"max_closed must be 0 or more, not {max_closed}.")
        self._max_closed = max_closed
        self._adapters: dict[str, Index[_Session]] = {}
        self._closed: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._leases: dict[str, int] = {}

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def append(self, head: Head, records: Sequence[bytes]) -> None:
        key = head.adapter_id, head.session_id
        session = self._session(*key)
        journal = session.records if session else []
        if len(journal) != head.length - len(records):
            raise ConflictError.at(head, len(records), len(journal))
        if session and not same_journal(session.head.journal_id, head.journal_id):
            raise ConflictError.replaced(head)
        listed = head.status, head.updated_at, indexed_principal(head)
        journal += records
        index = self._adapters.get(head.adapter_id)
        if index is None:
            index = self._adapters[head.adapter_id] = Index()
        stopped = head.status == "closed"
        index.put(
            head.session_id,
            _Session(
                head, journal, head.agent_id, head.wake_at, bool(head.approvals), stopped, *listed
            ),
        )
        self._closed.pop(key, None)
        if stopped and head.wake_at is None:
            self._closed[key] = None
            if len(self._closed) > self._max_closed:
                await self.delete(*next(iter(self._closed)))

    async def read(
        self, adapter_id: str, session_id: str, start: int = 0, limit: int | None = None
    ) -> list[bytes]:
        session = self._session(adapter_id, session_id)
        return session.records[start : None if limit is None else start + limit] if session else []

    async def head(self, adapter_id: str, session_id: str) -> Head | None:
        session = self._session(adapter_id, session_id)
        return session.head if session else None

    async def find(self, adapter_id: str, agent_id: str) -> Head | None:
        index = self._adapters.get(adapter_id)
        session = index.find(agent_id) if index else None
        return session.head if session else None

    async def heads(
        self,
        adapter_id: str,
        *,
        after: str | None = None,
        limit: int | None = None,
        parked: bool = False,
        due: int | None = None,
        unstopped: bool = False,
    ) -> list[Head]:
        index = self._adapters.get(adapter_id)
        sessions = index.select(after, limit, parked, due, unstopped) if index else []
        return [session.head for session in sessions]

    async def recent(self, adapter_id: str, selection: Selection, limit: int) -> list[Head]:
        index = self._adapters.get(adapter_id)
        return [session.head for session in index.recent(selection, limit)] if index else []

    async def untitled(self, adapter_id: str, limit: int) -> list[Head]:
        index = self._adapters.get(adapter_id)
        return [index.sessions[s].head for s in islice(index.untitled(), limit)] if index else []

    async def adapters(self) -> list[str]:
        return sorted(self._adapters)

    async def delete(self, adapter_id: str, session_id: str) -> bool:
        index = self._adapters.get(adapter_id)
        if index is None or index.drop(session_id) is None:
            return False
        self._closed.pop((adapter_id, session_id), None)
        if not index.sessions:
            del self._adapters[adapter_id]
        return True

    async def delete_journal(self, head: Head) -> bool:
        session = self._session(head.adapter_id, head.session_id)
        if session and not same_journal(session.head.journal_id, head.journal_id):
            return False
        return await self.delete(head.adapter_id, head.session_id)

    async def lease(self, owner: str, until: int | None) -> None:
        if until is None:
            self._leases.pop(owner, None)
        else:
            self._leases[owner] = until

    async def leases(self) -> dict[str, int]:
        return dict(self._leases)

    def clear_leases(self) -> None:
        """End every lease. After a fork, the replicas that held them are in the other process."""
        self._leases.clear()

    def _session(self, adapter_id: str, session_id: str) -> _Session | None:
        index = self._adapters.get(adapter_id)
        return index.sessions.get(session_id) if index else None
