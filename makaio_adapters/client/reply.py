"""What asking an agent gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from makaio_contracts import Approval, Citation, MessageResult, TokenUsage, ToolCallSummary

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Reply(Generic[T]):
    """A message's outcome: `completed`, `cancelled`, `superseded` or `merged`; or `paused`."""

    message_id: str
    outcome: str
    text: str = ""
    # The structured answer, of the `output_type` if one was given. It is None until completed.
    output: T
    # The model that gave the turn's last response.
    model: str | None = None
    usage: TokenUsage | None = None
    tool_calls: list[ToolCallSummary] = field(default_factory=list)
    # The sources that the model cited in this turn.
    citations: list[Citation] = field(default_factory=list)
    finish_reason: str | None = None
    # Why the turn did not complete, if more is known than its outcome.
    error: str | None = None
    # What a paused turn waits for, its sub-agents' approvals included. After the turn has ended,
    # its background calls that still wait.
    approvals: list[Approval] = field(default_factory=list)


class AgentError(Exception):
    """A turn failed or was rejected. `reply` has what it got to."""

    def __init__(self, category: str, message: str, reply: Reply[None]) -> None:
        super().__init__(message)
        self.category = category
        self.reply = reply

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.category, str(self), self.reply), vars(self)


def reply_of(message_id: str, found: MessageResult) -> Reply[Any]:
    """The reply to a message that is complete or paused. A failure is raised."""
    if (done := found.result) is None:
        approvals = answerable(found.approvals)
        return Reply(message_id=message_id, outcome="paused", output=None, approvals=approvals)
    reply = Reply(
        message_id=message_id,
        outcome=done.outcome,
        text=done.message or "",
        output=done.output,
        model=done.model,
        usage=done.usage,
        tool_calls=done.tool_calls,
        citations=done.citations,
        finish_reason=done.finish_reason,
        error=done.error,
        approvals=answerable(done.approvals),
    )
    if done.outcome in ("error", "rejected"):
        raise AgentError(done.error_category or "internal", done.error or done.outcome, reply)
    return reply


def answerable(approvals: Sequence[Approval]) -> list[Approval]:
    """The approvals that a person can answer: a sub-agent's stand in for its call."""
    return [leaf for each in approvals for leaf in answerable(each.waiting_on) or [each]]
