"""The `session.*` requests that are answered from a stored journal, without loading it."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.bus.paging import RESERVED_BYTES, count_fitting
from makaio_adapters.stores import Head
from makaio_adapters.tools.big_results.fetch import fetch
from makaio_contracts.base import Json
from makaio_contracts.sessions import SessionPageRequest

from ...calls.big_results import verified_text
from ...errors import StorageError
from ...session.runtime import Runtime
from ...state import records as r
from ...state.fold import fold
from ...state.journal_facts import JournalFacts
from ...state.state import State
from ...state.timeline import turns_of
from ..ownership.pool import unknown
from .deletion import is_deleted

T = TypeVar("T")


async def audit(runtime: Runtime, request: c.GetAudit) -> c.AuditList:
    """A page of the session's decisions."""
    _, journal = await _read(runtime, request.session_id)
    decisions = [each.audit for each in map(r.decode, journal) if isinstance(each, r.Judged)]
    page, after = _page(runtime, request, decisions[request.after :], len(decisions))
    return c.AuditList(decisions=page, next=after)


async def timeline(runtime: Runtime, request: c.GetTimeline) -> c.Timeline:
    """A page of the session's turns."""
    _, journal = await _read(runtime, request.session_id)
    turns = turns_of(map(r.decode, journal))
    page, after = _page(runtime, request, turns[request.after :], len(turns))
    return c.Timeline(turns=page, total=len(turns), next=after)


async def export(runtime: Runtime, request: c.ExportSession) -> c.SessionExport:
    """A page of the journal, even if this release cannot interpret its records."""
    head = await _head(runtime, request.session_id)
    stored = await runtime.store.read(
        head.adapter_id, head.session_id, request.after, request.limit
    )
    if not stored and request.after < head.length:
        raise unknown("session", head.session_id)
    try:
        records = [msgspec.json.decode(each, type=Json) for each in stored]
    except msgspec.DecodeError as error:
        raise StorageError(f"The session's journal is damaged: {error}.") from None
    page, after = _page(runtime, request, records, head.length)
    return c.SessionExport(head=msgspec.to_builtins(head), records=page, next=after)


async def fetch_result(runtime: Runtime, request: c.FetchResult) -> c.Fetched:
    """Part of one of this session's big results."""
    state, journal = await _read(runtime, request.session_id)
    result_id = request.ref.partition("#")[0]
    if (position := state.big_results.get(result_id)) is None:
        raise BusError("unknown_result", f"This session has no stored result {result_id[:80]!r}.")
    if (text := verified_text(journal[position], result_id)) is None:
        raise StorageError(f"The stored result {result_id} is damaged: it does not match its hash.")
    # Searching megabytes would hold up every agent's stream.
    return c.Fetched(await asyncio.to_thread(fetch, request.ref, text))


async def _head(runtime: Runtime, session_id: str) -> Head:
    head = await runtime.store.head(runtime.adapter_id, session_id)
    if head is None or is_deleted(head):
        raise unknown("session", session_id)
    return head


async def _read(runtime: Runtime, session_id: str) -> tuple[State, list[bytes]]:
    """The state and the records. A journal that cannot be read whole is refused."""
    journal = await runtime.store.read(runtime.adapter_id, session_id)
    state = fold(journal)
    if not journal or JournalFacts().read(journal).deleted:
        raise unknown("session", session_id)
    return state, journal


def _page(
    runtime: Runtime, request: SessionPageRequest[Any], rest: Sequence[T], total: int
) -> tuple[list[T], int | None]:
    """As many of the remaining items as are wanted and fit, and the next page's `after`."""
    count = count_fitting(rest[: request.limit], runtime.bus.max_payload - RESERVED_BYTES)
    end = request.after + count
    return list(rest[:count]), end if end < total else None
