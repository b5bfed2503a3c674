"""The `session.*` requests that are answered from a stored journal, without loading it."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.bus.paging import RESERVED_BYTES, count_fitting
from makaio_adapters.stores import Head, Store
from makaio_adapters.tools.big_results.fetch import fetch
from makaio_contracts.base import Json
from makaio_contracts.sessions import SessionPageRequest, SessionRequest

from ...calls.big_results import verified_text
from ...errors import StorageError
from ...session.snapshot import history_page, stored_position
from ...state import records as r
from ...state.fold import fold
from ...state.journal_facts import JournalFacts
from ...state.state import State
from ...state.timeline import turns_of
from .heads import session_head, unknown

T = TypeVar("T")


async def history(store: Store, request: c.GetSessionHistory, max_payload: int) -> c.History:
    """A page of the session's messages, as stored."""
    state, _ = await _read(store, request)
    return history_page(state, stored_position(state), request, max_payload)


async def audit(store: Store, request: c.GetAudit, max_payload: int) -> c.AuditList:
    """A page of the session's decisions."""
    _, journal = await _read(store, request)
    decisions = [each.audit for each in map(r.decode, journal) if isinstance(each, r.Judged)]
    page, after = _page(request, max_payload, decisions[request.after :], len(decisions))
    return c.AuditList(decisions=page, next=after)


async def timeline(store: Store, request: c.GetTimeline, max_payload: int) -> c.Timeline:
    """A page of the session's turns."""
    _, journal = await _read(store, request)
    turns = turns_of(map(r.decode, journal))
    page, after = _page(request, max_payload, turns[request.after :], len(turns))
    return c.Timeline(turns=page, total=len(turns), next=after)


async def export(store: Store, request: c.ExportSession, max_payload: int) -> c.SessionExport:
    """A page of the journal, even if this release cannot interpret its records."""
    head = await session_head(store, request.adapter_id, request.session_id)
    stored = await store.read(head.adapter_id, head.session_id, request.after, request.limit)
    if not stored and request.after < head.length:
        raise unknown("session", head.session_id)
    try:
        records = [msgspec.json.decode(each, type=Json) for each in stored]
    except msgspec.DecodeError as error:
        raise StorageError(f"The session's journal is damaged: {error}.") from None
    page, after = _page(request, max_payload, records, head.length)
    return c.SessionExport(head=msgspec.to_builtins(head), records=page, next=after)


async def fetch_result(store: Store, request: c.FetchResult) -> c.Fetched:
    """Part of one of this session's big results."""
    state, journal = await _read(store, request)
    result_id = request.ref.partition("#")[0]
    if (position := state.big_results.get(result_id)) is None:
        raise BusError("unknown_result", f"This session has no stored result {result_id[:80]!r}.")
    if (text := verified_text(journal[position], result_id)) is None:
        raise StorageError(f"The stored result {result_id} is damaged: it does not match its hash.")
    # Searching megabytes would hold up every agent's stream.
    return c.Fetched(await asyncio.to_thread(fetch, request.ref, text))


async def read_journal(store: Store, head: Head) -> tuple[State, list[bytes]]:
    """A session's state and records. There are none if it was removed after `head` was read."""
    journal = await store.read(head.adapter_id, head.session_id)
    if 0 < len(journal) < head.length:
        raise StorageError(f"The journal has {len(journal)} of its {head.length} records.")
    return fold(journal), journal


async def _read(store: Store, request: SessionRequest[Any]) -> tuple[State, list[bytes]]:
    """The state and the records. A journal that this release cannot interpret is refused."""
    journal = await store.read(request.adapter_id, request.session_id)
    state = fold(journal)
    if not journal or JournalFacts().read(journal).deleted:
        raise unknown("session", request.session_id)
    return state, journal


def _page(
    request: SessionPageRequest[Any], max_payload: int, rest: Sequence[T], total: int
) -> tuple[list[T], int | None]:
    """As many of the remaining items as are wanted and fit, and the next page's `after`."""
    count = count_fitting(rest[: request.limit], max_payload - RESERVED_BYTES)
    end = request.after + count
    return list(rest[:count]), end if end < total else None
