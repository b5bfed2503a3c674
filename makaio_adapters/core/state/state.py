"""A session's state, and what can be read from it. Only `fold.py` changes it. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import msgspec

from makaio_contracts import (
    AgentDefinition,
    AgentOptions,
    Approval,
    Citation,
    Limits,
    Message,
    RefusedMessage,
    Requester,
    SessionOptions,
    TokenUsage,
    ToolCallSummary,
    TurnEnd,
)
from makaio_contracts.base import Json
from makaio_contracts.errors import ErrorCategory

from ..history import Entry
from . import records as r
from .calls import CallState, ToolScope
from .chain import Chain
from .conversation import Conversation
from .notices import Notices
from .queue import MessageQueue
from .timed import TimedMessages
from .turn import DEFAULT_LIMITS, NO_PLAN, Turn
from .written import NOTHING_WRITTEN, Written

S = TypeVar("S", bound=msgspec.Struct)
WhyUsed = Literal["approval_resolved", "approval_expired", "approval_cancelled"]

_UNCHANGED = ToolScope()


class Outcome(msgspec.Struct, frozen=True, gc=False):
    """How a message ended."""

    ending: r.Ending
    turn_id: str | None = None
    text: str | None = None
    finish_reason: str | None = None
    usage: TokenUsage | None = None
    calls: Sequence[ToolCallSummary] = ()
    citations: Sequence[Citation] = ()
    model: str | None = None
    # Why there is no whole answer, the turn's last message, and the messages that it left out.
    end: TurnEnd | None = None
    entry_id: str | None = None
    refused: Sequence[RefusedMessage] = ()
    # Only for a direct call.
    ended_at: int | None = None


class Orphan(msgspec.Struct, frozen=True):
    """The sub-agent of a call that has ended, until it is stopped and counted."""

    call: CallState
    # When to try to stop it, and how many tries have failed.
    due_at: int
    failures: int = 0


@dataclass(slots=True)
class State:
    """The result of applying the records so far."""

    version: int = r.VERSION
    length: int = 0
    epoch: int = 0
    agent_id: str = ""
    owner: str | None = None
    closed_at: int | None = None
    abandoned: bool = False
    # Whether it has been moved into its tenant since it started.
    was_moved: bool = False
    was_reserved: bool = False
    # An abandoned or reserved session is not deleted before this time.
    kept_until: int = 0
    # The options in force, and the latest ones. They differ only during a turn.
    options: AgentOptions = field(default_factory=AgentOptions)
    next_options: AgentOptions = field(default_factory=AgentOptions)
    active_agent: str | None = None
    conversation: Conversation = field(default_factory=Conversation)
    # What the session was given itself. Formats 1 and 2 do not say.
    own: SessionOptions | None = None
    # The context that its host and its client give, and what tools and hooks have done to that.
    given: Json = field(default_factory=dict)
    written: Written = NOTHING_WRITTEN
    # `written` and the active agent without the running turn's changes, for a fork.
    settled_written: Written = NOTHING_WRITTEN
    settled_agent: str | None = None
    usage: TokenUsage = field(default_factory=TokenUsage)
    # Whether the cost of any of its requests is unknown.
    unpriced: bool = False
    queue: MessageQueue = field(default_factory=MessageQueue)
    timed: TimedMessages = field(default_factory=TimedMessages)
    # For each timed message that a tool has set, the chain that its turn joins.
    timed_chains: dict[str, Chain] = field(default_factory=dict)
    turn: Turn | None = None
    # The calls that go on apart from their turns, until their outcomes are in the history.
    background: dict[str, CallState] = field(default_factory=dict)
    # Every direct call, by its id and by its client's name for it.
    requested: dict[str, r.Requested] = field(default_factory=dict)
    # The direct calls that have ended, until their outcomes can enter the history.
    untold: list[CallState] = field(default_factory=list)
    # For each call that was ever in the background, the id of the message that it follows from.
    origins: dict[str, str] = field(default_factory=dict)
    # By their calls' ids.
    orphans: dict[str, Orphan] = field(default_factory=dict)
    # Each message that was accepted, to tell a repeat from another message with its id.
    sent: dict[str, Message] = field(default_factory=dict)
    # The `requestId` of each message that came with one.
    request_ids: dict[str, str] = field(default_factory=dict)
    # The waits for the unknown outcomes that stopped sub-agents have left, by their calls' ids.
    inherited: dict[str, r.Inherited] = field(default_factory=dict)
    # The labels of those that were settled during the turn. They enter the history after it.
    settled_labels: tuple[r.Label, ...] = ()
    # The fingerprints of all calls that may have run, settled or not.
    doubted: frozenset[str] = frozenset()
    # For a fork: the sessions that it descends from, the nearest last.
    sources: tuple[str, ...] = ()
    source_journals: dict[str, str | None] = field(default_factory=dict)
    # For a fork: the ids of the direct calls that those sessions had.
    source_calls: frozenset[str] = frozenset()
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    # The messages that have waited through a pause or a takeover. Their approver and their
    # toolsets may have been restarted since, and may not be up yet.
    delayed: frozenset[str] = frozenset()
    # Why an approval can no longer be answered, by its id.
    used_approvals: dict[str, WhyUsed] = field(default_factory=dict)
    # The `action` that each answered approval was answered with.
    answers: dict[str, str] = field(default_factory=dict)
    # The error category of the last message, until a turn begins or it is rewound.
    failed: ErrorCategory | None = None
    # The failed turns that have not been tried again, by their messages' ids.
    retryable: dict[str, Turn] = field(default_factory=dict)
    # Where in the journal each big result is, by the start of its hash.
    big_results: dict[str, int] = field(default_factory=dict)
    # For each model that refused the whole history: how many tokens of it fitted.
    history_limits: dict[str, int] = field(default_factory=dict)
    # What was withheld for an error that may have been an outage, and the turns begun since.
    unsure: tuple[r.Withheld, ...] = ()
    turns_unsure: int = 0
    # How many turns failed since the last response, by category.
    failed_turns: dict[ErrorCategory, int] = field(default_factory=dict)
    # A `turnContext` is sent only during its turn. If one was in the last request, the next one
    # differs from this position on, which a provider may hold against later reasoning.
    changed_at: int | None = None
    # What an outside agent's driver keeps with the session.
    saved: Json = field(default_factory=dict)
    # The history's length at the prompt and at the end of the last turn that it completed.
    last_answered: tuple[int, int] = (0, 0)
    # Only a session that has ever had a notice has this.
    notices: Notices | None = None

    @property
    def context(self) -> Json:
        """What tools, hooks and guards see. Do not change it in place."""
        return self.written.over(self.given)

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
    def busy_in_background(self) -> bool:
        """Whether a background call, or the turn that its outcome starts, has something to do."""
        turn, calls = self.turn, list(self.background.values())
        if any(call.runnable for call in calls):
            return True
        has_outcome = any(call.result for call in calls) or (turn and turn.message.mode == r.RESULT)
        return bool(has_outcome) and not (turn and turn.paused)

    @property
    def next_timed_at(self) -> int | None:
        """When a timed message can next begin. None can until the turn is over, even if paused."""
        return None if self.turn else self.timed.next_at

    @property
    def calls(self) -> list[CallState]:
        """The calls of the turn's latest response, and then those in the background."""
        return [*(self.turn.calls.values() if self.turn else ()), *self.background.values()]

    @property
    def uncounted(self) -> list[CallState]:
        """The calls whose sub-agents, if they have any, are not in `usage` yet."""
        calls = [call for call in self.calls if not call.result]
        return calls + [each.call for each in self.orphans.values()] if self.orphans else calls

    @property
    def new_orphans(self) -> Sequence[Orphan]:
        """The orphans that nobody has tried to stop yet."""
        return [each for each in self.orphans.values() if not each.failures] if self.orphans else ()

    @property
    def subagents(self) -> tuple[tuple[str, str], ...]:
        """The adapter and session id of each sub-agent that has not ended."""
        calls = self.uncounted
        return tuple((call.subagent_adapter, call.id) for call in calls if call.subagent_adapter)

    @property
    def jobs(self) -> tuple[tuple[str, str], ...]:
        """The fingerprint and tool of each background call that may be having an effect."""
        calls = (call for call in self.background.values() if call.in_doubt and not call.doubted)
        return tuple((key, call.name) for call in calls for key in call.fingerprints())

    @property
    def total_usage(self) -> TokenUsage:
        """`usage`, and what the uncounted sub-agents had used when they last paused."""
        total = self.usage
        for call in self.uncounted:
            total += call.subagent_usage
        unknown = self.unpriced or (self.orphans and any(o.failures for o in self.orphans.values()))
        return msgspec.structs.replace(total, cost=None) if unknown else total

    @property
    def approvals(self) -> list[Approval]:
        """The parked calls, and the waits that stopped sub-agents have left."""
        own = [call.approval for call in self.calls if call.approval]
        return own + [each.approval for each in self.inherited.values()]

    @property
    def agent_name(self) -> str | None:
        """The name of the named agent that holds the conversation, if there are any."""
        return definition.name if (definition := self.definition) else None

    @property
    def plan(self) -> r.Planned:
        """The running turn's plan."""
        return self.turn.plan if self.turn else NO_PLAN

    @property
    def scope(self) -> ToolScope:
        """How the turn changes the session's tools, at this step."""
        own = definition.tools if (definition := self.definition) else None
        external = self.turn.external_tools if self.turn else ()
        if own is None and self.plan.tools is None and not external:
            return _UNCHANGED
        lists = [frozenset(names) for names in (own, self.plan.tools) if names is not None]
        return ToolScope(frozenset.intersection(*lists) if lists else None, external)

    @property
    def definition(self) -> AgentDefinition | None:
        """The named agent that holds the conversation, if there are any."""
        return self._active(agents) if (agents := self.options.agents) else None

    @property
    def model(self) -> str:
        """The model that the next request asks for."""
        return self.plan.model or self.model_with(self.options)

    def model_with(self, options: AgentOptions) -> str:
        """The model that a request would ask for with these options."""
        own = self._active(options.agents).model if options.agents else None
        return own or options.model or ""

    def _active(self, agents: list[AgentDefinition]) -> AgentDefinition:
        return next((agent for agent in agents if agent.name == self.active_agent), agents[0])

    @property
    def limits(self) -> Limits:
        """The running turn's limits, or else the session's."""
        return self.turn.limits if self.turn else self.session_limits

    @property
    def session_limits(self) -> Limits:
        """The limits without those of any message."""
        return overlay(DEFAULT_LIMITS, self.options.limits)

    def limits_of(self, message: r.Accepted) -> Limits:
        """The limits of a turn for this message: its own over the session's, within a caller's."""
        limits = overlay(self.session_limits, message.limits)
        if budget := self.options.parent and self.options.parent.budget:
            for name, left in msgspec.structs.asdict(budget).items():
                if left is not None and left < (getattr(limits, name) or math.inf):
                    limits = msgspec.structs.replace(limits, **{name: left})
        return limits

    def limits_for(self, call: CallState) -> Limits:
        """The limits that bound a call's sub-agent."""
        return self.limits_of(call.origin.message) if call.background else self.limits

    def find_call(self, call_id: str) -> CallState | None:
        """A call that is in the background, or in the turn's latest response."""
        return self.background.get(call_id) or (self.turn.calls.get(call_id) if self.turn else None)

    def call(self, call_id: str) -> CallState:
        """As `find_call`, for a call that must be there."""
        if (call := self.find_call(call_id)) is None:
            raise KeyError(call_id)
        return call

    def background_since(self, position: int) -> list[CallState]:
        """The background calls that a rewind to this position in the history takes back."""
        kept = self.conversation.background_calls(position)
        return [call for call in self.background.values() if not (call.direct or call.id in kept)]

    def stopping(self, call: CallState) -> bool:
        """Whether the call must start nothing more, because its turn is ending."""
        return not call.background and (self.turn is None or self.turn.ending is not None)

    @property
    def reserved(self) -> bool:
        """Whether it was reserved for a first message that has not come."""
        used = self.queue or self.timed or self.turn or self.outcomes or self.requested
        return self.was_reserved and not used

    def knows(self, message_id: str) -> bool:
        """Whether this message was ever accepted, or is a background call's."""
        running = self.turn is not None and self.turn.message.message_id == message_id
        waiting = any(message_id in each for each in (self.queue, self.timed, self.background))
        return running or waiting or message_id in self.outcomes

    def is_call(self, message_id: str) -> bool:
        """Whether the id is an open, a background or a direct call's. A message may not have it."""
        apart = any(message_id in ids for ids in (self.origins, self.requested, self.source_calls))
        return apart or self.find_call(message_id) is not None

    def own_id(self, message_id: str) -> str:
        """The id of the direct call that a client gave this name, or else the same id."""
        return record.call_id if (record := self.requested.get(message_id)) else message_id

    def requester_of(self, call: CallState) -> Requester | None:
        """Where the call came from, if it is a direct one or its sub-agent works for one."""
        return call.requester or (self.options.parent.requester if self.options.parent else None)

    @property
    def direct_calls(self) -> list[CallState]:
        """The direct calls that have not ended."""
        return [call for call in self.background.values() if call.direct]

    def paused_on(self, message_id: str) -> list[Approval]:
        """The approvals that a paused message, or a parked background call, waits for."""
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
        at = call.result.at if call.result else None
        denied = (call_id,) if call.status == "denied" else ()
        return r.Label(call_id, at, kind="result", call=call.summary(), denied=denied)


def overlay(base: S, top: msgspec.Struct | None, **fields: object) -> S:
    """A copy of `base`, with these fields, and each other that is not `None` in `top`."""
    if top is None and not fields:
        return base
    values = {name: getattr(top, name, None) for name in base.__struct_fields__}
    given = {name: value for name, value in values.items() if value is not None}
    return msgspec.structs.replace(base, **given | fields)
