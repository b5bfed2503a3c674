"""Passes all that a client says through the hook `before_turn`.

A client's words come in several places: its message, the text and the names of its attachments, the
message's `turnContext`, every message of an injected history, and its answer to an external tool. A
hook that saw only the first would redact a card number, and a chat front end would send it again in
its next request's history. So the hook is called once for each, and what it returns replaces it.
"""

import asyncio
import re
import traceback
from base64 import b64encode
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from makaio_adapters.bus.callers import Caller
from makaio_adapters.bus.tasks import result_of
from makaio_adapters.log import logger
from makaio_contracts import (
    Base64Source,
    Block,
    Deny,
    DocumentBlock,
    ImageBlock,
    Message,
    ReasoningBlock,
    Result,
    TextBlock,
    ToolCallBlock,
    ToolOutputBlock,
)
from makaio_contracts.base import Json

from ..attachments import text_of
from ..errors import Rejected, TurnError, safe_text
from ..history import Entry
from ..hooks import Reject, Respond
from ..state.records import Accepted, Ending, Screened
from ..state.state import State
from .hook_runner import checked_copy, copied, fail_turn_on_error, hook_context
from .inputs import check_message
from .runtime import Runtime

# An error that shares this many characters in a row with a message may be quoting it.
_QUOTE_LENGTH = 3
_REMOVED = "[Removed.]"
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


class Screener:
    """The hook, with one sender's ContextVars and deps. `agent` is the named agent that answers."""

    def __init__(
        self, runtime: Runtime, session_id: str, state: State, sender: Caller, agent: str | None
    ) -> None:
        self._runtime = runtime
        self._session_id = session_id
        self._state = state
        self._sender = sender
        self._agent = agent

    async def message(self, sent: Accepted) -> Accepted | Ending:
        """The message as the hook leaves it, or how it ends."""
        try:
            return await self._message(sent)
        except TurnError as error:
            outcome = "rejected" if isinstance(error, Rejected) else "error"
            return Ending(outcome, str(error), error.category)

    async def _message(self, sent: Accepted) -> Accepted:
        message, answer = await self._with_attachments(sent.message, sent.message_id, sent)
        context = sent.turn_context
        if context:
            passed = await self.turn_context(context, sent)
            if isinstance(passed, Respond):
                context, answer = None, passed.text if answer is None else answer
            else:
                context = passed
        history = tuple(await self.history(sent.history, sent))
        screened = Screened(self._agent, answer)
        return replace(
            sent, message=message, turn_context=context, history=history, screened=screened
        )

    async def _with_attachments(
        self, message: Message, message_id: str | None, sent: Accepted | None
    ) -> tuple[Message, str | None]:
        """A message and then its attachments as the hook leaves them, and its first answer."""
        if self._runtime.hooks.before_turn is None:
            return message, None
        answers: list[str] = []

        async def passed(shown: Message) -> Message | None:
            if isinstance(verdict := await self._ask(shown, sent), Respond):
                answers.append(verdict.text)
                return None
            return verdict

        async def rewritten(text: str, kind: str) -> str:
            verdict = await passed(_as_message(text, kind))
            return verdict.text if verdict else text

        message, blocks = await passed(replace(message, id=message_id)) or message, []
        for block in message.blocks:
            if isinstance(block, ImageBlock | DocumentBlock):
                block = await _attachment(block, rewritten)
            blocks.append(block)
        return replace(message, blocks=blocks), answers[0] if answers else None

    async def turn_context(
        self, context: Json, sent: Accepted | None, kind: str = "context"
    ) -> Json | Respond:
        """The hook gets it as JSON, after each string that an escape would hide from a pattern."""
        text, rewrites = msgspec.json.encode(context).decode(), {}
        for quoted in dict.fromkeys(each for each in _JSON_STRING.findall(text) if "\\" in each):
            verdict = await self._ask(_as_message(msgspec.json.decode(quoted), kind), sent)
            if isinstance(verdict, Respond):
                return verdict
            if verdict:
                rewrites[quoted] = msgspec.json.encode(verdict.text).decode()
        if rewrites:
            text = _JSON_STRING.sub(lambda found: rewrites.get(found[0], found[0]), text)
            context = _context_of(text)
        verdict = await self._ask(_as_message(text, kind), sent)
        return _context_of(verdict.text) if isinstance(verdict, Message) else verdict or context

    async def history(self, entries: Sequence[Entry], sent: Accepted | None) -> list[Entry]:
        """An injected history, without the user's messages that the hook rejects."""
        if self._runtime.hooks.before_turn is None:
            return list(entries)
        kept = []
        for entry in entries:
            with suppress(Rejected):
                if entry.role == "user":
                    message, _ = await self._with_attachments(entry.message(), None, sent)
                    entry = entry if message == entry.message() else Entry.of(message)
                else:
                    parts = [
                        replace(p, block=await self._block(p.block, sent)) for p in entry.parts
                    ]
                    entry = replace(entry, parts=parts)
                kept.append(entry)
        return kept

    async def answer(self, given: Result | Deny, sent: Accepted | None) -> Result | Deny:
        """A user's answer to an external tool. What is rejected is removed, and the call ends."""
        if self._runtime.hooks.before_turn is None:
            return given
        text = partial(self._text, sent=sent)
        if isinstance(given, Deny):
            return replace(given, message=await text(given.message, "answer"))
        if isinstance(given.output, str):
            output = await text(given.output, "answer")
        else:
            data = await self._data({"result": given.output}, "answer", sent)
            output = data.get("result", data or _REMOVED)
        media = [await _attachment(each, text) for each in given.media]
        return replace(given, output=output, media=media)

    async def _block(self, block: Block, sent: Accepted | None) -> Block:
        """A block in another role. One that is rejected is emptied, so each call keeps a result."""
        match block:
            case TextBlock() | ReasoningBlock():
                return replace(block, content=await self._text(block.content, "history", sent))
            case ToolOutputBlock():
                return replace(block, output=await self._text(block.output, "history", sent))
            case ToolCallBlock() if block.args:
                return replace(block, args=await self._data(block.args, "history", sent))
            case ImageBlock() | DocumentBlock():
                return await _attachment(block, partial(self._text, sent=sent))
        return block

    async def _data(self, data: Json, kind: str, sent: Accepted | None) -> Json:
        try:
            passed = await self.turn_context(data, sent, kind)
        except Rejected:
            return {}
        return data if isinstance(passed, Respond) else passed

    async def _text(self, text: str, kind: str, sent: Accepted | None) -> str:
        try:
            verdict = await self._ask(_as_message(text, kind), sent) if text.strip() else None
        except Rejected:
            return _REMOVED
        return verdict.text if isinstance(verdict, Message) else text

    async def _ask(self, message: Message, sent: Accepted | None) -> Message | Respond | None:
        """Call the hook once. It may raise `Rejected`."""
        if (hook := self._runtime.hooks.before_turn) is None:
            return None
        try:
            ctx = hook_context(self._runtime, self._session_id, self._state, sent, self._agent)
            verdict = await self._sender.run(result_of(hook, ctx, copied(message, Message)))
        except Exception as error:
            why = f"The hook before_turn failed: {_without_quotes(error, message)}"
            # A traceback's lines are code, so they hold nothing of the message.
            where = "".join(traceback.format_tb(error.__traceback__))
            logger(session_id=self._session_id).error(why, where=where)
            raise TurnError("internal", why) from None
        if isinstance(verdict, Reject):
            raise Rejected("content_filter", safe_text(verdict.reason))
        with fail_turn_on_error("before_turn"):
            if verdict is None:
                return None
            if isinstance(verdict, Respond):
                return Respond(copied(verdict.text, str))
            if isinstance(verdict, str):
                verdict = Message(blocks=[TextBlock(verdict)])
            verdict = checked_copy(verdict, Message, "a Message, text, Respond, Reject")
            rewritten = Message(role=verdict.role, blocks=verdict.blocks)
            if rewritten == message:
                return None
            check_message(rewritten, self._runtime.models.capabilities)
            return rewritten


