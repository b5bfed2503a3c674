"""A session's state, built by applying its records, both live and in recovery. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import msgspec

from makaio_contracts import (
    AgentDefinition,
    AgentOptions,
    Approval,
    Limits,
    TextBlock,
    TokenUsage,
    ToolCallSummary,
)
from makaio_contracts.base import Json

from ..errors import StorageError
from ..history import Entry, Part
from . import records as r
from .queue import MessageQueue
from .turn import DEFAULT_LIMITS, Turn

S = TypeVar("S", bound=msgspec.Struct)

RESULT_ID_LENGTH = 12


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a message ended."""

    ending: r.Ending
    turn_id: str | None = None
    text: str | None = None
    finish_reason: str | None = None
    usage: TokenUsage | None = None
    calls: Sequence[ToolCallSummary] = ()


@dataclass(slots=True)
class State:
    """The result of applying the records so far."""

    length: int = 0
    epoch: int = 0
    agent_id: str = ""
    owner: str | None = None
    closed_at: int | None = None
    options: AgentOptions = field(default_factory=AgentOptions)
    active_agent: str | None = None
    history: list[Entry] = field(default_factory=list)
    # Replaced, never changed in place, so `settled_context` can share it.
    context: Json = field(default_factory=dict)
    settled_context: Json = field(default_factory=dict)
    usage: TokenUsage = field(default_factory=TokenUsage)
    queue: MessageQueue = field(default_factory=MessageQueue)
    turn: Turn | None = None
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    # Why an approval can no longer be answered, by its id.
    used_approvals: dict[str, str] = field(default_factory=dict)
    # Where in the journal each big result is, by the start of its hash.
    big_results: dict[str, int] = field(default_factory=dict)
    # For each model that refused the whole history: how many tokens of it fitted.
    history_limits: dict[str, int] = field(default_factory=dict)

    @property
    def status(self) -> str:
        """`idle`, `running`, `paused` or `closed`."""
        if self.turn:
            return "paused" if self.turn.paused else "running"
        return "running" if self.queue else "closed" if self.closed_at else "idle"

    @property
    def approvals(self) -> list[Approval]:
        """The parked calls."""
        return self.turn.approvals if self.turn else []

    @property
    def definition(self) -> AgentDefinition | None:
        """The named agent that holds the conversation, if there are any."""
        if not (agents := self.options.agents):
            return None
        return next((agent for agent in agents if agent.name == self.active_agent), agents[0])

    @property
    def model(self) -> str:
        """The model that the next request asks for."""
        definition = self.definition
        return (definition and definition.model) or self.options.model or ""

    @property
    def limits(self) -> Limits:
        """The running turn's limits."""
        limits = overlay(DEFAULT_LIMITS, self.options.limits)
        return overlay(limits, self.turn.message.limits) if self.turn else limits

    def knows(self, message_id: str) -> bool:
        """Whether this message was ever acknowledged."""
        if outcome := self.outcomes.get(message_id):
            return outcome.turn_id is not None or outcome.ending.category != "storage"
        running = self.turn is not None and self.turn.message.message_id == message_id
        return running or message_id in self.queue

    def apply(self, record: r.Record) -> None:
        """Apply one record."""
        if not (self._apply_to_session(record) or self._apply_to_turn(record)):
            raise ValueError(f"a {type(record).__name__} record cannot come here")
        self.length += 1

    def _apply_to_session(self, record: r.Record) -> bool:
        match record:
            case r.Accepted():
                self.outcomes.pop(record.message_id, None)
                self.queue[record.message_id] = record
            case r.Began():
                self._begin(record)
            case r.Opened():
                self.epoch, self.agent_id, self.owner = 1, record.agent_id, record.owner
                self.options, self.active_agent = record.options, record.active_agent
                self.history = list(record.history)
                self.context = self.settled_context = record.context
            case r.Loaded():
                self.epoch, self.owner = self.epoch + 1, record.owner
            case r.Released():
                self.owner = None
            case r.Closed():
                self.closed_at = record.at
            case r.Reopened():
                self.closed_at, self.agent_id = None, record.agent_id
            case r.Configured():
                self.options = record.options
                self.context = self.context | record.context
                self.settled_context = self.settled_context | record.context
            case r.Dropped():
                del self.queue[record.message_id]
                self.outcomes[record.message_id] = Outcome(record.ending)
            case r.Stored():
                self.big_results[record.sha256[:RESULT_ID_LENGTH]] = self.length
            case r.Trimmed():
                self.history_limits[record.model] = record.tokens
            case r.HandedOff():
                self.active_agent = record.to
            case r.Unsaved():
                was = self.outcomes[record.message_id]
                self.outcomes[record.message_id] = replace(was, ending=record.ending)
            case _:
                return False
        return True

    def _apply_to_turn(self, record: r.Record) -> bool:
        if (turn := self.turn) is None:
            return False
        match record:
            case r.Responded():
                turn.respond(record.response, record.names)
                self._add_usage(turn, record.response.usage)
                if record.response.entry.parts:
                    self.history.append(record.response.entry)
            case r.Heard():
                heard = turn.inputs.pop(0)
                self.history += heard.history
                turn.turn_context |= heard.turn_context or {}
                if heard is turn.message:
                    turn.message_at = len(self.history)
                self.history.append(Entry.of(record.rewritten or heard.message))
            case r.Ended():
                self._end(turn, record)
            case r.Steered():
                turn.inputs.append(self._merge(record.message_id, turn.message.message_id))
            case r.Corrected():
                turn.corrections += 1
                self.history.append(Entry.user(record.text))
            case r.Stopping():
                turn.ending = turn.ending or record.ending
            case _:
                return self._apply_to_call(turn, record)
        return True

    def _apply_to_call(self, turn: Turn, record: r.Record) -> bool:
        match record:
            case r.Judged(audit):
                if audit.approval_id:
                    why = "expired" if audit.basis == "expired" else "resolved"
                    self.used_approvals[audit.approval_id] = why
            case r.Allowed():
                call = turn.calls[record.call_id]
                call.stage, call.approval = "allowed", None
                call.args, call.hash = record.args, record.hash
            case r.Dispatched():
                call = turn.calls[record.call_id]
                call.stage, call.dispatched = "dispatched", record
            case r.Finished():
                self._finish(turn, record)
            case r.Parked(approval):
                call = turn.calls[approval.tool_call_id]
                call.stage, call.approval, call.parkings = "parked", approval, call.parkings + 1
                # Check it once straight away, in case the signal came before the call was parked.
                call.signals, call.signals_seen = int(approval.signal is not None), 0
            case r.Nudged():
                turn.calls[record.call_id].signals += 1
            case r.Rechecked(approval):
                call = turn.calls[approval.tool_call_id]
                call.approval, call.signals_seen = approval, record.seen
            case _:
                return False
        return True

    def _begin(self, record: r.Began) -> None:
        inputs = [self._merge(each, record.message_id) for each in record.merged]
        message = self.queue.pop(record.message_id)
        self.turn = Turn(record.turn_id, message, [*inputs, message], len(self.history))

    def _merge(self, message_id: str, into: str) -> r.Accepted:
        self.outcomes[message_id] = Outcome(r.Ending("merged", other=into))
        return self.queue.pop(message_id)

    def _add_usage(self, turn: Turn, usage: TokenUsage | None) -> None:
        if usage:
            turn.usage = usage + turn.usage
            self.usage += usage

    def _finish(self, turn: Turn, record: r.Finished) -> None:
        call = turn.calls[record.call_id]
        if call.approval:
            self.used_approvals.setdefault(call.approval.approval_id, "cancelled")
        if record.is_error and call.dispatched and call.dispatched.delegates_to:
            turn.orphans[call.id] = call.dispatched.delegates_to
        call.stage, call.approval, call.result = "done", None, record
        self._add_usage(turn, record.usage)
        if change := record.context:
            kept = {key: value for key, value in self.context.items() if key not in change.removed}
            self.context = kept | change.set
        if results := turn.results():
            self.history.append(results)

    def _end(self, turn: Turn, record: r.Ended) -> None:
        last = turn.response
        if record.forget:
            del self.history[turn.start :]
        elif record.partial and record.ending.outcome != "error":
            self.history.append(Entry("assistant", [Part(TextBlock(record.partial))]))
        text = record.partial or (last.entry.text if last else None)
        finish_reason = last.finish_reason if last else None
        self.outcomes[turn.message.message_id] = Outcome(
            record.ending, turn.id, text, finish_reason, turn.usage, turn.summaries
        )
        self.turn, self.settled_context = None, self.context


class _Versioned(msgspec.Struct):
    version: int


def fold(journal: Iterable[bytes]) -> State:
    """The state after these records. A record that cannot be read raises `StorageError`."""
    state = State()
    try:
        for data in journal:
            if not state.length:
                version = msgspec.json.decode(data, type=_Versioned).version
                if version > r.VERSION:
                    raise ValueError(f"its format is version {version}, and ours is {r.VERSION}")
            state.apply(r.decode(data))
    except (ValueError, LookupError, RecursionError, msgspec.DecodeError) as error:
        raise StorageError(
            f"Record {state.length} of the session's journal cannot be read: {error}. It is "
            "damaged, or was written by a newer makaio-adapters; if so, upgrade."
        ) from None
    return state


def overlay(base: S, top: msgspec.Struct | None) -> S:
    """A copy of `base`, with the value from `top` for each field that is not `None` there."""
    if top is None:
        return base
    given = {
        name: value for name in base.__struct_fields__ if (value := getattr(top, name)) is not None
    }
    return msgspec.structs.replace(base, **given)
