"""Follows a thread for one run: subscribe, act or take a snapshot, then the later events.

Every protocol decodes its request into an `Action`, and encodes the updates that `follow` yields.
"""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, Literal, get_args

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus import Gap
from makaio_adapters.bus.subscription import Stream
from makaio_adapters.client.feeds import OVERTAKING_SECONDS
from makaio_adapters.client.reply import answerable
from makaio_adapters.client.whole import whole_event

from . import updates as u
from .access.permissions import callers_calls, redacted
from .actions import Action, act
from .content import ContentTracker
from .history import blocking_approvals
from .replay import replay
from .thread import Thread

# After this long without an event, ask the journal whether the turn's end was missed.
_LOCAL_QUIET_SECONDS, _REMOTE_QUIET_SECONDS = 30, 5
_Timer = Literal["quiet", "pause"]
_ENDINGS = get_args(u.Ending)


@dataclass(frozen=True)
class _Settled:
    """The journal's word on the message. It is held back, as a reply can overtake events."""

    event: c.Complete | c.Paused


async def follow(
    thread: Thread, action: Action, *, snapshots: bool = False, answers: bool = True
) -> AsyncGenerator[u.Update, None]:
    """Carry out the action, and yield the run's updates. Closing this never stops the turn.

    A refusal is raised before `Began`; a later failure is the ending `Failed`. A run that rejoins
    starts with a `Snapshot`. With `snapshots`, one also follows a discarded response and lost
    events. Without, lost events fail the run, and `replay` gives that first snapshot as updates.
    Without `answers`, no pause ends the run as `Parked`.
    """
    async with thread.subscribe() as events:
        run = _Run(thread, events, snapshots, answers)
        try:
            ready = await run.begin(action)
            while True:
                # Each is taken out of the list, since a snapshot can be large, and a run long.
                ready.reverse()
                while ready:
                    yield (update := ready.pop())
                    if isinstance(update, _ENDINGS):
                        return
                ready = await run.next_updates()
        finally:
            run.cancel_timers()


