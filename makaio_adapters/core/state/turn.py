"""One user message's steps and calls, as state. No I/O."""

from dataclasses import dataclass, field
from typing import Literal

from makaio_contracts import (
    Approval,
    Citation,
    Limits,
    Message,
    TokenUsage,
    ToolCallBlock,
    ToolCallSummary,
    ToolOutputBlock,
)
from makaio_contracts.base import Json

from ..history import Entry, Part, Response
from .records import Accepted, Dispatched, Ending, Finished

DEFAULT_LIMITS = Limits(max_steps=10, max_output_retries=2)


@dataclass(slots=True)
class Call:
    """A tool call, from the response that made it to its one result."""

    block: ToolCallBlock
    opaque: object
    # The tool's own name. The model may have been given another.
    name: str
    # Its place among the turn's calls, from 1.
    number: int
    fault: str | None
    # What would run, which an approver may have changed.
    args: Json
    hash: str = ""
    # Whether an approver or a person changed the arguments. Mending them is no change.
    edited: bool = False
    stage: Literal["new", "parked", "allowed", "dispatched", "done"] = "new"
    approval: Approval | None = None
    parkings: int = 0
    signals: int = 0
    signals_seen: int = 0
    dispatched: Dispatched | None = None
    result: Finished | None = None

    @property
    def id(self) -> str:
        """Our id for the call."""
        return self.block.tool_call_id

    @property
    def runnable(self) -> bool:
        """Whether there is something to do for it now."""
        return self.signals > self.signals_seen if self.approval else self.stage != "done"

    @property
    def delegated(self) -> bool:
        """Whether it is parked because its sub-agent is."""
        return self.approval is not None and self.approval.kind == "subagent"

    def failed(self, why: str) -> Finished:
        """An error result, which says so if the tool may have run."""
        caveat = " The tool may have run." if self.dispatched else ""
        return Finished(self.id, self.name, why + caveat, is_error=True)


@dataclass(slots=True)
class Turn:
    """The running or parked turn."""

    id: str
    message: Accepted
    # Messages that are part of the turn and not yet of the history.
    inputs: list[Accepted]
    # The history's length before the turn.
    start: int
    # The waiting messages that came before its own. They join it unless a hook rejects them.
    earlier: list[str]
    # Where its own message is in the history.
    message_at: int | None = None
    # The `turnContext` of all inputs so far.
    turn_context: Json = field(default_factory=dict)
    steps: int = 0
    corrections: int = 0
    # The part of `timeoutSeconds` that it had used when it last paused.
    seconds_used: float = 0
    usage: TokenUsage | None = None
    response: Response | None = None
    # The latest response's calls, until all have results.
    calls: dict[str, Call] = field(default_factory=dict)
    summaries: list[ToolCallSummary] = field(default_factory=list)
    citations: list[Citation] = field(default_factory=list)
    # Whether any of its calls may have run.
    dispatched: bool = False
    ending: Ending | None = None
    # For each failed call that may have left a sub-agent behind, that agent's adapter.
    orphans: dict[str, str] = field(default_factory=dict)

    @property
    def about(self) -> tuple[str, str]:
        """The message id and turn id for its events."""
        return self.message.message_id, self.id

    @property
    def approvals(self) -> list[Approval]:
        """The parked calls."""
        return [call.approval for call in self.calls.values() if call.approval]

    @property
    def paused(self) -> bool:
        """Whether it has only parked calls left, and so waits for an answer."""
        calls = self.calls.values()
        return bool(calls) and not self.ending and not any(call.runnable for call in calls)

    def respond(self, response: Response, names: dict[str, str]) -> None:
        """Start a step with this response."""
        self.steps += 1
        self.response = response
        self.citations += response.citations
        for part in response.entry.parts:
            if isinstance(block := part.block, ToolCallBlock):
                key = block.tool_call_id
                number = len(self.summaries) + len(self.calls) + 1
                name, fault = names.get(key, block.name), response.faults.get(key)
                self.calls[key] = Call(block, part.opaque, name, number, fault, block.args)

    def results(self) -> Entry | None:
        """Once every call has its result, close the step and return them, in the calls' order."""
        done = [(call, call.result) for call in self.calls.values() if call.result]
        if len(done) < len(self.calls) or not self.response:
            return None
        parts = []
        for call, result in done:
            parts.append(
                Part(ToolOutputBlock(call.id, result.output, result.is_error), call.opaque)
            )
            parts += [Part(image) for image in result.images]
            self.summaries.append(
                ToolCallSummary(call.id, call.name, call.args, result.output, not result.is_error)
            )
        self.calls = {}
        return Entry("tool", parts, self.response.entry.origin)

    def exceeded(self, limits: Limits) -> str | None:
        """The limit that forbids another model request, if one does."""
        if limits.max_tool_calls is not None and len(self.summaries) > limits.max_tool_calls:
            return f"maxToolCalls ({limits.max_tool_calls})"
        if limits.max_steps and self.steps >= limits.max_steps:
            return f"maxSteps ({limits.max_steps})"
        spent = self.usage.total_tokens if self.usage else 0
        if limits.max_total_tokens and spent >= limits.max_total_tokens:
            return f"maxTotalTokens ({limits.max_total_tokens})"
        return None


@dataclass(frozen=True, slots=True)
class TurnSpan:
    """What a tracer is told about a turn."""

    adapter_id: str
    agent_id: str
    session_id: str
    turn_id: str
    agent_name: str | None
    provider: str
    model: str
    message: Message
