"""Turns records into events, which wait until their records are stored."""

from collections.abc import Callable
from typing import Any

import msgspec

import makaio_contracts as c
from makaio_contracts import semantic as s

from ..state import records as r
from ..state.fold import Outcome
from ..state.turn import Turn
from ..waiting import Bell
from .publisher import About, Voice

# What a store's failure leaves untold: a record must be stored before these are true.
_PROMISES = (r.Judged, r.Dispatched)


class Narrator:
    """Tells each stored record's events once, in the journal's order."""

    __slots__ = ("_settled", "_staged", "_voice", "_window")

    def __init__(self, voice: Voice, window: Callable[[str], int | None], settled: Bell) -> None:
        self._voice = voice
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
                self._tell(*each)

    def give_up(self) -> None:
        """The store is down, and every call and message must still be seen to end."""
        ready, self._staged = self._staged, [None] * len(self._staged)
        for each in ready:
            if each and not isinstance(each[0], _PROMISES):
                self._tell(*each)

    def _tell(self, record: r.Record, turn: Turn | None) -> None:
        voice = self._voice
        about = (turn.message.message_id, turn.id) if turn else (None, None)
        match record:
            case r.Responded():
                self._responded(record, about)
            case r.Judged():
                voice.say(c.Decided, about, decision=record.audit)
            case r.Dispatched():
                call = {"tool_name": record.tool_name, "tool_call_id": record.call_id}
                voice.whisper(s.CallStarted, **call)
                voice.say(c.ToolStarted, about, **call)
            case r.Finished():
                call = {"tool_name": record.tool_name, "tool_call_id": record.call_id}
                result = {"result": record.output, "success": not record.is_error}
                voice.whisper(s.CallCompleted, **call, **result)
                voice.say(c.ToolCompleted, about, **call, **result)
            case r.Accepted():
                own = (record.message_id, None)
                voice.say(c.UserMessageSent, own, content=record.message, delivery_mode=record.mode)
            case r.Began() if turn:
                self._began(record, turn, about)
            case r.Ended() if turn:
                self._ended(turn.message.message_id, about)
            case r.Dropped() | r.Steered():
                self._complete(record.message_id)
            case r.HandedOff():
                voice.say(c.Handoff, about, from_=record.previous, to=record.to)
            case r.Opened():
                self._adapter_event(c.AdapterSessionCreated, model=voice.state.model)
            case r.Released() if voice.state.closed_at:
                voice.say(c.SessionClosed, about)
                self._adapter_event(c.AdapterSessionClosed)

    def _began(self, record: r.Began, turn: Turn, about: About) -> None:
        voice = self._voice
        for merged in record.merged:
            self._complete(merged)
        voice.say(c.UserMessageAcknowledged, about, merged_from=record.merged)
        voice.say(c.TurnStarted, about, content=turn.message.message)
        model = voice.state.model
        voice.whisper(s.RunStarted, model=model)
        voice.say(c.Started, about, model=model)

    def _responded(self, record: r.Responded, about: About) -> None:
        voice, response = self._voice, record.response
        if reasoning := response.entry.reasoning:
            voice.whisper(s.ReasoningComplete, content=reasoning)
            voice.say(c.Reasoning, about, content=reasoning)
        text = response.entry.text
        voice.whisper(s.MessageComplete, content=text, finish_reason=response.finish_reason)
        if text:
            voice.say(c.AgentMessage, about, content=text)
        if response.usage:
            self._used(response.model, response.usage, about)
        if calls := response.calls:
            voice.whisper(s.ToolCalls, tool_calls=calls)
        for call in calls:
            name = record.names.get(call.tool_call_id, call.name)
            voice.say(
                c.ToolUse, about, tool_name=name, tool_call_id=call.tool_call_id, args=call.args
            )

    def _used(self, model: str, usage: c.TokenUsage, about: About) -> None:
        voice = self._voice
        voice.whisper(s.ResponseUsage, model=model, usage=usage)
        counts = msgspec.structs.asdict(usage)
        voice.say(c.Usage, about, provider=voice.stage.provider, model=model, **counts)
        self._adapter_event(c.AdapterSessionUsage, usage=voice.state.usage)
        if size := self._window(model) or self._window(voice.state.model):
            used = usage.input_tokens + usage.output_tokens
            percentage = 100 * used / size
            level = "critical" if percentage >= 80 else "warn" if percentage >= 60 else "ok"
            fill = {"current_tokens": used, "max_tokens": size, "percentage": percentage}
            voice.say(c.ContextWindowUpdated, about, level=level, **fill)

    def _ended(self, message_id: str, about: About) -> None:
        voice = self._voice
        outcome = voice.state.outcomes[message_id]
        ending = outcome.ending
        if ending.outcome == "error":
            voice.whisper(s.RunError, error=ending.error, error_category=ending.category)
        told = {"outcome": ending.outcome, "message": outcome.text}
        voice.whisper(s.RunComplete, **told)
        voice.say(c.TurnCompleted, about, error=ending.error, **told)
        self._complete(message_id)

    def _complete(self, message_id: str) -> None:
        voice = self._voice
        if outcome := voice.state.outcomes.get(message_id):
            about = (message_id, outcome.turn_id)
            voice.say(c.UserMessageCompleted, about, **_fate(outcome.ending))
            voice.say(c.Complete, about, **completion(outcome))
            self._settled.ring()

    def _adapter_event(self, event: type[c.AdapterEvent], **fields: Any) -> None:
        outlet = self._voice.stage.bus.outlet(event)
        if outlet.heard:
            outlet.send(event(**self._voice.ids(), **fields))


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
