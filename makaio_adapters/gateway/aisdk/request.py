"""What `DefaultChatTransport` sends, and the little of it that counts."""

from typing import Any, Literal

import makaio_contracts as c
from makaio_contracts.base import Name, Payload

from ..actions import Action
from ..errors import invalid
from ..media import inline_source
from ..replay import turns_of
from ..routing import convert
from ..thread import NewMessage, Thread
from .ids import answered_id, client_id, edit_id


class Verdict(Payload, frozen=True):
    """A part's `approval`. `approved` is absent until the user has answered."""

    id: str
    approved: bool | None = None
    reason: str | None = None


class Part(Payload, frozen=True):
    """A part of a message. A call's `input` is left unread."""

    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    tool_call_id: str | None = None
    state: str | None = None
    provider_executed: bool | None = None
    output: Any = None
    error_text: str = ""
    approval: Verdict | None = None


class Message(Payload, frozen=True):
    """A message as the client has it. `parts` are read only if the message counts."""

    id: Name
    role: str
    parts: Any = None


class ChatInput(Payload, frozen=True):
    """`id` is the thread's. `messageId` names the message that is edited or continued."""

    id: str
    messages: list[Message]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


async def decode(thread: Thread, body: ChatInput) -> tuple[Action, list[Part]]:
    """The action, and the parts that the client has of the answer that it continues."""
    if not body.messages:
        raise invalid("There is no message.")
    message = next((m for m in body.messages if m.id == body.message_id), body.messages[-1])
    parts = convert(message.parts, list[Part], "message")
    regenerates = body.trigger == "regenerate-message"
    if message.role == "assistant" and not regenerates:
        return _answers(message, parts), parts
    if message.role != "user":
        raise invalid("Only a user's message can be sent, or have its answer regenerated.")
    content = c.Message(blocks=[_block(p) for p in parts if not p.type.startswith("data-")])
    if regenerates or message.id == body.message_id:
        history = await thread.whole_snapshot()
        return _edit(history, message.id, content, regenerates=regenerates), []
    return Action(message=NewMessage(content, message.id), rejoin=message.id), []


def _answers(message: Message, parts: list[Part]) -> Action:
    answers: dict[str, c.Resolution] = {}
    results: dict[str, c.Result | c.Deny] = {}
    for part in parts:
        match part:
            case Part(state="approval-responded", approval=Verdict(approval_id, True)):
                answers[approval_id] = c.Allow()
            case Part(state="approval-responded", approval=Verdict(approval_id, False, reason)):
                answers[approval_id] = _denial(reason)
            case Part(state="approval-responded"):
                raise invalid("An answer needs `approval.id` and `approval.approved`.")
            case Part(state="output-available", tool_call_id=str(call_id)):
                results[call_id] = c.Result(part.output)
            case Part(state="output-error", tool_call_id=str(call_id)):
                results[call_id] = _denial(part.error_text)
    return Action(answers=answers, results=results, rejoin=answered_id(message.id))


def _denial(reason: str | None) -> c.Deny:
    return c.Deny(reason) if reason else c.Deny()


def _block(part: Part) -> c.Block:
    if part.type == "text":
        return c.TextBlock(part.text)
    if part.type != "file":
        raise invalid("A message holds only text, images and documents.")
    source = inline_source(part.url, part.media_type)
    is_image = source.mime_type.startswith("image/")
    return c.ImageBlock(source) if is_image else c.DocumentBlock(source)


def _edit(history: c.History, shown: str, content: c.Message, *, regenerates: bool) -> Action:
    """Replace the message that the client knows as `shown`, unless this repeats the last edit."""
    sent = [turn.message for turn in turns_of(history) if not turn.message.kind]
    # The history lacks the message if sending it was refused.
    old = next((each for each in sent if client_id(each.id or "") == shown), None)
    was_last_edit = old and old is sent[-1] and old.id != shown
    if old and was_last_edit and not regenerates and old.blocks == content.blocks:
        return Action(rejoin=old.id)
    return Action(message=NewMessage(content, edit_id(shown), replaces=old.id if old else None))
