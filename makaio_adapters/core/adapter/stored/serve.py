"""Answers `session.*` and `approval.list` from a store, with no adapter running."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import makaio_contracts as c
from makaio_adapters.bus import Bus
from makaio_adapters.stores import Store, StoreError

from ...errors import store_failure
from . import journals
from .approvals import list_approvals
from .deletion import delete_unloaded
from .session_list import list_sessions

# Large enough for any record, so that no reply has to be read in parts.
_MAX_PAYLOAD = 2**40
# A running adapter answers these from its store too.
PAGED_READS: dict[Any, Callable[..., Awaitable[Any]]] = {
    c.ListSessions: list_sessions,
    c.ListApprovals: list_approvals,
    c.GetAudit: journals.audit,
    c.GetTimeline: journals.timeline,
    c.ExportSession: journals.export,
}


@asynccontextmanager
async def serve_store(store: Store) -> AsyncIterator[Bus]:
    """A private bus on which `Sessions(bus, adapter_id)` reads this open store, for any adapter.

    No session is loaded or woken, and only `delete` writes. It refuses a loaded session.
    """
    if isinstance(store, str):
        raise TypeError("serve_store takes an open store, such as a SqliteStore, and not a URL.")
    reads = PAGED_READS | {c.GetSessionHistory: journals.history}
    reads[c.ListSessions] = partial(list_sessions, read_only=True)
    async with Bus(max_payload=_MAX_PAYLOAD) as bus:
        for subject, read in reads.items():
            bus.handle(subject, partial(_answer, read, store, max_payload=_MAX_PAYLOAD))
        bus.handle(c.FetchResult, partial(_answer, journals.fetch_result, store))
        bus.handle(c.DeleteSession, partial(_answer, delete_unloaded, store))
        yield bus


async def _answer(handler: Callable[..., Awaitable[Any]], *args: object, **more: int) -> Any:
    try:
        return await handler(*args, **more)
    except StoreError as error:
        raise store_failure(error) from error
