"""The `session.*` requests that are answered from a stored journal, without loading it."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus import Bus, BusError
from makaio_adapters.bus.codec import encode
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
from .audit import whole_audit
from .heads import KEPT_SUFFIX, session_head, unknown
from .subagents import SubAgentJournal, read_subagents, started_in

T = TypeVar("T")


async def history(store: Store, request: c.GetSessionHistory, max_payload: int) -> c.History:
    """A page of the session's messages, as stored."""
    state, _ = await _read(store, request)
    return history_page(state, stored_position(state), request, max_payload)


async def audit(bus: Bus, store: Store, request: c.GetAudit) -> c.AuditList:
    """A page of the session's decisions."""
    whole = await whole_audit(bus, store, request.adapter_id, request.session_id)
    rest, total = whole.decisions[request.after :], len(whole.decisions)
    page, after = _page(request, bus.max_payload, rest, total)
    return replace(whole, decisions=page, next=after)


async def timeline(bus: Bus, store: Store, request: c.GetTimeline) -> c.Timeline:
    """A page of the session's turns."""
    state, journal = await _read(store, request)
    turns = turns_of(map(r.decode, journal), state.model)
    wanted = turns[request.after :][: request.limit]
    calls = {span.tool_call_id for turn in wanted for span in turn.spans}
    started = [each for each in started_in(journal) if each.session_id in calls]
    found = await read_subagents(bus, store, started)
    spans = {each.subagent.session_id: _spans(each) for each in found.journals}
    wanted = [
        replace(turn, spans=list(_with_subagents(turn.spans, spans)), usage=_usage(turn, state))
        for turn in wanted
    ]
    page, after = _page(request, bus.max_payload, wanted, len(turns))
    return c.Timeline(turns=page, total=len(turns), missing=found.missing, next=after)


def _usage(turn: c.TimelineTurn, state: State) -> c.TokenUsage | None:
    """The turn's usage, with that of its sub-agents that are not counted yet."""
    usage = turn.usage
    for call in state.uncounted:
        if call.origin.turn_id == turn.turn_id and call.subagent_usage:
            usage = call.subagent_usage + usage
    return usage


def _spans(journal: SubAgentJournal) -> list[c.TimelineSpan]:
    records: list[r.Record] = []
    state = fold(journal.records, lambda record, _: records.append(record))
    spans = [span for turn in turns_of(records, state.model) for span in turn.spans]
    return [replace(span, subagent=journal.subagent) for span in spans]


def _with_subagents(
    spans: list[c.TimelineSpan], unplaced: dict[str, list[c.TimelineSpan]]
) -> Iterator[c.TimelineSpan]:
    """These spans, with each sub-agent's after the span that started it."""
    for span in spans:
        yield span
        if span.kind == "call" and span.tool_call_id:
            yield from _with_subagents(unplaced.pop(span.tool_call_id, []), unplaced)


async def export(bus: Bus, store: Store, request: c.ExportSession) -> c.SessionExport:
    """A page of the journal, even if this release cannot interpret its records."""
    head = await session_head(store, request.adapter_id, request.session_id)
    key = head.adapter_id, head.session_id
    stored = await store.read(*key, request.after, request.limit)
    if not stored and request.after < head.length:
        raise unknown("session", head.session_id)
    # A call that is sent again starts no second sub-agent, even on a later page.
    earlier = await store.read(*key, 0, request.after) if started_in(stored) else []
    seen = set(started_in(earlier))
    page = c.SessionExport(head=msgspec.to_builtins(head), records=[], subagents=[], missing=[])
    room = bus.max_payload - RESERVED_BYTES
    for data in stored:
        started = set(started_in([data])) - seen
        seen |= started
        found = await read_subagents(bus, store, started)
        theirs = [
            c.SubAgentExport(
                subagent=each.subagent, head=each.head, records=[*map(_as_json, each.records)]
            )
            for each in found.journals
        ]
        room -= len(data) + len(encode([theirs, found.missing]))
        if room < 0 and page.records:
            break
        page.records.append(_as_json(data))
        page.subagents.extend(theirs)
        page.missing.extend(found.missing)
    end = request.after + len(page.records)
    return replace(page, next=end if end < head.length else None)


def _as_json(record: bytes) -> Json:
    try:
        return msgspec.json.decode(record, type=Json)
    except msgspec.DecodeError as error:
        raise StorageError(f"The session's journal is damaged: {error}.") from None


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
    is_session = not request.session_id.endswith(KEPT_SUFFIX)
    journal = await store.read(request.adapter_id, request.session_id) if is_session else []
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