class _Run:
    def __init__(self, thread: Thread, events: Stream[Any], snapshots: bool, answers: bool) -> None:
        self._thread = thread
        self._events = events
        self._snapshots = snapshots
        self._answers = answers
        self._content = ContentTracker()
        # The messages whose events are shown. The run ends with the last one's turn.
        self._message_ids: list[str] = []
        # The epoch and seq of the latest event that the client has.
        self._position = (0, 0)
        self._timers: dict[str, asyncio.TimerHandle] = {}
        # Whether the turn was last seen running, so that a new epoch means a takeover.
        self._running = False
        self._heard = False
        self._resumed = False
        self._waiting_for: list[c.Approval] = []

    async def begin(self, action: Action) -> list[u.Update]:
        """Act, and return the first updates."""
        acted = await act(self._thread, action)
        self._message_ids = acted.message_ids
        if acted.stale:
            first = await self._resync()
        else:
            first = []
            self._position = acted.before.epoch, acted.before.seq
            self._content.note_calls(acted.before)
            if acted.before.status == "paused":
                # An answer that leaves other calls parked may be followed by no event of a pause.
                await self._ask_journal()
        self._start_quiet_timer()
        return [u.Began(self._message_ids[-1] if self._message_ids else None), *first]

    async def next_updates(self) -> list[u.Update]:
        """Wait for an event, and return its updates."""
        try:
            return await self._handle(await anext(self._events))
        except StopAsyncIteration:
            return self._end(u.Failed("closed", "The gateway is stopping. Reconnect."))
        except Exception as error:
            refusal = self._thread.ctx.refusal(error)
            return self._end(u.Failed(refusal.code, refusal.message))

    def cancel_timers(self) -> None:
        """Call this when the run is over."""
        for timer in self._timers.values():
            timer.cancel()

    async def _handle(self, item: c.AgentEvent | Gap | _Settled | _Timer) -> list[u.Update]:
        match item:
            case c.AgentEvent():
                return await self._on_event(item) if (item.epoch, item.seq) > self._position else []
            case "quiet":
                heard, self._heard = self._heard, False
                self._start_quiet_timer()
                if not heard:
                    await self._ask_journal()
            case "pause" if self._waiting_for:
                return self._end(u.Waiting(self._message_ids[-1], self._waiting_for))
            case _Settled(c.Paused() as pause) if not self._resumed:
                return self._on_pause(pause.approvals)
            case Gap() | _Settled(c.Complete()):
                return await self._on_lost_events()
        return []

    async def _on_event(self, event: c.AgentEvent) -> list[u.Update]:
        moved = event.epoch != self._position[0]
        self._position, self._heard = (event.epoch, event.seq), True
        taken_over, self._running = moved and self._running, True
        updates: list[u.Update] = []
        # A replica that takes the session over asks the model again.
        if self._content.writing and (moved or (isinstance(event, c.Retry) and event.discard)):
            updates += self._content.close(discarded=True)
            if self._snapshots:
                return updates + await self._resync()
        if taken_over and self._snapshots:
            # The old owner may have stored more than it announced.
            return await self._resync()
        ours = event.message_id in self._message_ids
        if isinstance(event, c.Paused) and (ours or event.turn_id):
            # Another message's pause holds up ours too.
            pause = await whole_event(self._thread.agent.bus, event)
            return updates + self._on_pause(pause.approvals)
        if isinstance(event, c.Resumed):
            self._on_resume()
        elif isinstance(event, c.Complete) and event.message_id == self._message_ids[-1]:
            return updates + self._on_complete(event)
        elif ours and event.clipped and isinstance(event, c.ToolUse | c.ToolCompleted):
            # The bus shortened it, and only the history has it whole.
            if self._snapshots:
                return updates + await self._resync()
            updates += self._content.on_event(_unclipped(event, await self._thread.snapshot()))
        elif ours:
            updates += self._content.on_event(event)
        return updates

    async def _on_lost_events(self) -> list[u.Update]:
        if self._snapshots:
            return await self._resync()
        return self._end(u.Failed("gap", "Part of the answer was lost. Load the thread again."))

    async def _resync(self) -> list[u.Update]:
        """A snapshot, and then what it says of the turn: its partial text, pause or outcome."""
        history = await self._thread.whole_snapshot()
        self._position = history.epoch, history.seq
        if not self._message_ids:
            # Without snapshots, a run is one turn.
            self._message_ids = _latest_message(history)[0 if self._snapshots else -1 :]
        updates: list[u.Update] = [*self._content.close(), u.Snapshot(history)]
        self._content.note_calls(history)
        if not self._message_ids:
            return [*updates, u.Finished(None)]
        last = self._message_ids[-1]
        if history.status == "paused" and (self._snapshots or last in _unfinished(history)):
            return updates + self._on_pause(blocking_approvals(history))
        self._on_resume()
        if history.message_id in self._message_ids:
            updates += self._content.partial(history)
        # The outcome may be newer than the snapshot, and then its events are still to be shown.
        if last not in _unfinished(history) and (done := (await self._thread.result(last)).result):
            updates += self._on_complete(done)
        return updates

    async def _ask_journal(self) -> None:
        """Find an end or a pause whose event never came, as when its process was killed."""
        self._resumed = False
        found = await self._thread.result(self._message_ids[-1])
        if event := found.result or found.paused:
            self._start_timer("settled", OVERTAKING_SECONDS, _Settled(event))

    def _on_resume(self) -> None:
        self._running, self._resumed, self._waiting_for = True, True, []
        if timer := self._timers.pop("pause", None):
            timer.cancel()

    def _on_pause(self, approvals: list[c.Approval]) -> list[u.Update]:
        self._running = False
        caller, served = self._thread.ctx.caller, self._thread.agent.served
        own = callers_calls(caller, served, approvals)
        if self._answers and (calls := own.approvals + own.client_calls):
            return [*self._content.announce(calls), *self._end(own)]
        self._waiting_for = answerable(approvals)
        if "pause" not in self._timers:
            self._start_timer("pause", self._thread.ctx.limits.pause_timeout)
            return [*self._content.close(), u.Paused(self._waiting_for)]
        return []

    def _on_complete(self, done: c.Complete) -> list[u.Update]:
        done = redacted(self._thread.ctx.caller, done)
        if done.outcome in ("error", "rejected"):
            code = done.error_category or done.outcome
            return self._end(u.Failed(code, done.error or "The turn failed."))
        return self._end(u.Finished(done, interrupted=done.outcome != "completed"))

    def _end(self, ending: u.Ending) -> list[u.Update]:
        return [*self._content.close(), ending]

    def _start_quiet_timer(self) -> None:
        remote = self._thread.agent.bus.remote
        self._start_timer("quiet", _REMOTE_QUIET_SECONDS if remote else _LOCAL_QUIET_SECONDS)

    def _start_timer(self, name: str, seconds: float, item: _Settled | None = None) -> None:
        """Timers arrive among the events, so that waiting for a delta needs no timeout."""
        if running := self._timers.get(name):
            running.cancel()
        loop = asyncio.get_running_loop()
        self._timers[name] = loop.call_later(seconds, self._events.deliver, item or name)


def _unclipped(event: c.ToolUse | c.ToolCompleted, history: c.History) -> c.AgentEvent:
    for update in replay(history, event.message_id):
        match event, update:
            case c.ToolUse(), u.Call(call_id=event.tool_call_id, args=args):
                return replace(event, args=args)
            case c.ToolCompleted(), u.CallResult(call_id=event.tool_call_id, output=output):
                return replace(event, result=output)
    return event


def _unfinished(history: c.History) -> list[str]:
    ids = [history.message_id, *(message.id for message in history.waiting)]
    return [each for each in ids if each]


def _latest_message(history: c.History) -> list[str]:
    """What a run that rejoins follows: the turns under way, or else the last one."""
    sent = [m.id for m in history.messages if m.id and m.role == "user" and m.kind != "correction"]
    return _unfinished(history) or sent[-1:]
