"""What an adapter needs from a place that keeps journals."""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from makaio_contracts import Approval
from makaio_contracts.base import Json


class StoreError(Exception):
    """The store could not do what was asked. An append that raised it may have been written."""


class ConflictError(StoreError):
    """The session's length is not what the append expected, so nothing was written."""

    @classmethod
    def at(cls, head: "Head", count: int, found: int) -> "ConflictError":
        """The error for appending `count` records to a journal that has `found`."""
        return cls(
            f"Session {head.session_id!r} has {found} records, not {head.length - count}: "
            "another writer has changed or deleted it."
        )

    @classmethod
    def replaced(cls, head: "Head") -> "ConflictError":
        """The error for appending to a journal that a new one with the same id has replaced."""
        return cls(f"Session {head.session_id!r} was deleted, and its id has been used again.")


class Head(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, gc=False):
    """A summary of a journal, written with each append, so that lists need not read journals.

    Times are Unix milliseconds.
    """

    adapter_id: str
    session_id: str
    agent_id: str
    # Records in the journal, those of this append included.
    length: int
    # "idle", "running", "paused" or "closed".
    status: str
    role: str
    model: str
    updated_at: int
    # The replica that has the session loaded. It counts only while its lease lives.
    owner: str | None = None
    # When the session next needs an adapter: 0 if it has work, or when an approval expires.
    wake_at: int | None = None
    approvals: Sequence[Approval] = ()
    # Version 0.1 wrote none of the rest. A session with no message has the title "".
    title: str | None = None
    principal: Json | str | None = None
    # Tells this session from an earlier or a later one that has the same id.
    journal_id: str | None = None


class Store(Protocol):
    """Journals by adapter and session, and replicas' leases. Every failure is a `StoreError`.

    A session id is any text. `makaio_conformance.StoreSuite` checks an implementation.
    """

    # Whether what is written outlives the process and can be shared with another.
    durable: bool

    async def open(self) -> None:
        """Connect, and create what is missing. A store that was closed can be opened again."""

    async def close(self) -> None:
        """Finish the writes in flight and let go of every connection and thread."""

    async def append(self, head: Head, records: Sequence[bytes]) -> None:
        """Add the records and replace the head, all or nothing, durably.

        Raises `ConflictError` unless the journal now has `head.length - len(records)` records.
        If `records` is empty, only the head is replaced.
        """

    async def read(
        self, adapter_id: str, session_id: str, start: int = 0, limit: int | None = None
    ) -> list[bytes]:
        """The records from position `start`; none if there is no such session."""

    async def head(self, adapter_id: str, session_id: str) -> Head | None:
        """A session's latest head."""

    async def find(self, adapter_id: str, agent_id: str) -> Head | None:
        """The latest head that names this agent."""

    async def heads(
        self,
        adapter_id: str,
        *,
        after: str | None = None,
        limit: int | None = None,
        parked: bool = False,
        due: int | None = None,
    ) -> list[Head]:
        """Heads in the order of their session ids, from the first past `after`.

        `parked` keeps those with approvals, and `due` those whose `wake_at` is at most that.
        A store may also take `unstopped: bool = False`, which leaves out the closed sessions.
        """

    async def adapters(self) -> list[str]:
        """The ids of the adapters that have sessions here, sorted."""

    async def delete(self, adapter_id: str, session_id: str) -> bool:
        """Remove a session, and say whether there was one."""

    async def lease(self, owner: str, until: int | None) -> None:
        """Say that a replica lives until then, or with `None` that it has left."""

    async def leases(self) -> dict[str, int]:
        """When each lease ends. Those that have ended may be left out."""


def unstopped_filter(store: Store) -> dict[str, Any]:
    """The arguments that make this store's `heads` leave out closed sessions, if it can."""
    return {"unstopped": True} if "unstopped" in inspect.signature(store.heads).parameters else {}


def not_open() -> StoreError:
    return StoreError("The store is not open. Call its open() first.")
