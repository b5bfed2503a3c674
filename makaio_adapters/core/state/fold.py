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
from .calls import Call, ToolScope
from .conversation import Conversation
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
    conversation: Conversation = field(default_factory=Conversation)
    # Replaced, never changed in place, so `settled_context` can share it.
    context: Json = field(default_factory=dict)
    # The context and the active agent without the running turn's changes, for a fork.
    settled_context: Json = field(default_factory=dict)
    settled_agent: str | None = None
    usage: TokenUsage = field(default_factory=TokenUsage)
    queue: MessageQueue = field(default_factory=MessageQueue)
    turn: Turn | None = None
    # The calls that go on apart from their turns, until their outcomes are in the history.
    background: dict[str, Call] = field(default_factory=dict)
    background_ids: set[str] = field(default_factory=set)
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
    def history(self) -> list[Entry]:
        """The conversation's messages, as a model is sent them."""
        return self.conversation.entries

    @property
    def status(self) -> str:
        """`idle`, `running`, `paused` or `closed`."""
        if self.turn:
            return "paused" if self.turn.paused else "running"
        return "running" if self.queue else "closed" if self.closed_at else "idle"

    @property
    def busy(self) -> bool:
        """Whether a turn or a background call has something to do now."""
        return self.status == "running" or any(call.runnable for call in self.background.values())

    @property
    def calls(self) -> list[Call]:
        """The calls of the turn's latest response, and then those in the background."""
        return [*(self.turn.calls.values() if self.turn else ()), *self.background.values()]

    @property
    def approvals(self) -> list[Approval]:
        """The parked calls."""
        return [call.approval for call in self.calls if call.approval]

    @property
    def agent_name(self) -> str | None:
        """The name of the named agent that holds the conversation, if there are any."""
        return definition.name if (definition := self.definition) else None

    @property
    def scope(self) -> ToolScope:
        """How the turn changes the session's tools, at this step."""
        own = definition.tools if (definition := self.definition) else None
        external = tuple(self.turn.external_tools.values()) if self.turn else ()
        return ToolScope(None if own is None else frozenset(own), external)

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

    def find_call(self, call_id: str) -> Call | None:
        """A call that is in the background, or in the turn's latest response."""
        return self.background.get(call_id) or (self.turn.calls.get(call_id) if self.turn else None)

    def call(self, call_id: str) -> Call:
        """As `find_call`, for a call that must be there."""
        if (call := self.find_call(call_id)) is None:
            raise KeyError(call_id)
        return call

    def stopping(self, call: Call) -> bool:
        """Whether the call must start nothing more, because its turn is ending."""
        return not call.background and (self.turn is None or self.turn.ending is not None)

    def knows(self, message_id: str) -> bool:
        """Whether this message was ever accepted, or is a background call's."""
        running = self.turn is not None and self.turn.message.message_id == message_id
        waiting = message_id in self.queue or message_id in self.background
        return running or waiting or message_id in self.outcomes

    def is_call(self, message_id: str) -> bool:
        """Whether the id is an open call's, or a background call's, and so no client's to use."""
        return self.find_call(message_id) is not None or message_id in self.background_ids

    def paused_on(self, message_id: str) -> list[Approval]:
        """The approvals that a message, or a background call, can do nothing but wait for."""
        if call := self.background.get(message_id):
            return [call.approval] if call.approval and not call.runnable else []
        turn = self.turn
        paused = turn and turn.message.message_id == message_id and turn.paused
        return turn.approvals if turn and paused else []

    def pending(self, message_id: str) -> bool:
        """Whether a message has neither an outcome nor a pause yet."""
        settled = message_id in self.outcomes or self.paused_on(message_id)
        return self.knows(message_id) and not settled

    def result_label(self, call_id: str) -> r.Label:
        """The label of the message that holds a background call's outcome."""
        call = self.background[call_id]
        at, denied = call.result.at if call.result else None, [call_id] if call.denied else []
        return r.Label(call_id, at, kind="result", call=call.summary(), denied=denied)

    def apply(self, record: r.Record) -> None:
        """Apply one record."""
        if isinstance(record, r.CallRecord):
            self._apply_to_call(self.call(record.call_id), record)
        elif not (self._apply_to_turn(record) or self._apply_to_session(record)):
            raise ValueError(f"a {type(record).__name__} record cannot come here")
        self.length += 1

    def _apply_to_session(self, record: r.Record) -> bool:
        match record:
            case r.Accepted():
                self.queue[record.message_id] = record
                if self.turn and self.turn.approvals:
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
                self._take(record.message_id)
                if not record.refused:
                    self.outcomes[record.message_id] = Outcome(record.ending)
            case r.Stored():
                self.big_results[record.sha256[:RESULT_ID_LENGTH]] = self.length
            case r.Trimmed():
                self.history_limits[record.model] = record.tokens
            case r.Withheld():
                self.conversation.entries = withhold(self.history, record.what, record.entries)
            case r.HandedOff():
                self.active_agent = record.to
            case r.Rewound():
                self._rewind(record.message_id)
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
                self._respond(turn, record)
            case r.Heard():
                self._hear(turn, record)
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
                label = r.Label(f"{turn.last_id}_correction", record.at, kind="correction")
                self.conversation.add(Entry.user(record.text), label)
            case r.Stopping():
                turn.ending = turn.ending or record.ending
            case _:
                return False
        return True

    def _apply_to_call(self, call: Call, record: r.CallRecord) -> None:
        approval, turn = call.approval, None if call.background else self.turn
        if isinstance(record, r.Backgrounded):
            self.background[call.id] = call.to_background(record.note)
            self.background_ids.add(call.id)
        else:
            call.apply(record)
        match record:
            case r.Judged(audit) if approval and audit.approval_id:
                # A person may give "expired" as their reason too, but only in time.
                expired = audit.basis == "expired" and audit.at >= approval.expires_at
                self.used_approvals[audit.approval_id] = "expired" if expired else "resolved"
            case r.Dispatched() | r.Backgrounded() if turn:
                turn.dispatched = True
            case r.Parked() if turn and not record.approval.background:
                turn.dispatched = turn.dispatched or call.external
                self._delay_all()
            case r.Finished():
                if approval:
                    self.used_approvals.setdefault(approval.approval_id, "cancelled")
                if record.context:
                    self.context = changed_context(self.context, record.context)
                self._add_usage(turn, record.usage)
        if call.result and call.background:
            self.queue[call.id] = call.outcome_message()
            self.delayed.add(call.id)
            self.settled_context = self.settled_context if self.turn else self.context
        elif call.result and turn and (results := turn.close_step(record.at)):
            self.conversation.add(*results)

    def _open(self, record: r.Opened) -> None:
        self.version, self.epoch = record.version, 1
        self.agent_id, self.owner = record.agent_id, record.owner
        self.options = self.next_options = record.options
        self.active_agent = self.settled_agent = record.active_agent
        self.context = self.settled_context = record.context
        known = len(record.labels)
        own = record.history[:known], record.labels[:], record.checkpoints[:]
        self.conversation = Conversation(*own)
        self.conversation.remember(self.context, self.active_agent)
        self.conversation.add_imported(record.history[known:], "history", record.at)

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
        message = self._take(record.message_id)
        if message.mode == r.RESULT:
            start = len(self.history)
            self.turn = Turn(record.turn_id, message, [], start, earlier, message_at=start - 1)
        else:
            inputs.append(message)
            self.turn = Turn(record.turn_id, message, inputs, len(self.history), earlier)

    def _take(self, message_id: str) -> r.Accepted:
        """Take a message from the queue. An outcome enters the history at once."""
        message = self.queue.pop(message_id)
        if message.mode == r.RESULT:
            self.conversation.add(Entry.of(message.message), self.result_label(message_id))
            del self.background[message_id]
        return message

    def _hear(self, turn: Turn, record: r.Heard) -> None:
        heard, conversation = turn.inputs.pop(0), self.conversation
        conversation.remember(self.context, self.active_agent)
        conversation.add_imported(heard.history, f"{heard.message_id}_history", record.at)
        turn.turn_context |= heard.turn_context or {}
        turn.external_tools |= {tool.name: tool for tool in heard.external_tools}
        if heard is turn.message:
            turn.message_at = len(self.history)
        entry = Entry.of(record.rewritten or heard.message)
        conversation.add(entry, r.Label(heard.message_id, heard.at))

    def _respond(self, turn: Turn, record: r.Responded) -> None:
        response = record.response
        turn.respond(response, record.names, self.scope)
        self.refused_turns.clear()
        self._add_usage(turn, response.usage)
        if response.entry.parts:
            self.conversation.add(response.entry, r.Label(turn.last_id, record.at, self.agent_name))

    def _rewind(self, message_id: str) -> None:
        if (position := self.conversation.find(message_id)) is None or self.turn:
            raise ValueError(f"the session cannot be rewound to {message_id!r}")
        checkpoint = self.conversation.checkpoint(position)
        self.context = self.settled_context = checkpoint.context
        self.active_agent = self.settled_agent = checkpoint.agent
        self.conversation = self.conversation.before(position)
        self.refused_turns.clear()

    def _merge(self, message_id: str, into: str) -> r.Accepted:
        self.outcomes[message_id] = Outcome(r.Ending("merged", other=into))
        return self.queue.pop(message_id)

    def _add_usage(self, turn: Turn | None, usage: TokenUsage | None) -> None:
        if usage:
            self.usage += usage
        if usage and turn:
            turn.usage = usage + turn.usage

    def _end(self, turn: Turn, record: r.Ended) -> None:
        last = turn.response
        if record.ending.outcome == "error" and (category := record.ending.category) in REFUSALS:
            self.refused_turns[category] = self.refused_turns.get(category, 0) + 1
        if record.forget:
            self.conversation.truncate(turn.start)
        elif record.partial and record.ending.outcome != "error":
            entry = Entry("assistant", [Part(TextBlock(record.partial))])
            self.conversation.add(entry, r.Label(turn.next_id, record.at, self.agent_name))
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
