"""An adapter's sessions, as an application or an operator sees them."""

import builtins

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus import Bus
from makaio_contracts.base import Json

from .pages import pages
from .retry import request_with_retry
from .whole import request_whole, with_arguments


class Sessions:
    """Lists, reads and deletes sessions. An id that names none is refused as `unknown_session`."""

    def __init__(self, bus: Bus, adapter_id: str) -> None:
        self.bus = bus
        self.adapter_id = adapter_id

    async def list(
        self,
        *,
        principal: Json | str | None = None,
        prefix: str | None = None,
        status: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> c.SessionList:
        """A page of sessions, the latest changed first. Its `next` is the next page's `after`."""
        filters = {"principal": principal, "prefix": prefix or "", "status": status}
        page = {"adapterId": self.adapter_id, "after": after, "limit": limit}
        return await request_whole(self.bus, c.ListSessions, filters | page)

    async def history(
        self, session_id: str, *, offset: int | None = None, limit: int = 1000
    ) -> c.History:
        """The latest messages, or those from `offset`, with the session's context and usage."""
        fields = self._ids(session_id) | {"offset": offset, "limit": limit}
        history = await request_whole(self.bus, c.GetSessionHistory, fields)
        return replace(history, approvals=await with_arguments(self.bus, history.approvals))

    async def audit(self, session_id: str) -> builtins.list[c.Audit]:
        """Every decision about a tool call, oldest first."""
        found = pages(
            lambda after: request_whole(self.bus, c.GetAudit, self._page(session_id, after))
        )
        return [each async for page in found for each in page.decisions]

    async def timeline(
        self, session_id: str, *, after: int | None = None, limit: int = 1000
    ) -> c.Timeline:
        """A page of turns, oldest first, each with its requests, retries, calls and waits."""
        return await request_whole(self.bus, c.GetTimeline, self._page(session_id, after, limit))

    async def export(
        self, session_id: str, *, after: int | None = None, limit: int = 1000
    ) -> c.SessionExport:
        """A page of the journal's records."""
        return await request_whole(self.bus, c.ExportSession, self._page(session_id, after, limit))

    async def fetch(self, session_id: str, ref: str) -> str:
        """Part of a big result, as `fetch_result` gives it to the model."""
        fields = self._ids(session_id) | {"ref": ref}
        return (await request_with_retry(self.bus, c.FetchResult, fields)).text

    async def delete(self, session_id: str) -> None:
        """Stop the session, and remove it with its audit and its sub-agents' sessions."""
        # A repeat could delete a new session that has been given the same id.
        await request_with_retry(self.bus, c.DeleteSession, self._ids(session_id), repeatable=False)

    def _ids(self, session_id: str) -> Json:
        return {"adapterId": self.adapter_id, "sessionId": session_id}

    def _page(self, session_id: str, after: int | None, limit: int = 1000) -> Json:
        return self._ids(session_id) | {"after": after or 0, "limit": limit}
