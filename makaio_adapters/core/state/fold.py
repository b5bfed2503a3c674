"""A session's state, built by applying its records, both live and in recovery. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import msgspec

from makaio_contracts import (
    AgentDefinition,
    AgentOptions,
    Approval,
    Citation,
    ContextChange,
    Limits,
    TextBlock,
    TokenUsage,
    ToolCallSummary,
)
from makaio_contracts.base import Json

from ..errors import REFUSALS, StorageError
from ..history import Entry, Part
from . import records as r
from .queue import MessageQueue
from .turn import DEFAULT_LIMITS, Turn
from .withheld import withhold

S = TypeVar("S", bound=msgspec.Struct)

RESULT_ID_LENGTH = 12
# These say who may run what, so a change to them does not wait for the next turn.
_APPLY_AT_ONCE = ("toolsets", "allowed_tools", "disallowed_tools", "approver")


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a message ended."""

    ending: r.Ending
    turn_id: str | None = None
    text: str | None = None
    finish_reason: str | None = None
    usage: TokenUsage | None = None
    calls: Sequence[ToolCallSummary] = ()
    citations: Sequence[Citation] = ()


@dataclass(slots=True)
class State:
    """The result of applying the records so far."""

    version: int = r.VERSION
    length: int = 0
    epoch: int = 0
    agent_id: str = ""
    owner: str | None = None
    closed_at: int | None = None
    # The options in force, and the latest ones. They differ only during a turn.
    options: AgentOptions = field(default_factory=AgentOptions)
    next_options: AgentOptions = field(default_factory=AgentOptions)
    active_agent: str | None = None
    history: list[Entry] = field(default_factory=list)
    # Replaced, never changed in place, so `settled_context` can share it.
    context: Json = field(default_factory=dict)
    # The context and the active agent without the running turn's changes, for a fork.
    settled_context: Json = field(default_factory=dict)
    settled_agent: str | None = None
    usage: TokenUsage = field(default_factory=TokenUsage)
    queue: MessageQueue = field(default_factory=MessageQueue)
    turn: Turn | None = None
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    # The messages that have waited through a pause or a takeover. Their approver and their
    # toolsets may have been restarted since, and may not be up yet.
    delayed: set[str] = field(default_factory=set)
    # Why an approval can no longer be answered, by its id.
    used_approvals: dict[str, str] = field(default_factory=dict)
    # Where in the journal each big result is, by the start of its hash.
    big_results: dict[str, int] = field(default_factory=dict)
    # For each model that refused the whole history: how many tokens of it fitted.
    history_limits: dict[str, int] = field(default_factory=dict)
    # How many turns were refused since the last response, by category.
    refused_turns: dict[str, int] = field(default_factory=dict)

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
        return self._definition(self.options)

    @property
    def model(self) -> str:
        """The model that the next request asks for."""
        return self.model_with(self.options)

    def model_with(self, options: AgentOptions) -> str:
        """The model that a request would ask for with these options."""
        definition = self._definition(options)
        return (definition and definition.model) or options.model or ""

    def _definition(self, options: AgentOptions) -> AgentDefinition | None:
        if not (agents := options.agents):
            return None
        return next((agent for agent in agents if agent.name == self.active_agent), agents[0])

    @property
    def limits(self) -> Limits:
        """The running turn's limits."""
        limits = overlay(DEFAULT_LIMITS, self.options.limits)
        return overlay(limits, self.turn.message.limits) if self.turn else limits

    def knows(self, message_id: str) -> bool:
        """Whether this message was ever accepted."""
        running = self.turn is not None and self.turn.message.message_id == message_id
        return running or message_id in self.queue or message_id in self.outcomes

    def apply(self, record: r.Record) -> None:
        """Apply one record."""
        if not (self._apply_to_session(record) or self._apply_to_turn(record)):
            raise ValueError(f"a {type(record).__name__} record cannot come here")
        self.length += 1

    def _apply_to_session(self, record: r.Record) -> bool:
        match record:
            case r.Accepted():
                self.queue[record.message_id] = record
                if self.approvals:
                    self.delayed.add(record.message_id)
            case r.Began():
                self._begin(record)
            case r.Opened():
                self._open(record)
            case r.Upgraded():
                self.version = _readable(record.version)
            case r.Loaded():
                self.epoch, self.owner = self.epoch + 1, record.owner
                self._delay_all()
            case r.Released():
                self.owner = None
            case r.Closed():
                self.closed_at = record.at
            case r.Reopened():
                self.closed_at, self.agent_id = None, record.agent_id
            case r.Configured():
                self._configure(record)
            case r.Dropped():
                del self.queue[record.message_id]
                if not record.refused:
                    self.outcomes[record.message_id] = Outcome(record.ending)
            case r.Stored():
                self.big_results[record.sha256[:RESULT_ID_LENGTH]] = self.length
            case r.Trimmed():
                self.history_limits[record.model] = record.tokens
            case r.Withheld():
                self.history = withhold(self.history, record.what, record.entries)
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
                self.refused_turns.clear()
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
                at = 0 if record.message_id in turn.earlier else len(turn.inputs)
                turn.inputs.insert(at, self._merge(record.message_id, turn.message.message_id))
            case r.Used():
                self._add_usage(turn, record.usage)
            case r.Timed():
                turn.seconds_used = record.seconds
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
                if audit.updated_input not in (None, audit.args):
                    turn.calls[audit.tool_call_id].edited = True
                if audit.approval_id and (approval := turn.calls[audit.tool_call_id].approval):
                    # A person may give "expired" as their reason too, but only in time.
                    expired = audit.basis == "expired" and audit.at >= approval.expires_at
                    self.used_approvals[audit.approval_id] = "expired" if expired else "resolved"
            case r.Allowed():
                call = turn.calls[record.call_id]
                call.stage, call.approval = "allowed", None
                call.args, call.hash = record.args, record.hash
            case r.Dispatched():
                call = turn.calls[record.call_id]
                call.stage, call.dispatched = "dispatched", record
                turn.dispatched = True
            case r.Finished():
                self._finish(turn, record)
            case r.Parked(approval):
                call = turn.calls[approval.tool_call_id]
                call.stage, call.approval, call.parkings = "parked", approval, call.parkings + 1
                # Check it once straight away, in case the signal came before the call was parked.
                call.signals, call.signals_seen = int(approval.signal is not None), 0
                self._delay_all()
            case r.Nudged():
                turn.calls[record.call_id].signals += 1
            case r.Rechecked(approval):
                call = turn.calls[approval.tool_call_id]
                call.approval, call.signals_seen = approval, record.seen
            case _:
                return False
        return True

    def _open(self, record: r.Opened) -> None:
        self.version, self.epoch = record.version, 1
        self.agent_id, self.owner = record.agent_id, record.owner
        self.options = self.next_options = record.options
        self.active_agent = self.settled_agent = record.active_agent
        self.context = self.settled_context = record.context
        self.history = list(record.history)

    def _configure(self, record: r.Configured) -> None:
        self.next_options = options = record.options
        if self.turn:
            at_once = {name: getattr(options, name) for name in _APPLY_AT_ONCE}
            options = msgspec.structs.replace(self.options, **at_once)
        self.options = options
        self.context = self.context | record.context
        self.settled_context = self.settled_context | record.context

    def _delay_all(self) -> None:
        self.delayed = {*self.queue, *([self.turn.message.message_id] if self.turn else ())}

    def _begin(self, record: r.Began) -> None:
        inputs = [self._merge(each, record.message_id) for each in record.merged]
        earlier = self.queue.before(record.message_id)
        message = self.queue.pop(record.message_id)
        self.turn = Turn(record.turn_id, message, [*inputs, message], len(self.history), earlier)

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
        if record.context:
            self.context = changed_context(self.context, record.context)
        if results := turn.results():
            self.history.append(results)

    def _end(self, turn: Turn, record: r.Ended) -> None:
        last = turn.response
        if record.ending.outcome == "error" and (category := record.ending.category) in REFUSALS:
            self.refused_turns[category] = self.refused_turns.get(category, 0) + 1
        if record.forget:
            del self.history[turn.start :]
        elif record.partial and record.ending.outcome != "error":
            self.history.append(Entry("assistant", [Part(TextBlock(record.partial))]))
        text = record.partial or (last.entry.text if last else None)
        finish_reason = last.finish_reason if last else None
        self.outcomes[turn.message.message_id] = Outcome(
            record.ending, turn.id, text, finish_reason, turn.usage, turn.summaries, turn.citations
        )
        self.turn, self.options = None, self.next_options
        self.settled_context, self.settled_agent = self.context, self.active_agent


