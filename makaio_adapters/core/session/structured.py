"""Structured output: the schema that the model is given, and the check of its answer.

Models do not always answer with bare JSON. One may write "Here you are:" and then a code fence, so
the value is looked for in the text, and an answer that holds two different values is refused. The
value is then judged: see answer.py. A fault goes back to the model, to be corrected.
"""

from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import msgspec

from makaio_adapters.tools.schema import Schema, for_providers
from makaio_adapters.tools.schema.budget import in_thread
from makaio_contracts import CheckOutput, TextBlock
from makaio_contracts.base import Json

from ..connector.base import ToolSpec
from ..connector.draft import too_deep
from ..errors import TurnError, safe_text
from ..history import Response
from ..state.state import State
from ..state.turn import Turn
from . import json_text

ANSWER_TOOL = "final_answer"
INSTRUCTION = f"Give your final answer by calling {ANSWER_TOOL}, alone, when you have all you need."
_SHORT_CHARS = 16 * 1024
_NOT_JSON = (msgspec.DecodeError, RecursionError)


class _Unreadable(Exception):
    """No value can be read from an answer. The message says why."""


class AnswerFormat:
    """A response schema. Providers take only objects, so any other is wrapped in `value`."""

    def __init__(self, schema: Json) -> None:
        is_typed = schema.pop(CheckOutput.keyword, None) is True
        self._schema = Schema(schema)
        self._wrapped = schema.get("type") != "object"
        kinds = [each.get("type") for each in schema.get("anyOf", [schema]) if type(each) is dict]
        self._takes_prose = is_typed and "string" in kinds
        self.wire = for_providers(_wrap(schema) if self._wrapped else schema)
        self.tool = ToolSpec(ANSWER_TOOL, "Give the final answer.", self.wire)

    async def check(self, response: Response) -> tuple[Any, str | None]:
        """The answer's value, and why it cannot be read or does not fit the schema."""
        value, fault = await self.read(response)
        return value, fault or await self.fault_of(value)

    async def fault_of(self, value: object) -> str | None:
        """Why the value does not fit the schema."""
        return await self._schema.check(value)

    def text_of(self, value: object) -> str:
        """An answer with this value, as the model would write it."""
        if self._takes_prose and isinstance(value, str):
            return value
        return msgspec.json.encode({"value": value} if self._wrapped else value).decode()

    async def read(self, response: Response) -> tuple[Any, str | None]:
        """The answer's value, or why none can be read.

        A refusal or a cut answer raises `TurnError`, since asking again would not help.
        """
        parts = [p for p in response.entry.parts if not p.provider_only]
        texts = [part.block.content for part in parts if isinstance(part.block, TextBlock)]
        # The answer is the last block, unless citations have split it.
        text = (response.entry.text if response.citations else "".join(texts[-1:])).strip()
        _check_finished(response.finish_reason, text)
        try:
            return await self._value_in(text), None
        except _Unreadable as error:
            return None, str(error)

    async def _value_in(self, text: str) -> Any:
        """Anything but a short, plain object is read in a thread, since that can be slow."""
        if text.startswith("{") and len(text) <= _SHORT_CHARS:
            with suppress(_Unreadable):
                return self._decode(text)
        return await in_thread(partial(self._read, text))

    def _read(self, text: str) -> Any:
        if self._takes_prose and text and not json_text.opens_object(text):
            return self._read_prose(text)
        for whole in (text, json_text.fenced(text)):
            with suppress(_Unreadable):
                return self._decode(whole or "")
        spans = json_text.spans(text)
        if not self._wrapped:
            # Beside an object, a list such as the references [1, 2] is part of the words.
            spans = [each for each in spans if "{" in each] or spans
        *others, longest = sorted(spans, key=len) or [text]
        value = self._decode(longest)
        if any(self._fits(other) and self._decode(other) != value for other in others):
            raise _Unreadable("it holds more than one JSON value. Give only the answer")
        return value

    def _read_prose(self, text: str) -> Any:
        """For a schema that allows a string: the text itself, unless it holds an answer as JSON."""
        all_fenced = text.startswith("```") and text.endswith("```")
        inside = (json_text.fenced(text) or "").strip() if all_fenced else None
        spans = json_text.spans(text)
        answers = [s for s in spans if s == inside or s[1:].lstrip().startswith('"value"')]
        return next((self._decode(each) for each in (text, *answers) if self._fits(each)), text)

    def _fits(self, text: str) -> bool:
        try:
            return not self._schema.fault(self._decode(text))
        except _Unreadable:
            return False

    def _decode(self, text: str) -> Any:
        try:
            value = msgspec.json.decode(text)
        except _NOT_JSON as error:
            raise _Unreadable(f"it is not JSON ({error})") from None
        if too_deep(value):
            raise _Unreadable("it is nested too deeply")
        wrapped = self._wrapped and isinstance(value, dict) and value.keys() == {"value"}
        return value["value"] if wrapped else value


def _check_finished(reason: str, text: str) -> None:
    if reason == "refusal":
        raise TurnError("content_filter", f"The model refused to answer. {safe_text(text)}".strip())
    if reason == "content_filter":
        raise TurnError("content_filter", "The provider's content filter stopped the answer.")
    if reason == "length":
        with suppress(*_NOT_JSON):
            # The limit may have come just after the closing bracket.
            if isinstance(msgspec.json.decode(text), dict | list):
                return
        raise TurnError(
            "limit",
            "The answer was cut off at the token limit (finish reason `length`). Raise "
            "maxTokens in `settings`, or ask for less.",
        )


def correction(fault: str) -> str:
    """What the model is told about an invalid answer."""
    return f"That answer is invalid. Fix these errors and answer again: {fault}"


def schema_of(state: State, turn: Turn) -> Json | None:
    """The schema that this turn's answer must fit."""
    schema = turn.message.response_schema
    return state.options.response_schema if schema is None else schema


def format_of(state: State, turn: Turn) -> AnswerFormat | None:
    """The format that this turn's answer must have."""
    return None if (schema := schema_of(state, turn)) is None else answer_format(schema)


def answer_format(schema: Json) -> AnswerFormat:
    """The format for a schema. Raises `ValueError` if the schema is invalid."""
    return _compiled(msgspec.json.encode(schema))


@lru_cache(maxsize=64)
def _compiled(schema: bytes) -> AnswerFormat:
    return AnswerFormat(msgspec.json.decode(schema))


def _wrap(schema: Json) -> Json:
    # Local `$ref`s start from the root, so the definitions stay there.
    shared: Json = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    value = {key: each for key, each in schema.items() if key not in shared}
    return {
        "type": "object",
        "properties": {"value": value},
        "required": ["value"],
        "additionalProperties": False,
        **shared,
    }
