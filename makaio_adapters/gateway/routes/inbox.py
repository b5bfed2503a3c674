"""Keeps one caller's page of parked calls up to date, by reading only the threads that changed.

Listing can read every parked session: a lawyer with no calls is listed past thousands of refunds.
So an inbox lists once, and then holds every thread that its caller may see up to some session id.
An event names a thread, and only that thread is read again, if it could be among those held.

Events can be lost. So it starts again after a gap, and once a minute for a loss that nobody
noticed, as when a replica dies between storing a record and publishing its event.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import ExitStack, aclosing, suppress
from time import monotonic

import makaio_contracts as c
from makaio_adapters.bus import Bus

# A thread may have a new parked call after these events. After the others it can only have fewer.
_PARKING = (c.ToolWaiting, c.Decided, c.Paused)
_ENDING = (c.ToolStarted, c.ToolCompleted, c.Resumed, c.Complete, c.Rewound, c.SessionClosed)
_MIN_INTERVAL_SECONDS = 0.2
RELIST_SECONDS = 60.0


def page_of(threads: dict[str, list[c.Approval]], limit: int) -> c.ApprovalList:
    """The calls of the first `limit` threads."""
    ids = sorted(threads)
    calls = [call for session_id in ids[:limit] for call in threads[session_id]]
    return c.ApprovalList(calls, ids[limit - 1] if len(ids) > limit else None)


async def take(calls: AsyncGenerator[c.Approval, None], count: int) -> dict[str, list[c.Approval]]:
    """The first `count` threads of a listing, each with all its calls."""
    threads: dict[str, list[c.Approval]] = {}
    async with aclosing(calls):
        async for call in calls:
            if call.session_id not in threads and len(threads) == count:
                break
            threads.setdefault(call.session_id, []).append(call)
    return threads


class Inbox:
    """The first `limit` threads past the session id `after`, among those with these `prefixes`.

    `listing` gives the caller's calls past a session id, in order, and `read` those of one thread.
    """

    def __init__(
        self,
        listing: Callable[[str], AsyncGenerator[c.Approval, None]],
        read: Callable[[str], Awaitable[list[c.Approval]]],
        prefixes: tuple[str, ...],
        after: str,
        limit: int,
    ) -> None:
        self._listing, self._read = listing, read
        self._prefixes, self._after, self._limit = prefixes, after, limit
        # With a second page in reserve, most answers need no listing to fill their place.
        self._most = 2 * limit + 1
        self._threads: dict[str, list[c.Approval]] = {}
        # No thread past this id is held. `None` means that all of them are.
        self._through: str | None = after
        self._relist_at = 0.0
        # The threads that had events, and whether any of those may have parked a call.
        self._changed: dict[str, bool] = {}
        self._woken = asyncio.Event()

    async def pages(self, buses: set[Bus]) -> AsyncGenerator[c.ApprovalList, None]:
        """The page, at once and whenever it changes."""
        sent = None
        with ExitStack() as stack:
            for bus in buses:
                for subject in (*_PARKING, *_ENDING):
                    stack.enter_context(bus.on(subject, self._note, on_gap=self._note_gap))
                await bus.flush()
            while True:
                self._woken.clear()
                await self._update()
                if (page := page_of(self._threads, self._limit)) != sent:
                    yield (sent := page)
                await asyncio.sleep(_MIN_INTERVAL_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), self._relist_at - monotonic())

    def _note(self, event: c.AgentEvent) -> None:
        # Whether the thread is held is decided later, since it may be being read now.
        if (session_id := event.session_id).startswith(self._prefixes) and session_id > self._after:
            parking = isinstance(event, _PARKING)
            self._changed[session_id] = parking or self._changed.get(session_id, False)
            self._woken.set()

    def _note_gap(self, gap: object) -> None:
        self._relist_at = 0
        self._woken.set()

    async def _update(self) -> None:
        changed, self._changed = self._changed, {}
        if monotonic() >= self._relist_at:
            self._relist_at = monotonic() + RELIST_SECONDS
            self._threads, self._through = {}, self._after
        for session_id, parking in changed.items():
            in_range = self._through is None or session_id <= self._through
            if session_id in self._threads or (parking and in_range):
                self._hold(session_id, await self._read(session_id))
        if self._through is not None and len(self._threads) <= self._limit:
            wanted = self._most - len(self._threads)
            more = await take(self._listing(self._through), wanted)
            self._threads |= more
            self._through = max(more) if len(more) == wanted else None

    def _hold(self, session_id: str, calls: list[c.Approval]) -> None:
        self._threads.pop(session_id, None)
        if calls:
            self._threads[session_id] = calls
        if len(self._threads) > self._most:
            del self._threads[max(self._threads)]
            self._through = max(self._threads)
