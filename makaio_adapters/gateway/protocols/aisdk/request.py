"""What `DefaultChatTransport` sends, and the action that it asks for."""

from typing import Any, Literal

import makaio_contracts as c
from makaio_adapters.client.follow.replay import turns_of
from makaio_contracts.base import Name, Payload

from ...errors import HttpError, invalid
from ...http.routing import convert
from ...threads.actions import Action, denial
from ...threads.message import NewMessage, inline_source, unknown_part
from ...threads.thread import Thread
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
    """`id` is the thread's. `messageId` names what is edited, continued or regenerated."""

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
    if regenerates:
        answered = answered_id(body.message_id or "")
        return await _regenerate(thread, message.id, content, answered), []
    if message.id == body.message_id:
        return await _edit(thread, message.id, content), []
    return Action(message=NewMessage(content, message.id), rejoin=message.id), []


def _answers(message: Message, parts: list[Part]) -> Action:
    answers: dict[str, c.Resolution] = {}
    results: dict[str, c.Result | c.Deny] = {}
    for part in parts:
        match part:
            case Part(state="approval-responded", approval=Verdict(approval_id, True)):
                answers[approval_id] = c.Allow()
            case Part(state="approval-responded", approval=Verdict(approval_id, False, reason)):
                answers[approval_id] = denial(reason)
            case Part(state="approval-responded"):
                raise invalid("An answer needs `approval.id` and `approval.approved`.")
            case Part(state="output-available", tool_call_id=str(call_id)):
                results[call_id] = c.Result(part.output)
            case Part(state="output-error", tool_call_id=str(call_id)):
                results[call_id] = denial(part.error_text)
    return Action(answers=answers, results=results, rejoin=answered_id(message.id))


def _block(part: Part) -> c.Block:
    if part.type == "text":
        return c.TextBlock(part.text)
    if part.type != "file":
        raise unknown_part()
    source = inline_source(part.url, part.media_type)
    is_image = source.mime_type.startswith("image/")
    return c.ImageBlock(source) if is_image else c.DocumentBlock(source)


async def _sent(thread: Thread) -> dict[str, c.Message]:
    """The user's messages in order, by the ids that the client knows."""
    sent = (turn.message for turn in turns_of(await thread.whole_snapshot()))
    return {client_id(each.id or ""): each for each in sent if not each.kind}


async def _edit(thread: Thread, shown: str, content: c.Message) -> Action:
    """Replace the message that the client knows as `shown`, unless this repeats the last edit."""
    sent = await _sent(thread)
    old = sent.get(shown)
    edited = old.id if old and old.id != shown and shown == next(reversed(sent)) else None
    if edited and await thread.is_repeat(NewMessage(content, edited)):
        return Action(rejoin=edited)
    return await _replace(thread, old, shown, content)


async def _regenerate(
    thread: Thread, shown: str, content: c.Message, answered: str | None
) -> Action:
    """`answered` is the message whose answer the client named. It identifies a repeated request."""
    old = (await _sent(thread)).get(shown)
    if old is None or old.id is None or answered in (None, old.id):
        return await _replace(thread, old, shown, content)
    if await thread.is_repeat(NewMessage(content, old.id)):
        return Action(rejoin=old.id)
    raise HttpError(404, "unknown_message", "That message has been edited. Load the thread again.")


async def _replace(thread: Thread, old: c.Message | None, shown: str, content: c.Message) -> Action:
    """The new id follows from the old one, so that a request which is sent twice runs once."""
    replaces = old.id if old else None
    # The history also lacks a message that the gateway, a hook or the provider refused.
    if old is None and (found := await thread.knows(shown)) and not _was_refused(found):
        raise HttpError(404, "unknown_message", "That message is gone. Load the thread again.")
    message_id = edit_id(shown, replaces or shown)
    while (found := await thread.knows(message_id)) and _was_refused(found):
        message_id = edit_id(shown, message_id)
    return Action(message=NewMessage(content, message_id, replaces=replaces), rejoin=message_id)


def _was_refused(found: c.MessageResult) -> bool:
    done = found.result
    return (
        done is not None and done.outcome != "completed" and not (done.message or done.tool_calls)
    )
