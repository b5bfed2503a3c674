"""An agent's events as iterators that recover from lost events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import makaio_contracts as c
from makaio_adapters.bus import Bus, BusError, Gap
from makaio_adapters.bus.subscription import Stream
from makaio_adapters.bus.tasks import background

from .whole import whole_event, whole_wait, without_clipped_arguments

# A reply can overtake the events before it, so they are given this long to arrive.
OVERTAKING_SECONDS = 0.5


@asynccontextmanager
async def until_settled(
    bus: Bus, events: Stream[Any], settled: Callable[[], Awaitable[c.MessageResult]]
) -> AsyncIterator[AsyncIterator[c.AgentEvent | Gap]]:
    """A message's events, ending with `agent.complete` or `agent.paused`, even if that is lost."""

    async def ask_for_result() -> None:
        try:
            found = await settled()
        except BusError as error:
            events.deliver(error)
        else:
            await asyncio.sleep(OVERTAKING_SECONDS)
            events.deliver(found.result or found.paused)

    async def read() -> AsyncGenerator[c.AgentEvent | Gap, None]:
        async for event in events:
            if isinstance(event, BusError):
                raise event
            if isinstance(event, c.Complete | c.Paused):
                yield await whole_event(bus, event)
                return
            yield event

    async with background(ask_for_result), aclosing(read()) as feed:
        yield feed


async def after_snapshots(
    bus: Bus, events: Stream[Any], first: c.History, snapshot: Callable[[], Awaitable[c.History]]
) -> AsyncGenerator[c.History | c.AgentEvent, None]:
    """A snapshot, the events that it does not include, and a new snapshot after each gap.

    A takeover during a turn is a gap too: the response in progress is dropped, and the old owner's
    last events may never have been sent.
    """
    seen = first
    # The epoch of the turn that is running, if one is.
    running = seen.epoch if seen.status == "running" else None
    yield seen
    async for event in events:
        if isinstance(event, Gap) or (running is not None and event.epoch > running):
            seen = await snapshot()
            running = seen.epoch if seen.status == "running" else None
            yield seen
        if not isinstance(event, Gap) and (event.epoch, event.seq) > (seen.epoch, seen.seq):
            if isinstance(event, c.TurnStarted | c.Resumed):
                running = event.epoch
            elif isinstance(event, c.TurnCompleted | c.Paused):
                running = None
            if isinstance(event, c.Complete | c.Paused):
                try:
                    event = await whole_event(bus, event)
                except BusError:
                    # The session may be gone by now. The event still says that it was clipped.
                    event = without_clipped_arguments(event)
            elif isinstance(event, c.ToolWaiting):
                event = await whole_wait(bus, event)
            yield event
