"""`session.list`: an adapter's sessions, the latest changed first."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

import makaio_contracts as c
from makaio_adapters.bus.paging import RESERVED_BYTES, count_fitting
from makaio_adapters.stores import ConflictError, Head, Store
from makaio_adapters.stores.codec import UnreadableError
from makaio_adapters.stores.listing import (
    Place,
    Selection,
    is_indexed,
    latest,
    place_of,
    principal_key,
)

from ...errors import StorageError
from ...session.inputs import invalid
from ...state.fold import fold
from ...state.journal_facts import JournalFacts, session_title
from .heads import is_deleted

_READ_AT_ONCE = 32
_ALL = 2**31 - 1


async def list_sessions(
    store: Store, request: c.ListSessions, max_payload: int, *, read_only: bool = False
) -> c.SessionList:
    """A page of the sessions that the request selects."""
    selection = Selection(
        principal=None if request.principal is None else principal_key(request.principal),
        prefix=request.prefix,
        status=request.status,
        before=None if request.after is None else _read_cursor(request.after),
    )
    select = _recent_without_writing if read_only else recent
    heads: list[Head] = []
    while len(heads) <= request.limit:
        page = await select(store, request.adapter_id, selection, request.limit + 1)
        heads += [head for head in page if not is_deleted(head)]
        if len(page) <= request.limit:
            break
        selection = replace(selection, before=place_of(page[-1]))
    sessions = [_info(head) for head in heads[: request.limit]]
    count = count_fitting(sessions, max_payload - RESERVED_BYTES)
    after = "{}:{}".format(*place_of(heads[count - 1])) if count < len(heads) else None
    return c.SessionList(sessions=sessions[:count], next=after)


async def recent(store: Store, adapter_id: str, selection: Selection, limit: int) -> list[Head]:
    """The first `limit` selected heads, from any store."""
    if not is_indexed(store):
        heads = await store.heads(adapter_id)
        return latest(await with_titles(store, heads), selection, limit)
    while untitled := await store.untitled(adapter_id, _READ_AT_ONCE):
        await asyncio.gather(*(_store_title(store, head) for head in untitled))
    return await store.recent(adapter_id, selection, limit)


async def _recent_without_writing(
    store: Store, adapter_id: str, selection: Selection, limit: int
) -> list[Head]:
    """As `recent`, but a missing title is read from the journal each time, and is not stored."""
    if not is_indexed(store):
        return await recent(store, adapter_id, selection, limit)
    titled: list[Head] = []
    for head in sorted(await store.untitled(adapter_id, _ALL), key=place_of, reverse=True):
        # Only the principal is unknown until the journal is read.
        if len(titled) < limit and selection.accepts(
            place_of(head), selection.principal, head.status
        ):
            titled += filter(selection.accepts_head, [await _titled(store, head)])
    return latest([*titled, *await store.recent(adapter_id, selection, limit)], selection, limit)


async def with_titles(store: Store, heads: Sequence[Head]) -> list[Head]:
    """The heads, each with a title and a principal. One that lacks them gets its journal's."""
    return [head if head.title is not None else await _titled(store, head) for head in heads]


async def _titled(store: Store, head: Head) -> Head:
    try:
        journal = await store.read(head.adapter_id, head.session_id, 0, head.length)
        state = fold(journal)
    except (UnreadableError, StorageError):
        # It is still listed, so that it can be found and repaired.
        return msgspec.structs.replace(head, title="")
    return msgspec.structs.replace(
        head,
        title=session_title(state),
        principal=state.options.principal,
        journal_id=JournalFacts().read(journal).journal_id,
    )


async def _store_title(store: Store, head: Head) -> None:
    """Replace only the head, so the journal stays one that its own release can open."""
    with suppress(ConflictError):  # It has been given a new head, or been deleted.
        await store.append(await _titled(store, head), [])


def _read_cursor(cursor: str) -> Place:
    time, separator, session_id = cursor.partition(":")
    if not (separator and time.isdecimal() and len(time) < 18):
        raise invalid("`after` must be the `next` of an earlier page.")
    return int(time), session_id


def _info(head: Head) -> c.SessionInfo:
    return c.SessionInfo(
        session_id=head.session_id,
        agent_id=head.agent_id,
        principal=head.principal,
        title=head.title or "",
        status=head.status,
        role=head.role,
        model=head.model,
        updated_at=head.updated_at,
    )
