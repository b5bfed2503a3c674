"""`adapter.*`: starting, finding and stopping agents."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from .base import Event, Json, Key, Name, Payload, R, Request, Tenant
from .messages import Call, Message, TokenUsage, ToolCallSummary
from .options import AppendPrompt, Limits, SessionContext, SessionOptions, Settings
from .parked import Approval
from .tools import ToolList

PageSize = Annotated[int, Meta(ge=1, le=10_000)]


class AdapterRequest(Request[R], frozen=True, kw_only=True):
    """A request to one adapter, or to any of its replicas."""

    address: ClassVar[str | None] = "adapter_id"
    adapter_id: Key


class AgentStarted(Payload, frozen=True, kw_only=True):
    """The agent's ids, and that of its first message if it was given one."""

    success: bool
    agent_id: str
    adapter_id: str
    session_id: str
    adapter_session_id: str
    message_id: str | None = None


class StartAgent(SessionOptions, Request[AgentStarted], frozen=True, kw_only=True):
    """Start an agent on a new session, or on a stored one. The answer comes as events.

    `messageId` is that of `initialMessage`: opening a session twice with one id runs it once.
    A fork leaves out the user's message `forkPointMessageId`, and all after it. `clear` names
    stored options that go back to their defaults, unless this request gives them. The mode
    `find` only checks the `principal` and gives the ids: it creates, loads and changes nothing.

    A new session with `deleteAt` is deleted at that time, once it has no work and no parked call.
    One with `reservedUntil` is deleted then if it has had no message, and not by `keep_for` before.
    """

    subject: ClassVar[str] = "adapter.startAgent"
    address: ClassVar[str | None] = "adapter_id"
    adapter_id: Key
    mode: Literal["create", "resume", "fork", "open", "find"] = "create"
    session_id: Name | None = None
    source_session_id: Name | None = None
    fork_point_message_id: Name | None = None
    agent_id: Key | None = None
    initial_message: str | Message | None = None
    message_id: Name | None = None
    session_context: SessionContext | None = None
    clear: list[str] | None = None
    delete_at: Annotated[int, Meta(gt=0, le=2**53)] | None = None
    reserved_until: Annotated[int, Meta(gt=0, le=2**53)] | None = None


class Stopped(Payload, frozen=True):
    """The agent has stopped. `usage` is all that its session has used.

    `unsettled` are the unknown outcomes that stay open, and `settled` how a sub-agent's have ended.
    `calls` has each of `settled` as its history shows it. `success` is false for a sub-agent that
    has yet to stop one of its own, so that these may still change.
    """

    success: bool
    usage: TokenUsage | None = None
    unsettled: list[Approval] = []
    settled: list[ToolCallSummary] = []
    calls: list[Call] = []


class StopAgent(AdapterRequest[Stopped], frozen=True, kw_only=True):
    """Cancel an agent's messages and close its session, which can be resumed later.

    `by` is who stopped it.
    """

    subject: ClassVar[str] = "adapter.stopAgent"
    agent_id: Key
    by: Name | None = None


class AgentInfo(Payload, frozen=True, kw_only=True):
    """An agent. `status` is `idle`, `running`, `paused` or `closed`."""

    agent_id: str
    session_id: str
    adapter_session_id: str
    role: str
    model: str
    status: str


class AgentList(Payload, frozen=True, kw_only=True):
    """A page of agents. `next` is the `after` of the following page."""

    agents: list[AgentInfo]
    next: str | None = None


class ListAgents(AdapterRequest[AgentList], frozen=True, kw_only=True):
    """List the agents that have not been stopped."""

    subject: ClassVar[str] = "adapter.listAgents"
    after: str | None = None
    limit: PageSize = 1000


class AgentFound(Payload, frozen=True):
    """One agent."""

    agent: AgentInfo


class GetAgent(AdapterRequest[AgentFound], frozen=True, kw_only=True):
    """Describe one agent."""

    subject: ClassVar[str] = "adapter.getAgent"
    agent_id: Key


class Capabilities(Payload, frozen=True):
    """What the adapter's provider can do, and the tools that the provider runs itself.

    `unsupported` names what an adapter for an outside agent refuses, such as `rewind`.
    With `needsModel`, a session takes no message unless it names a model of its own.
    """

    capabilities: list[str]
    native_tools: list[str]
    unsupported: list[str] = []
    needs_model: bool = False


