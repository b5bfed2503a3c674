"""What each turn of a journal did, and when. No I/O."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from makaio_contracts import TimelineSpan, TimelineTurn, TokenUsage

from . import records as r
from .conversation import title_of

# A span's turn, and its place among that turn's spans.
_SpanAt = tuple[int, int]


def turns_of(records: Iterable[r.Record]) -> list[TimelineTurn]:
    """The turns, oldest first. A background call stays with the turn that made it."""
    builder = _Builder()
    for record in records:
        if isinstance(record, r.CallRecord):
            builder.add_to_call(record)
        else:
            builder.add(record)
    return builder.turns


class _Builder:
    def __init__(self) -> None:
        self.turns: list[TimelineTurn] = []
        self._titles: dict[str, str] = {}
        # By call id: its turn, and its span that has not ended.
        self._turn_of: dict[str, int] = {}
        self._open: dict[str, _SpanAt] = {}
        self._denied: set[str] = set()
        self._in_turn = False
        # The usage of failed requests is written before the record that lists them.
        self._used: list[r.Used] = []

    def add(self, record: r.Record) -> None:
        match record:
            case r.Accepted():
                self._titles[record.message_id] = title_of(record.message)
            case r.Began():
                self._begin(record)
            case r.Responded(response):
                self._failed(record.failed)
                self._turn_of |= {call.tool_call_id: len(self.turns) - 1 for call in response.calls}
                self._span(
                    "request",
                    response.model,
                    response.started_at,
                    response.ended_at,
                    outcome=response.finish_reason,
                    usage=response.usage,
                )
                self._count(-1, response.usage)
            case r.Used() if self._in_turn:
                self._used.append(record)
                self._count(-1, record.usage)
            case r.Collected() if record.usage != TokenUsage():
                self._count(self._turn_of[record.call_id], record.usage)
            case r.Ended():
                self._failed(record.failed)
                self._in_turn = False
                self._end(-1, record.ending, ended_at=record.at)
            case r.Unsaved():
                ids = [turn.message_id for turn in self.turns]
                self._end(ids.index(record.message_id), record.ending)

    def add_to_call(self, record: r.CallRecord) -> None:
        call_id, at = record.call_id, record.at
        match record:
            case r.Judged(audit):
                if audit.action == "deny":
                    self._denied.add(call_id)
                if self._open_kind(call_id) == "wait":
                    self._close(call_id, at, audit.action)
            case r.Parked(approval):
                self._close(call_id, at, "waiting" if approval.kind == "subagent" else "unknown")
                self._start("wait", call_id, approval.tool_name, at, approval.kind)
            case r.ToolChanged() if record.never_ran:
                self._close(call_id, at, "failed")
            case r.Dispatched():
                self._close(
                    call_id, at, "unknown" if self._open_kind(call_id) == "call" else "allow"
                )
                self._start("call", call_id, record.tool_name, at)
            case r.Finished():
                self._finish(record)

    def _begin(self, record: r.Began) -> None:
        title = self._titles.pop(record.message_id, "")
        ids: dict[str, Any] = {"turn_id": record.turn_id, "message_id": record.message_id}
        self.turns.append(TimelineTurn(**ids, title=title, started_at=record.at, spans=[]))
        self._in_turn = True

    def _end(self, turn: int, ending: r.Ending, **fields: Any) -> None:
        fields |= {"error": ending.error, "error_category": ending.category}
        self.turns[turn] = replace(self.turns[turn], outcome=ending.outcome, **fields)

    def _failed(self, requests: list[r.FailedRequest]) -> None:
        used, self._used = self._used, []
        for each in requests:
            start, end, why = each.started_at, each.ended_at, each.category
            usage = next((u.usage for u in used if start <= (u.at or 0) <= end), None)
            used = [u for u in used if (u.at or 0) > end]
            self._span("request", each.model, start, end, outcome=why, usage=usage)
            if each.next_model:
                self._span("retry", each.next_model, end, end + each.delay_ms, outcome=why)

    def _finish(self, record: r.Finished) -> None:
        call_id, at = record.call_id, record.at
        outcome = "failed" if record.is_error else "succeeded"
        if self._open_kind(call_id) != "call":
            # It never ran, or someone else ran it, so it takes no time.
            self._close(call_id, at, "cancelled" if record.is_error else "result")
            self._start("call", call_id, record.tool_name, at)
        self._close(call_id, at, "denied" if call_id in self._denied else outcome, record.usage)
        self._count(self._turn_of[call_id], record.usage)
        self._titles[call_id] = record.tool_name  # For the turn that a background call starts.

    def _span(self, kind: str, name: str, start: int | None, end: int | None, **more: Any) -> None:
        span = TimelineSpan(kind=kind, name=name, started_at=start, ended_at=end, **more)
        self.turns[-1].spans.append(span)

    def _start(
        self, kind: str, call_id: str, name: str, at: int | None, reason: str | None = None
    ) -> None:
        spans = self.turns[turn := self._turn_of[call_id]].spans
        self._open[call_id] = turn, len(spans)
        spans.append(
            TimelineSpan(kind=kind, name=name, started_at=at, reason=reason, tool_call_id=call_id)
        )

    def _open_kind(self, call_id: str) -> str | None:
        found = self._open.get(call_id)
        return self.turns[found[0]].spans[found[1]].kind if found else None

    def _close(
        self, call_id: str, at: int | None, outcome: str, usage: TokenUsage | None = None
    ) -> None:
        if found := self._open.pop(call_id, None):
            spans, place = self.turns[found[0]].spans, found[1]
            spans[place] = replace(spans[place], ended_at=at, outcome=outcome, usage=usage)

    def _count(self, turn: int, usage: TokenUsage | None) -> None:
        if usage:
            self.turns[turn] = replace(self.turns[turn], usage=usage + self.turns[turn].usage)
