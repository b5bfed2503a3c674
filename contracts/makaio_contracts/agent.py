"""`agent.*` requests: talking to an agent."""

from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from .adapter import AdapterRequest, Overflow, PageSize
from .base import Done, Json, Key, Name, Payload, R, Request
from .events import Complete, Paused
from .messages import Call, Message, RefusedMessage, Requester, TokenUsage
from .options import DeliveryMode, ExternalTool, Limits, ReasoningEffort, SessionContext, Settings
from .parked import Approval
from .timing import timing_fault


class AgentRequest(AdapterRequest[R], frozen=True, kw_only=True):
    """A request to one agent."""

    agent_id: Key


class MessageAccepted(Payload, frozen=True):
    """The message is journalled, and will get exactly one `agent.complete`."""

    message_id: str


class SendMessage(AgentRequest[MessageAccepted], frozen=True, kw_only=True):
    """Give an agent a message. Sending one `messageId` twice runs it once.

    An id that comes again with other content is refused as `message_exists`. An edit `replaces` a
    user's message and all after it, as `agent.rewind` would. If it is refused, nothing changes.
    With `ifLastId`, it is refused as `session_active` unless the history still ends with the
    message of that id. For an empty history, that is `""`.
    `requestId` is the sender's own name for this attempt, and `agent.getResult` has the first one.
    `includes` has the ids of unsent messages whose content is part of this one. They end as
    `merged`. If one has been sent after all, this one is refused as `message_exists`.
    A timed message runs `after` this many seconds, or `at` this time, which must have a zone. One
    that is `fromCall`, an open call of this session, shares the limits of that call's message.
    """

    subject: ClassVar[str] = "agent.sendMessage"
    message: str | Message
    delivery_mode: DeliveryMode = "enqueue"
    message_id: Name | None = None
    session_context: SessionContext | None = None
    response_schema: Json | None = None
    settings: Settings | None = None
    limits: Limits | None = None
    active_agent: Name | None = None
    replaces: Name | None = None
    if_last_id: str | None = None
    request_id: Name | None = None
    includes: Annotated[list[Name], Meta(max_length=64)] | None = None
    external_tools: Annotated[list[ExternalTool], Meta(max_length=64)] | None = None
    after: float | None = None
    at: datetime | None = None
    from_call: Name | None = None

    def __post_init__(self) -> None:
        joins = self.delivery_mode != "enqueue" or self.replaces or self.includes
        if fault := timing_fault(self.after, self.at, joins=bool(joins)):
            raise ValueError(fault)


class CallTool(AgentRequest[MessageAccepted], frozen=True, kw_only=True):
    """Make a direct call: one that no model asked for. It pauses no turn, and starts none.

    The reply's `messageId` is the call's id, for `agent.getResult`: that is `paused` while the call
    is parked, and then has it as `toolCalls[0]`. Sending one `callId` twice runs it once, and with
    another tool, input or requester it is refused as `message_exists`, as it is in a fork. A call
    that is refused as `unknown_tool`, `invalid_arguments` or `queue_full` has not run, and nothing
    of it is stored.
    A sub-agent's call gets an id of the adapter's own, and `agent.getResult` takes either.
    """

    subject: ClassVar[str] = "agent.callTool"
    tool_name: Name
    args: Json = {}
    call_id: Key | None = None
    requester: Requester = Requester()


class OutputChecked(Payload, frozen=True, kw_only=True):
    """The answer is accepted, unless `fault` says what the model must correct."""

    fault: str | None = None


class CheckOutput(Request[OutputChecked], frozen=True, kw_only=True):
    """Ask a message's sender about a structured answer, if its schema has `"x-askSender": true`.

    `sender` is the SHA-256, in hex, of the adapter's, agent's and message's ids, joined by spaces.
    If nobody answers within 10 s, the schema decides, or the host's type if it has that schema.
    """

    subject: ClassVar[str] = "agent.checkOutput"
    address: ClassVar[str | None] = "sender"
    keyword: ClassVar[str] = "x-askSender"
    sender: Key
    output: Any

    @staticmethod
    def key_for(adapter_id: str, agent_id: str, message_id: str) -> str:
        """The `sender` of a message."""
        return sha256(f"{adapter_id} {agent_id} {message_id}".encode(errors="replace")).hexdigest()


class Interrupt(AgentRequest[Done], frozen=True, kw_only=True):
    """Cancel the running or parked turn, keeping its partial text. Waiting messages go on.

    With `messageId`, only that message is cancelled, whether it runs or waits; if it has ended,
    nothing happens. That is how a timed message is withdrawn. A direct call is cancelled only by
    its id, and a background call never. `by` is who stopped it.
    """

    subject: ClassVar[str] = "agent.interrupt"
    message_id: Name | None = None
    by: Name | None = None


