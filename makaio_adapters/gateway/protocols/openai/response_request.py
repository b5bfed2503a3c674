"""A request for a response, and the action that it asks for."""

from typing import Any

import makaio_contracts as c
from makaio_adapters.ids import new_id
from makaio_contracts.base import Json, Name

from ...errors import invalid
from ...http.routing import convert
from ...threads.actions import Action, denial
from ...threads.message import NewMessage
from .messages import Body, message_of, text_of


class ConversationRef(Body, frozen=True):
    """Its id is a thread's."""

    id: str


class Tool(Body, frozen=True):
    """Only a `function` counts, which the client runs."""

    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None


class ResponseRequest(Body, frozen=True):
    """The client's instructions and settings are left unread."""

    input: str | list[Json]
    model: str | None = None
    conversation: str | ConversationRef | None = None
    previous_response_id: str | None = None
    tools: list[Tool] | None = None
    stream: bool | None = None
    background: bool | None = None


class _ApprovalResponse(Body, frozen=True):
    approval_request_id: Name
    approve: bool
    reason: str | None = None


class _CallOutput(Body, frozen=True):
    call_id: Name
    output: Any


def action_of(body: ResponseRequest) -> Action:
    """The last item if it is a user's message, the answers to approvals, and the tools' results."""
    items = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
    said = [each for each in items if each.get("role") not in ("system", "developer")]
    new = said and said[-1].get("role") == "user"
    answers = [each for each in items if each.get("type") == "mcp_approval_response"]
    outputs = [each for each in items if each.get("type") == "function_call_output"]
    if not (new or answers or outputs):
        raise invalid("The input must end with a user's message, or answer a call.")
    return Action(
        message=_new_message(said[-1].get("content"), body.tools or []) if new else None,
        answers={
            each.approval_request_id: c.Allow() if each.approve else denial(each.reason)
            for each in convert(answers, list[_ApprovalResponse], "mcp_approval_response")
        },
        results={
            each.call_id: c.Result(text_of(each.output))
            for each in convert(outputs, list[_CallOutput], "function_call_output")
        },
    )


def _new_message(content: Any, tools: list[Tool]) -> NewMessage:
    functions = [
        c.ExternalTool(
            name=t.name, description=t.description or "", input_schema=t.parameters or {}
        )
        for t in tools
        if t.type == "function"
    ]
    return NewMessage(message_of(content), new_id("msg"), tools=functions)
