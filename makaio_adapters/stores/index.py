"""An index of heads in memory, which the memory and JetStream stores use to find and list."""

from collections.abc import Collection
from heapq import nlargest, nsmallest
from operator import attrgetter

from msgspec import Struct

from .head import Head
from .listing import Selection, indexed_principal


class Summary(Struct, array_like=True, gc=False):
    """What the index knows of a session. JetStream stores it as an array, so add fields last."""

    session_id: str
    # Empty for a deleted session.
    agent_id: str = ""
    wake_at: int | None = None
    parked: bool = False
    # The whole head, where fetching it would cost a request.
    head: Head | None = None
    # Summaries that release 0.1 stored lack the rest.
    stopped: bool | None = None
    status: str | None = None
    updated_at: int = 0
    principal_key: str | None = None

    @classmethod
    def of(cls, head: Head, *, keep_head: bool = False) -> "Summary":
        parked, stopped = bool(head.approvals), head.status == "closed"
        kept = head if keep_head else None
        listed = head.status, head.updated_at, indexed_principal(head)
        return cls(head.session_id, head.agent_id, head.wake_at, parked, kept, stopped, *listed)


# Most appends change none of these.
_INDEXED = attrgetter("agent_id", "principal_key", "wake_at", "parked", "stopped")


class Index:
    """One adapter's sessions, by session id and by agent."""

    def __init__(self) -> None:
        self.sessions: dict[str, Summary] = {}
        # The sessions that name an agent, latest last. There is nearly always one.
        self._agents: dict[str, tuple[str, ...]] = {}
        # Kept apart, so that a filtered list does not visit the other sessions.
        self._wake_at: dict[str, int] = {}
        self._parked: set[str] = set()
        self._unstopped: set[str] = set()
        self._by_principal: dict[str | None, set[str]] = {}

    def put(self, entry: Summary) -> None:
        session_id = entry.session_id
        old = self.sessions.get(session_id)
        latest = old is not None and self._agents[old.agent_id][-1] == session_id
        if latest and _INDEXED(old) == _INDEXED(entry):
            self.sessions[session_id] = entry
            return
        self.drop(session_id)
        self.sessions[session_id] = entry
        self._agents[entry.agent_id] = (*self._agents.get(entry.agent_id, ()), session_id)
        self._by_principal.setdefault(entry.principal_key, set()).add(session_id)
        if entry.wake_at is not None:
            self._wake_at[session_id] = entry.wake_at
        if entry.parked:
            self._parked.add(session_id)
        if not entry.stopped:
            self._unstopped.add(session_id)

    def drop(self, session_id: str) -> Summary | None:
        entry = self.sessions.pop(session_id, None)
        if entry is not None:
            self._wake_at.pop(session_id, None)
            self._parked.discard(session_id)
            self._unstopped.discard(session_id)
            self._by_principal[entry.principal_key].remove(session_id)
            if not self._by_principal[entry.principal_key]:
                del self._by_principal[entry.principal_key]
            named = self._agents.pop(entry.agent_id)
            if len(named) > 1:
                self._agents[entry.agent_id] = tuple(s for s in named if s != session_id)
        return entry

    def find(self, agent_id: str) -> Summary | None:
        named = self._agents.get(agent_id)
        return self.sessions[named[-1]] if named else None

    def untitled(self) -> Collection[str]:
        """The ids of the sessions whose heads have no title."""
        return self._by_principal.get(None, ())

    def recent(self, selection: Selection, limit: int) -> list[Summary]:
        """The sessions that `recent` asks for. It visits all of the principal's, or else all."""
        key = selection.principal
        places = []
        for session_id in self.sessions if key is None else self._by_principal.get(key, ()):
            entry = self.sessions[session_id]
            place = entry.updated_at, session_id
            if entry.principal_key and selection.accepts(place, entry.principal_key, entry.status):
                places.append(place)
        return [self.sessions[session_id] for _, session_id in nlargest(limit, places)]

    def select(
        self, after: str | None, limit: int | None, parked: bool, due: int | None, unstopped: bool
    ) -> list[Summary]:
        """The sessions that `Store.heads` asks for."""
        filters: list[Collection[str]] = []
        if due is not None:
            filters.append({s for s, wake_at in self._wake_at.items() if wake_at <= due})
        if parked:
            filters.append(self._parked)
        if unstopped:
            filters.append(self._unstopped)
        ids, *others = sorted(filters, key=len) or [self.sessions]
        for other in others:
            ids = [s for s in ids if s in other]
        if after is not None:
            ids = [s for s in ids if s > after]
        return [self.sessions[s] for s in (sorted(ids) if limit is None else nsmallest(limit, ids))]
