"""`session.list`: an adapter's sessions, the latest changed first."""

from dataclasses import replace

import makaio_contracts as c
from makaio_adapters.bus.paging import RESERVED_BYTES, count_fitting
from makaio_adapters.stores import Head, Selection, Store
from makaio_adapters.stores.listing import Place, place_of, principal_key

from ...session.inputs import invalid
from .heads import is_deleted
from .titles import recent, recent_read_only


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
    select = recent_read_only if read_only else recent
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