class GetCapabilities(AdapterRequest[Capabilities], frozen=True, kw_only=True):
    """Ask what an adapter can do."""

    subject: ClassVar[str] = "adapter.getCapabilities"


class Inference(Payload, frozen=True):
    """A one-shot answer."""

    text: str
    usage: TokenUsage | None = None


class Infer(AdapterRequest[Inference], frozen=True, kw_only=True):
    """Ask the model once, with no tools and no session. A failure's code is its category.

    It has the adapter's hooks, and its prompt, settings and limits under those given here. If a
    hook rejects it, the code is `rejected`. `history` has the messages before the prompt.
    """

    subject: ClassVar[str] = "adapter.infer"
    prompt: str
    model: Name | None = None
    system_prompt: str | AppendPrompt | None = None
    response_schema: Json | None = None
    settings: Settings | None = None
    principal: Json | str | None = None
    tenant: Tenant | None = None
    history: list[Message] = []
    limits: Limits | None = None
    context: Json | None = None


class ModelInfo(Payload, frozen=True, kw_only=True):
    """A model, as far as its provider describes it. Prices are per million tokens."""

    name: str
    friendly_name: str | None = None
    context_window_size: int | None = None
    max_output_tokens: int | None = None
    capabilities: list[str] | None = None
    input_price: float | None = None
    cached_input_price: float | None = None
    output_price: float | None = None


class ModelList(Payload, frozen=True):
    """A page of the endpoint's models. `next` is the `after` of the following page."""

    models: list[ModelInfo]
    next: str | None = None


class ListModels(AdapterRequest[ModelList], frozen=True, kw_only=True):
    """List the endpoint's models. A failure's code is its error category."""

    subject: ClassVar[str] = "adapter.listModels"
    after: str | None = None


class ListAgentTools(AdapterRequest[ToolList], frozen=True, kw_only=True):
    """List the tools that a session would have if it were started with these lists."""

    subject: ClassVar[str] = "adapter.listTools"
    toolsets: list[Key] | None = None
    allowed_tools: list[str] | None = None
    disallowed_tools: list[str] | None = None
    after: str | None = None


class Overflow(Payload, frozen=True, kw_only=True):
    """Marks a reply as shortened. `replica.readOverflow` gives the whole one, of `size` bytes."""

    replica_id: str
    key: str
    size: int


class OverflowPart(Payload, frozen=True):
    """Some bytes of a whole reply's JSON."""

    data: bytes


class ReadOverflow(Request[OverflowPart], frozen=True, kw_only=True):
    """Read a reply that was too large to send, from the byte `offset`."""

    subject: ClassVar[str] = "replica.readOverflow"
    address: ClassVar[str | None] = "replica_id"
    replica_id: Key
    key: Name
    offset: Annotated[int, Meta(ge=0)] = 0


class Forwarded(Payload, frozen=True):
    """The owner's answer to a forwarded request."""

    response: Json


class Forward(Request[Forwarded], frozen=True, kw_only=True):
    """Between replicas only: pass a request to the one that owns its session."""

    subject: ClassVar[str] = "replica.forward"
    address: ClassVar[str | None] = "replica_id"
    replica_id: Key
    request_subject: str
    request: Json
    # From the head that named this owner. An owner that has claimed the session again refuses.
    journal_id: str | None
    length: int


class AdapterEvent(Event, frozen=True, kw_only=True):
    """An event about an adapter."""

    address: ClassVar[str | None] = "adapter_id"
    adapter_id: str
    adapter_name: str


class AdapterInitialized(AdapterEvent, frozen=True, kw_only=True):
    """An adapter is ready for requests."""

    subject: ClassVar[str] = "adapter.initialized"
    capabilities: list[str]


class AdapterSessionEvent(AdapterEvent, frozen=True, kw_only=True):
    """An event about one of an adapter's sessions."""

    agent_id: str
    session_id: str
    adapter_session_id: str


class AdapterSessionCreated(AdapterSessionEvent, frozen=True, kw_only=True):
    """A session was created or forked."""

    subject: ClassVar[str] = "adapter.session.created"
    model: str


class AdapterSessionUsage(AdapterSessionEvent, frozen=True, kw_only=True):
    """A session's total usage, after a model response that reported any."""

    subject: ClassVar[str] = "adapter.session.usage"
    usage: TokenUsage


class AdapterSessionClosed(AdapterSessionEvent, frozen=True, kw_only=True):
    """A session was closed."""

    subject: ClassVar[str] = "adapter.session.closed"
