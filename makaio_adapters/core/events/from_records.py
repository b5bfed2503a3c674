"""Turns records into events, which wait until their records are stored."""

from collections.abc import Callable
from typing import Any

import msgspec

import makaio_contracts as c
from makaio_contracts import semantic as s

from ..state import records as r
from ..state.fold import Outcome
from ..state.turn import Turn
from ..waiting import Notifier
from .publisher import About, EventPublisher

# What a store's failure leaves untold: a record must be stored before these are true.
_PROMISES = (r.Judged, r.Dispatched)


class RecordEvents:
    """Tells each stored record's events once, in the journal's order."""

    __slots__ = ("_events", "_settled", "_staged", "_window")

    def __init__(
        self, events: EventPublisher, window: Callable[[str], int | None], settled: Notifier
    ) -> None:
        self._events = events
        self._settled = settled
        self._window = window
        self._staged: list[tuple[r.Record, Turn | None] | None] = []

    def narrate(self, record: r.Record, turn: Turn | None) -> None:
        """Hold a record, and the turn that it belongs to, until it is stored."""
        self._staged.append((record, turn))

    def release(self, count: int) -> None:
        """The oldest `count` records are stored."""
        ready, self._staged[:count] = self._staged[:count], []
        for each in ready:
            if each:
                self._publish(*each)

    def publish_unstored(self) -> None:
        """The store is down, and every call and message must still be seen to end."""
        ready, self._staged = self._staged, [None] * len(self._staged)
        for each in ready:
            if each and not isinstance(each[0], _PROMISES):
                self._publish(*each)

    def _publish(self, record: r.Record, turn: Turn | None) -> None:
        events = self._events
        about = (turn.message.message_id, turn.id) if turn else (None, None)
        match record:
            case r.Responded():
                self._responded(record, about)
            case r.Judged():
                events.publish(c.Decided, about, decision=record.audit)
            case r.Dispatched():
                call = {"tool_name": record.tool_name, "tool_call_id": record.call_id}
                events.publish_local(s.CallStarted, **call)
                events.publish(c.ToolStarted, about, **call)
            case r.Finished():
                call = {"tool_name": record.tool_name, "tool_call_id": record.call_id}
                result = {"result": record.output, "success": not record.is_error}
                events.publish_local(s.CallCompleted, **call, **result)
                events.publish(c.ToolCompleted, about, **call, **result)
            case r.Accepted():
                own = (record.message_id, None)
                events.publish(
                    c.UserMessageSent, own, content=record.message, delivery_mode=record.mode
                )
            case r.Began() if turn:
                self._began(record, turn, about)
            case r.Ended() if turn:
                self._ended(turn.message.message_id, about)
            case r.Dropped() | r.Steered():
                self._complete(record.message_id)
            case r.HandedOff():
                events.publish(c.Handoff, about, from_=record.previous, to=record.to)
            case r.Opened():
                self._adapter_event(c.AdapterSessionCreated, model=events.state.model)
            case r.Released() if events.state.closed_at:
                events.publish(c.SessionClosed, about)
                self._adapter_event(c.AdapterSessionClosed)

    def _began(self, record: r.Began, turn: Turn, about: About) -> None:
        events = self._events
        for merged in record.merged:
            self._complete(merged)
        events.publish(c.UserMessageAcknowledged, about, merged_from=record.merged)
        events.publish(c.TurnStarted, about, content=turn.message.message)
        model = events.state.model
        events.publish_local(s.RunStarted, model=model)
        events.publish(c.Started, about, model=model)

    def _responded(self, record: r.Responded, about: About) -> None:
        events, response = self._events, record.response
        if reasoning := response.entry.reasoning:
            events.publish_local(s.ReasoningComplete, content=reasoning)
            events.publish(c.Reasoning, about, content=reasoning)
        text = response.entry.text
        events.publish_local(s.MessageComplete, content=text, finish_reason=response.finish_reason)
        if text:
            events.publish(c.AgentMessage, about, content=text)
        if response.usage:
            self._used(response.model, response.usage, about)
        if calls := response.calls:
            events.publish_local(s.ToolCalls, tool_calls=calls)
        for call in calls:
            name = record.names.get(call.tool_call_id, call.name)
            events.publish(
                c.ToolUse, about, tool_name=name, tool_call_id=call.tool_call_id, args=call.args
            )

    def _used(self, model: str, usage: c.TokenUsage, about: About) -> None:
        events = self._events
        events.publish_local(s.ResponseUsage, model=model, usage=usage)
        counts = msgspec.structs.asdict(usage)
        events.publish(c.Usage, about, provider=events.stage.provider, model=model, **counts)
        self._adapter_event(c.AdapterSessionUsage, usage=events.state.usage)
        if size := self._window(model) or self._window(events.state.model):
            used = usage.input_tokens + usage.output_tokens
            percentage = 100 * used / size
            level = "critical" if percentage >= 80 else "warn" if percentage >= 60 else "ok"
            fill = {"current_tokens": used, "max_tokens": size, "percentage": percentage}
            events.publish(c.ContextWindowUpdated, about, level=level, **fill)

    def _ended(self, message_id: str, about: About) -> None:
        events = self._events
        outcome = events.state.outcomes[message_id]
        ending = outcome.ending
        if ending.outcome == "error":
            events.publish_local(s.RunError, error=ending.error, error_category=ending.category)
        told = {"outcome": ending.outcome, "message": outcome.text}
        events.publish_local(s.RunComplete, **told)
        events.publish(c.TurnCompleted, about, error=ending.error, **told)
        self._complete(message_id)

    def _complete(self, message_id: str) -> None:
        events = self._events
        if outcome := events.state.outcomes.get(message_id):
            about = (message_id, outcome.turn_id)
            events.publish(c.UserMessageCompleted, about, **_fate(outcome.ending))
            events.publish(c.Complete, about, **completion(outcome))
            self._settled.notify()

    def _adapter_event(self, event: type[c.AdapterEvent], **fields: Any) -> None:
        outlet = self._events.stage.bus.outlet(event)
        if outlet.heard:
            outlet.send(event(**self._events.ids(), **fields))


def _fate(ending: r.Ending) -> dict[str, Any]:
    link = "merged_into" if ending.outcome == "merged" else "superseded_by"
    return {"outcome": ending.outcome, link: ending.other}


def completion(outcome: Outcome) -> dict[str, Any]:
    """The own fields of `agent.complete`."""
    return _fate(outcome.ending) | {
        "message": outcome.text,
        "error": outcome.ending.error,
        "error_category": outcome.ending.category,
        "output": outcome.ending.output,
        "finish_reason": outcome.finish_reason,
        "usage": outcome.usage,
        "tool_calls": list(outcome.calls),
    }