class UpdateTurn(AgentRequest[Done], frozen=True, kw_only=True):
    """Replace the `turnContext` or the external tools of this message's turn, from its next step.

    Send it before the answer to a parked call. It changes nothing unless the turn has had a
    response and is not over. A context that `before_turn` rejects is refused.
    """

    subject: ClassVar[str] = "agent.updateTurn"
    message_id: Name
    turn_context: Json | None = None
    external_tools: Annotated[list[ExternalTool], Meta(max_length=64)] | None = None


class RetryTurn(AgentRequest[MessageAccepted], frozen=True, kw_only=True):
    """Carry on from the latest turn, which has failed, in a new turn that adds no message.

    The reply has the new turn's `messageId`: `M#retry-1` for the message `M`, and `M#retry-2` for
    a retry of that. Sending this twice makes one turn. It is refused as `turn_active` while another
    turn is under way, and as `not_retryable` unless the history ends with this failed turn.
    """

    subject: ClassVar[str] = "agent.retryTurn"
    message_id: Name


class Rewind(AgentRequest[Done], frozen=True, kw_only=True):
    """Take a user's message and all after it out of the history, and restore the context.

    It cancels a paused turn and the waiting messages. No tool's effect is undone. It is refused as
    `turn_active` while a turn runs, or while a background call that it would remove is running.
    """

    subject: ClassVar[str] = "agent.rewind"
    message_id: Name


class Compaction(Payload, frozen=True, kw_only=True):
    """The new summary. There is none if there was nothing to summarise."""

    summary: str | None = None


class Compact(AgentRequest[Compaction], frozen=True, kw_only=True):
    """Have the model summarise all but the last `keep` turns, for later requests to hold instead.

    The history stays whole, and turns go on meanwhile. It fails as `cancelled` if the agent is
    interrupted or stopped, or if a rewind takes back what is being summarised.
    """

    subject: ClassVar[str] = "agent.compact"
    keep: Annotated[int, Meta(ge=0)] = 4


class ChangeModel(AgentRequest[Done], frozen=True, kw_only=True):
    """Change the model between turns. During one it is refused as `turn_active`."""

    subject: ClassVar[str] = "agent.model.change"
    new_model: Name | None = None
    reasoning_effort: ReasoningEffort | None = None


class History(Payload, frozen=True, kw_only=True):
    """A session as of the event `epoch`, `seq`. `messages` start at `offset` of `total`.

    `cut` says that there are fewer than were asked for, because of their size. `partialText` and
    `partialReasoning` are of the response in progress, whose id will be `partialId`.
    `partialResults` has the results of the latest calls while others are still open, and `waiting`
    the messages that are accepted but not yet in the history. The timed ones come last, and have a
    `dueAt`. `refused` has the refused messages that come before any of `messages`, and those after
    the last message if that is among them. `directCalls` are those that no message shows yet.
    """

    # Not a subject on the bus: it names a snapshot among the events of `AgentClient.watch`.
    subject: ClassVar[str] = "snapshot"
    messages: list[Message]
    offset: int
    total: int
    status: str
    partial_text: str
    approvals: list[Approval]
    context: Json
    usage: TokenUsage
    epoch: int
    seq: int
    message_id: str | None = None
    active_agent: str | None = None
    partial_reasoning: str = ""
    partial_id: str | None = None
    # The ids of the messages that are still in `before_turn`, and so are not accepted yet.
    arriving: list[str] = []
    partial_results: Message | None = None
    waiting: list[Message] = []
    refused: list[RefusedMessage] = []
    direct_calls: list[Call] = []
    cut: bool = False
    overflow: Overflow | None = None

    @property
    def queued(self) -> list[Message]:
        """The waiting messages that are not timed."""
        return [each for each in self.waiting if each.due_at is None]


class GetHistory(AgentRequest[History], frozen=True, kw_only=True):
    """Read `limit` messages from `offset`, or the latest; fewer if they are too large together."""

    subject: ClassVar[str] = "agent.getHistory"
    offset: Annotated[int, Meta(ge=0)] | None = None
    limit: PageSize = 1000


class MessageResult(Payload, frozen=True, kw_only=True):
    """`status` is `pending`, `paused` (with `paused`) or `complete` (with `result`).

    `checked` says that the host has checked the result's `output` with its own type. For a
    background call, `originId` is the id of the message that it follows from. `requestId` is the
    one that the message was sent with. `endedAt` is when a call without a model ended.
    """

    status: str
    result: Complete | None = None
    paused: Paused | None = None
    checked: bool = False
    origin_id: str | None = None
    request_id: str | None = None
    ended_at: int | None = None
    overflow: Overflow | None = None

    @property
    def approvals(self) -> list[Approval]:
        """What a paused message waits for, or a complete one's open background calls."""
        event = self.paused or self.result
        return event.approvals if event else []


class GetResult(AgentRequest[MessageResult], frozen=True, kw_only=True, gc=False):
    """Read a message's outcome from the journal, waiting up to `waitMs` while it is pending."""

    subject: ClassVar[str] = "agent.getResult"
    message_id: Name
    wait_ms: Annotated[int, Meta(ge=0, le=30_000)] = 0
