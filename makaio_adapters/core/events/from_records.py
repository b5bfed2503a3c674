"""Turns each stored record into its events, such as `agent.complete` for a turn's end."""

from collections.abc import Iterable
from typing import Any

import msgspec

import makaio_contracts as c
from makaio_contracts import semantic as s

from ..connector.client import ModelClient
from ..state import records as r
from ..state.fold import Outcome, State
from ..state.turn import Turn
from ..waiting import Notifier
from .publisher import About, EventPublisher

# Never publish these unless they were stored.
_ONLY_IF_STORED = (r.Judged, r.Dispatched)


class RecordEvents:
    """Publishes one agent's records. The journal passes each one once, in order."""

    __slots__ = ("_events", "_held", "_models", "_settled", "_state")

    def __init__(
        self, events: EventPublisher, state: State, models: ModelClient, settled: Notifier
    ) -> None:
        self._events = events
        self._state = state
        self._models = models
        self._settled = settled
        # The ids of the messages whose outcomes wait for the end of an outage.
        self._held: list[str] = []

    def publish_unstored(self, records: Iterable[tuple[r.Record, Turn | None]]) -> None:
        """The store is down, but subscribers must still see each call and turn end.

        A waiting message's outcome is held back, since the next owner might give it another.
        """
        for record, turn in records:
            if isinstance(record, r.Dropped | r.Steered):
                self._held.append(record.message_id)
            elif isinstance(record, r.Began) and turn:
                self._held += record.merged
                self._began(record, turn, turn.about)
            elif not isinstance(record, _ONLY_IF_STORED):
                self._publish(record, turn)

    def publish_held(self) -> None:
        """Publish what was held back, now that its records are stored."""
        while self._held:
            self._complete(self._held.pop(0))

    def publish(self, record: r.Record, turn: Turn | None) -> None:
        """Publish the events of a stored record, which belongs to `turn`."""
        if self._held:
            self.publish_held()
        self._publish(record, turn)

    def _publish(self, record: r.Record, turn: Turn | None) -> None:
        events = self._events
        about = turn.about if turn else (None, None)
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
                for merged in record.merged:
                    self._complete(merged)
                self._began(record, turn, about)
            case r.Ended() if turn:
                self._ended(turn.message.message_id, about)
            case r.Used():
                self._usage(record.model, record.usage, about)
            case r.Configured():
                self._configured(record)
            case r.Dropped() | r.Steered():
                self._complete(record.message_id)
            case r.Withheld():
                events.publish(c.Withheld, about, what=record.what, reason=record.reason)
            case r.HandedOff():
                events.publish(c.Handoff, about, from_=record.previous, to=record.to)
            case r.Opened():
                events.publish_for_adapter(c.AdapterSessionCreated, model=self._state.model)
            case r.Released() if self._state.closed_at:
                events.publish(c.SessionClosed, about)
                events.publish_for_adapter(c.AdapterSessionClosed)

    def _configured(self, record: r.Configured) -> None:
        if record.changed:
            self._events.publish(c.OptionsChanged, (None, None), changed=record.changed)
        if record.previous_model is not None:
            self._events.publish(
                c.ModelChanged,
                (None, None),
                previous_model=record.previous_model,
                new_model=self._state.model_with(record.options),
                reasoning_effort=record.options.reasoning_effort,
            )

    def _began(self, record: r.Began, turn: Turn, about: About) -> None:
        events = self._events
        events.publish(c.UserMessageAcknowledged, about, merged_from=record.merged or turn.earlier)
        events.publish(c.TurnStarted, about, content=turn.message.message)
        model = self._state.model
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
            self._usage(response.model, response.usage, about)
        if calls := response.calls:
            events.publish_local(s.ToolCalls, tool_calls=calls)
        for call in calls:
            name = record.names.get(call.tool_call_id, call.name)
            events.publish(
                c.ToolUse, about, tool_name=name, tool_call_id=call.tool_call_id, args=call.args
            )

    def _usage(self, model: str, usage: c.TokenUsage, about: About) -> None:
        events = self._events
        events.publish_local(s.ResponseUsage, model=model, usage=usage)
        counts = msgspec.structs.asdict(usage)
        events.publish(c.Usage, about, provider=self._models.provider, model=model, **counts)
        events.publish_for_adapter(c.AdapterSessionUsage, usage=self._state.usage)
        if size := self._models.window(model) or self._models.window(self._state.model):
            used = usage.input_tokens + usage.output_tokens
            percentage = 100 * used / size
            level = "critical" if percentage >= 80 else "warn" if percentage >= 60 else "ok"
            fill = {"current_tokens": used, "max_tokens": size, "percentage": percentage}
            events.publish(c.ContextWindowUpdated, about, level=level, **fill)

    def _ended(self, message_id: str, about: About) -> None:
        events = self._events
        outcome = self._state.outcomes[message_id]
        ending = outcome.ending
        if ending.outcome == "error":
            events.publish_local(s.RunError, error=ending.error, error_category=ending.category)
        result = {"outcome": ending.outcome, "message": outcome.text}
        events.publish_local(s.RunComplete, **result)
        events.publish(c.TurnCompleted, about, error=ending.error, **result)
        self._complete(message_id)

    def _complete(self, message_id: str) -> None:
        events = self._events
        if outcome := self._state.outcomes.get(message_id):
            about = (message_id, outcome.turn_id)
            events.publish(c.UserMessageCompleted, about, **_outcome_fields(outcome.ending))
            events.publish(c.Complete, about, **completion(outcome))
            self._settled.notify()


def _outcome_fields(ending: r.Ending) -> dict[str, Any]:
    link = "merged_into" if ending.outcome == "merged" else "superseded_by"
    return {"outcome": ending.outcome, link: ending.other}


def completion(outcome: Outcome) -> dict[str, Any]:
    """The fields of `agent.complete`, apart from the common ones."""
    return _outcome_fields(outcome.ending) | {
        "message": outcome.text,
        "error": outcome.ending.error,
        "error_category": outcome.ending.category,
        "output": outcome.ending.output,
        "finish_reason": outcome.finish_reason,
        "usage": outcome.usage,
        "tool_calls": list(outcome.calls),
        "citations": list(outcome.citations),
    }