async def _attachment(
    block: ImageBlock | DocumentBlock, rewritten: Callable[[str, str], Awaitable[str]]
) -> ImageBlock | DocumentBlock:
    """An attachment with its name and its text as `rewritten(text, kind)` leaves them."""
    if block.name:
        block = replace(block, name=await rewritten(block.name, "file_name"))
    text = await asyncio.to_thread(text_of, block)
    if text and (new := await rewritten(text, "attachment")) != text:
        block = replace(block, source=Base64Source(b64encode(new.encode()).decode(), "text/plain"))
    return block


def _as_message(text: str, kind: str) -> Message:
    return Message(blocks=[TextBlock(text)], kind=kind)


def _context_of(text: str) -> Json:
    """A rewritten `turnContext`. A redaction may have left it no JSON object."""
    try:
        return msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, RecursionError):
        return {"context": text}


def _without_quotes(error: Exception, message: Message) -> str:
    """Describe the error, which will be stored, with nothing of the message that caused it."""
    media = [each for each in message.blocks if isinstance(each, ImageBlock | DocumentBlock)]
    attached = [
        b.source.data if isinstance(b.source, Base64Source) else b.source.url for b in media
    ]
    attached += filter(None, [*(block.name for block in media), *map(text_of, media)])
    said, words = "".join([message.text, *attached]).casefold(), safe_text(error)
    size, lower = min(_QUOTE_LENGTH, len(said)), words.casefold()
    runs = {lower[at : at + size] for at in range(len(lower) - size + 1)}
    if any(run in said for run in runs):
        words = "its text is left out, as it may quote the message."
    return f"{type(error).__name__}: {words}"
