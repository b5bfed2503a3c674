"""The journal's records. They are a stored format: docs/reference/journal.md describes it."""

from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from makaio_contracts import (
    AgentOptions,
    Approval,
    Audit,
    Call,
    Citation,
    Confirmation,
    ContextChange,
    DocumentBlock,
    Escalate,
    ExternalTool,
    HostedCall,
    ImageBlock,
    Limits,
    Message,
    Notice,
    OwnCall,
    RefusedMessage,
    Requester,
    SessionOptions,
    Settings,
    TokenUsage,
    ToolCallBlock,
    ToolCallSummary,
    TurnEnd,
    WholeResult,
)
from makaio_contracts.base import Json
from makaio_contracts.errors import ErrorCategory, ErrorCode

from ..history import Entry, Response, Withholdable

VERSION = 3
# The mode of a message that holds a background call's outcome. No client can send one.
RESULT = "result"


class Ending(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """How a message ends. `other` is the message that superseded or absorbed it."""

    outcome: str
    error: str | None = None
    category: ErrorCategory | None = None
    output: Any = None
    other: str | None = None
    # From format 3: whether the host's type accepted `output`.
    checked: bool = False
    # From format 3: who stopped it.
    by: str | None = None
    # From format 3: how many seconds the provider asked us to wait.
    retry_after: float | None = None


class Label(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """What a client is told about a message of the history. `Message` describes the fields."""

    id: str
    at: int | None = None
    agent: str | None = None
    kind: str | None = None
    call: ToolCallSummary | None = None
    denied: tuple[str, ...] = ()
    background: tuple[str, ...] = ()
    ending: TurnEnd | None = None
    citations: tuple[Citation, ...] = ()
    hosted: tuple[HostedCall, ...] = ()
    due_at: int | None = None

    def shown(self, entry: Entry) -> Message:
        """The entry as a client sees it, with this label."""
        fields = {k: list(v) if type(v) is tuple else v for k, v in asdict(self).items() if v}
        return replace(entry.message(), **fields, withheld=list(entry.withheld))


class Checkpoint(
    msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False
):
    """The active agent, and what tools and hooks did to the context, from this position on."""

    position: int
    context: Json
    agent: str | None
    removed: tuple[str, ...] = ()


class FailedRequest(
    msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True
):
    """A model request that failed or was cancelled. With `next_model`, it was retried."""

    model: str
    started_at: int
    ended_at: int
    # The error's category, or `cancelled`.
    category: ErrorCode
    next_model: str | None = None
    delay_ms: int = 0
    provider: str | None = None


class Summary(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a model is sent in place of the history up to and including the message `through`."""

    through: str
    entry: Entry


class Screened(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A message passed `before_turn` for this named agent. `answer` is the hook's `Respond`."""

    agent: str | None = None
    answer: str | None = None


class _Record(
    msgspec.Struct,
    frozen=True,
    rename="camel",
    omit_defaults=True,
    forbid_unknown_fields=True,
    kw_only=True,
    gc=False,
):
    """A record's `tag` is its stored type. It must never change, even if the class is renamed."""

    # When it was written. The journal sets this, and format 1 does not have it.
    at: int | None = None


class Opened(_Record, frozen=True, tag="opened"):
    """The first record. A fork's has its source's labels, checkpoints and summaries."""

    version: int
    agent_id: str
    owner: str
    options: AgentOptions
    history: list[Entry] = []
    context: Json = {}
    active_agent: str | None = None
    labels: list[Label] = []
    checkpoints: list[Checkpoint] = []
    summaries: list[Summary] = []
    # From format 3. `context` and `removed` are then what tools and hooks did in a fork's source.
    own: SessionOptions | None = None
    given: Json = {}
    removed: tuple[str, ...] = ()
    # From format 3: how the calls in a fork's history ended, and its refused messages.
    calls: list[Call] = []
    refused: list[RefusedMessage] = []

    # For a fork: the sessions that it descends from, and their calls that may have run so far.
    sources: tuple[str, ...] = ()
    doubted: tuple[str, ...] = ()
    # Each source's `journal_id`, which tells it from a later session with its id.
    source_journals: dict[str, str | None] = {}
    # The ids of the direct calls that its sources had. None of them may run here too.
    source_calls: tuple[str, ...] = ()


class Upgraded(_Record, frozen=True, tag="upgraded"):
    """The records after this one have a newer format than `Opened` said."""

    version: int


class Loaded(_Record, frozen=True, tag="loaded"):
    """A replica took the session. The previous owner's next append fails."""

    owner: str


class Released(_Record, frozen=True, tag="released"):
    """The owner unloaded the session."""


class Closed(_Record, frozen=True, tag="closed"):
    """The agent was stopped. With `deleted` that is for good, and the session is to be removed."""

    deleted: bool = False
    # From format 3: it is a user's delete, so its audit is copied first.
    keep_audit: bool = False


class Abandoned(_Record, frozen=True, tag="abandoned"):
    """The session is to be deleted, keeping its audit, once it has no work and no parked call."""

    not_before: int = 0


class Reserved(_Record, frozen=True, tag="reserved"):
    """While it has had no message, the session is kept `until` this time, and is then deleted."""

    until: int


class Kept(_Record, frozen=True, tag="kept"):
    """The audit that a user's delete kept of the journal `journal_id`. It is in no session's."""

    version: int
    journal_id: str | None
    principal: Json | str | None
    decisions: list[Audit]
    tenant: str | None = None


class Moved(_Record, frozen=True, tag="moved"):
    """The session, or the kept audit, belongs to this tenant from now on."""

    tenant: str


class Reopened(_Record, frozen=True, tag="reopened"):
    """A stopped session has an agent again."""

    agent_id: str


class Configured(_Record, frozen=True, tag="configured"):
    """The options were replaced, and these keys of the context set."""

    options: AgentOptions
    context: Json = {}
    # For the events: the options that differ, and the old model if it or the effort is one.
    changed: list[str] = []
    previous_model: str | None = None
    # From format 3: the session's own options if they changed, and all of `State.given`.
    own: SessionOptions | None = None
    given: Json | None = None

    @property
    def is_activity(self) -> bool:
        """Whether a client changed the options in force. Opening an old session changes none."""
        from_host = self.own is None and self.given is not None
        return not from_host and bool(self.changed or self.context)


class Accepted(_Record, frozen=True, tag="accepted"):
    """A message joined the queue. `history` goes into the conversation before it."""

    message_id: str
    message: Message
    mode: str = "enqueue"
    history: tuple[Entry, ...] = ()
    turn_context: Json | None = None
    response_schema: Json | None = None
    settings: Settings | None = None
    limits: Limits | None = None
    active_agent: str | None = None
    trace: dict[str, str] = {}
    # The toolsets that were running at the time. A recovery waits for them.
    toolsets: tuple[str, ...] = ()
    external_tools: tuple[ExternalTool, ...] = ()
    # Whether its sender gave it deps, which are never stored. Shared ones must not replace them.
    own_deps: bool = False
    screened: Screened | None = None
    # From format 3: the sender's name for the request that brought it.
    request_id: str | None = None
    # From format 3: the ids of the messages that its sender merged into it.
    includes: tuple[str, ...] = ()
    # From format 3: a timed message's time. It waits apart from the queue, until its turn begins.
    due_at: int | None = None
    # From format 3: the call that set this timed message, whose chain its turn joins.
    from_call: str | None = None
    # From format 3: the message whose failed turn this carries on. It then has no content.
    retries: str | None = None


class Declined(_Record, frozen=True, tag="declined"):
    """A message ended before it had passed `before_turn`, so nothing else of it is stored."""

    message_id: str
    ending: Ending


class Dropped(_Record, frozen=True, tag="dropped"):
    """A waiting message will never run."""

    message_id: str
    ending: Ending

    @property
    def refused(self) -> bool:
        """Whether its sender was told that it was not accepted. It then has no outcome."""
        return self.ending.category == "storage"


class Began(_Record, frozen=True, tag="began"):
    """A message's turn started. It also answers the `merged` messages."""

    turn_id: str
    message_id: str
    merged: list[str] = []


class Steered(_Record, frozen=True, tag="steered"):
    """A waiting message joined the running turn."""

    message_id: str


class Heard(_Record, frozen=True, tag="heard"):
    """The turn's next input entered the history, or a hook's rewrite of it did."""

    rewritten: Message | None = None
    history: tuple[Entry, ...] | None = None
    turn_context: Json | None = None


class Updated(_Record, frozen=True, tag="updated"):
    """A client replaced the turn's context and its external tools with these."""

    turn_context: Json
    external_tools: tuple[ExternalTool, ...] = ()


class Planned(_Record, frozen=True, tag="planned"):
    """The `plan` hook's answer, which replaces any earlier plan of the turn."""

    instructions: str | None = None
    tools: list[str] | None = None
    model: str | None = None
    context: Json = {}


class Responded(_Record, frozen=True, tag="responded"):
    """A whole model response. `names` has, by call id, tools' names that were mapped."""

    response: Response
    names: dict[str, str] = {}
    # The requests since the previous response.
    failed: list[FailedRequest] = []


class Prompted(_Record, frozen=True, tag="prompted"):
    """An outside agent is about to be given the turn, which no other process can then carry on."""


class Called(_Record, frozen=True, tag="called"):
    """An outside agent made a call, which joins the turn's latest response."""

    block: ToolCallBlock
    own: OwnCall | None = None
    # Why it must not run.
    fault: str | None = None


class Saved(_Record, frozen=True, tag="saved"):
    """What an outside agent's driver keeps with the session."""

    value: Json


class Used(_Record, frozen=True, tag="used"):
    """The usage of a model request whose response was not kept."""

    model: str
    usage: TokenUsage
    # Whether it was for `agent.compact`, and so is no part of a turn that ran meanwhile.
    outside_turn: bool = False
    # From format 3, as in a `Response`.
    provider: str | None = None
    asked: str | None = None

    @classmethod
    def of(cls, response: Response, usage: TokenUsage) -> "Used":
        """The record of this response's usage."""
        return cls(response.model, usage, provider=response.provider, asked=response.asked)


class Collected(_Record, frozen=True, tag="collected"):
    """An ended call's sub-agent was stopped, having used this much. `None` is out of reach."""

    call_id: str
    usage: TokenUsage | None = None
    # When one that was out of reach is tried again. Without this, no other try follows.
    retry_at: int | None = None


class Timed(_Record, frozen=True, tag="timed"):
    """The turn paused, having used this much of its `timeoutSeconds`."""

    seconds: float


class Corrected(_Record, frozen=True, tag="corrected"):
    """The model was told why its structured answer is invalid."""

    text: str


class Trimmed(_Record, frozen=True, tag="trimmed"):
    """The history overflowed this model's window, and this many tokens of it fitted."""

    model: str
    tokens: int


class Compacted(_Record, frozen=True, tag="compacted"):
    """The model summarised the earlier summary and the messages after it."""

    summary: Summary
    # From format 3: the model that was asked, and when.
    model: str | None = None
    started_at: int | None = None
    provider: str | None = None


class Withheld(_Record, frozen=True, tag="withheld"):
    """The provider refused this part of the entries with these digests, so it is no longer sent."""

    what: Withholdable
    entries: list[str]
    reason: str
    # The error may have been an outage, so later turns try the whole history again.
    unsure: bool = False
    # Such a try was accepted, so this part is sent again.
    undone: bool = False


class Requested(_Record, frozen=True, tag="requested"):
    """A client made a direct call, and named it `message_id`. The last fields are as in `Accepted`.

    Another session may use the same name. So the tool's idempotency key is `key`, which is ours.
    """

    call_id: str
    message_id: str
    key: str
    tool_name: str
    args: Json
    requester: Requester
    trace: dict[str, str] = {}
    toolsets: tuple[str, ...] = ()
    own_deps: bool = False


class Judged(_Record, frozen=True, tag="judged"):
    """The audit record of a decision. The records after it carry the decision out."""

    audit: Audit

    @property
    def call_id(self) -> str:
        """The call's id."""
        return self.audit.tool_call_id


class Allowed(_Record, frozen=True, tag="allowed"):
    """The call may run, with these arguments, on the tool whose input schema has this digest."""

    call_id: str
    args: Json
    hash: str
    schema: str | None = None


class ToolChanged(_Record, frozen=True, tag="toolChanged"):
    """The tool is not as it was when the call was parked, so every yes so far is void."""

    call_id: str
    # Whether the call was sent only to workers that refused it for that reason.
    never_ran: bool = False


class Parked(_Record, frozen=True, tag="parked"):
    """The call waits for an answer or a signal."""

    approval: Approval
    # The digest of the tool's input schema. Without one, the call keeps the digest that it had.
    schema: str | None = None
    # The yeses that still count, and the escalations that the approver may not repeat.
    confirmations: list[Confirmation] = []
    also: list[Escalate] = []
    # From format 3: what its paused sub-agent has used so far.
    usage: TokenUsage | None = None
    # Whether it asks a person, and tells them that an orphan may have made the same call.
    warned: bool = False

    @property
    def call_id(self) -> str:
        """The call's id."""
        return self.approval.tool_call_id


class Backgrounded(_Record, frozen=True, tag="backgrounded"):
    """The call goes on apart from its turn, whose result for it is this note."""

    call_id: str
    note: str
    # Whether it was cut off, and may have run. The note is then an error.
    cut_off: bool = False


class Inherited(_Record, frozen=True, tag="inherited"):
    """A stopped sub-agent's unknown outcomes are now those in `waitingOn`, and these have ended."""

    approval: Approval
    # The sub-agent's.
    adapter_id: str
    settled: list[ToolCallSummary] = []
    # Each of `settled`, as the sub-agent's history shows it.
    calls: list[Call] = []


class Nudged(_Record, frozen=True, tag="nudged"):
    """A parked call's signal came, so it must be checked again."""

    call_id: str


class Rechecked(_Record, frozen=True, tag="rechecked"):
    """After its first `seen` signals, or a yes that was not the last, the call still waits."""

    approval: Approval
    seen: int
    usage: TokenUsage | None = None
    # From format 3, after such a yes: as in `Parked`.
    confirmations: list[Confirmation] = []
    also: list[Escalate] = []

    @property
    def call_id(self) -> str:
        """The call's id."""
        return self.approval.tool_call_id


class Dispatched(_Record, frozen=True, tag="dispatched"):
    """The call is about to be sent, so from here on it may have run."""

    call_id: str
    tool_name: str
    args: Json
    rerunnable: bool = False
    start_by: int | None = None
    delegates_to: str | None = None
    # From format 3. An older call counts as one that may have had an effect.
    read_only: bool = False


class Stored(_Record, frozen=True, tag="stored"):
    """A big result. The state keeps only its position in the journal."""

    sha256: str
    text: str


class Finished(_Record, frozen=True, tag="finished"):
    """A call's one result, and what the call changed."""

    call_id: str
    tool_name: str
    output: str
    is_error: bool = False
    images: list[ImageBlock] = []
    context: ContextChange | None = None
    usage: TokenUsage | None = None
    # Whether the tool reported it after the call had been cut off.
    late: bool = False
    # From format 3: for an error, that the tool never started, may have taken effect, or did.
    status: Literal["cancelled", "unknown", "succeeded"] | None = None
    # From format 3: where the JSON starts in `output`, if the tool returned data and not text.
    json_at: int | None = None
    documents: list[DocumentBlock] = []
    # From format 3: what the tool returned, if a client and not our model is to read it.
    whole: WholeResult | None = None

    @property
    def media(self) -> list[ImageBlock | DocumentBlock]:
        """What the model is sent after `output`."""
        return [*self.images, *self.documents]


class HandedOff(_Record, frozen=True, tag="handedoff"):
    """Another named agent holds the conversation."""

    previous: str
    to: str


class Stopping(_Record, frozen=True, tag="stopping"):
    """The turn must end like this, and starts nothing more."""

    ending: Ending


class Ended(_Record, frozen=True, tag="ended"):
    """The turn's outcome. With `forget`, what it added leaves the history."""

    ending: Ending
    partial: str = ""
    forget: bool = False
    # The requests since its last response.
    failed: list[FailedRequest] = []


class Rewound(_Record, frozen=True, tag="rewound"):
    """This user's message and all after it left the history."""

    message_id: str


class Unsaved(_Record, frozen=True, tag="unsaved"):
    """A turn's end could not be stored in time, so a storage error was announced instead."""

    message_id: str
    ending: Ending


class NoticeDue(_Record, frozen=True, tag="noticeDue"):
    """People are to be told of this wait: that it has begun, or else as a reminder."""

    approval_id: str


class NoticeTried(_Record, frozen=True, tag="noticeTried"):
    """The approval's oldest undelivered notice was delivered, will be retried, or was given up."""

    approval_id: str
    retry_at: int | None = None
    given_up: bool = False


class NoticesLeft(_Record, frozen=True, tag="noticesLeft"):
    """The notices that a deleted session had yet to deliver. It is in a marker's journal."""

    notices: list[Notice]


Record = (
    Opened
    | Upgraded
    | Loaded
    | Released
    | Closed
    | Abandoned
    | Reserved
    | Kept
    | Moved
    | Reopened
    | Configured
    | Accepted
    | Declined
    | Dropped
    | Began
    | Steered
    | Heard
    | Updated
    | Planned
    | Responded
    | Prompted
    | Called
    | Saved
    | Used
    | Collected
    | Inherited
    | Timed
    | Corrected
    | Trimmed
    | Compacted
    | Withheld
    | Requested
    | Judged
    | Allowed
    | Parked
    | Backgrounded
    | Nudged
    | Rechecked
    | ToolChanged
    | Dispatched
    | Stored
    | Finished
    | HandedOff
    | Stopping
    | Ended
    | Rewound
    | Unsaved
    | NoticeDue
    | NoticeTried
    | NoticesLeft
)
CallRecord = (
    Judged
    | Allowed
    | Parked
    | Backgrounded
    | Nudged
    | Rechecked
    | ToolChanged
    | Dispatched
    | Finished
)
NoticeRecord = NoticeDue | NoticeTried | NoticesLeft

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder[Record](Record).decode