class _Versioned(msgspec.Struct):
    version: int


def _readable(version: int) -> int:
    if version > r.VERSION:
        raise ValueError(f"its format is version {version}, and ours is {r.VERSION}")
    return version


def fold(journal: Iterable[bytes]) -> State:
    """The state after these records. A record that cannot be read raises `StorageError`."""
    state = State()
    try:
        for data in journal:
            if not state.length:
                _readable(msgspec.json.decode(data, type=_Versioned).version)
            state.apply(r.decode(data))
    except (ValueError, LookupError, RecursionError, msgspec.DecodeError) as error:
        raise StorageError(
            f"Record {state.length} of the session's journal cannot be read: {error}. Either it "
            "was written by a newer release of makaio-adapters, and this process must be upgraded, "
            "or it is damaged."
        ) from None
    return state


def changed_context(context: Json, change: ContextChange) -> Json:
    """A copy of the context, with a tool's change."""
    return {key: value for key, value in context.items() if key not in change.removed} | change.set


def overlay(base: S, top: msgspec.Struct | None) -> S:
    """A copy of `base`, with the value from `top` for each field that is not `None` there."""
    if top is None:
        return base
    given = {
        name: value for name in base.__struct_fields__ if (value := getattr(top, name)) is not None
    }
    return msgspec.structs.replace(base, **given)
