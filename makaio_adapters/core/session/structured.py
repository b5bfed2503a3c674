"""Structured output: the schema that the model is given, and the check of its answer."""

from functools import lru_cache
from typing import Any

import msgspec

from makaio_adapters.tools.schema import Schema, for_providers
from makaio_contracts import TextBlock
from makaio_contracts.base import Json

from ..connector.base import ToolSpec
from ..connector.draft import too_deep
from ..history import Entry

ANSWER_TOOL = "final_answer"
INSTRUCTION = f"Give your final answer by calling {ANSWER_TOOL}, alone, when you have all you need."


class AnswerFormat:
    """A response schema. Providers take only objects, so any other is wrapped in `value`."""

    def __init__(self, schema: Json) -> None:
        self._schema = Schema(schema)
        self._wrapped = schema.get("type") != "object"
        self.wire = for_providers(_wrap(schema) if self._wrapped else schema)
        self.tool = ToolSpec(ANSWER_TOOL, "Give the final answer.", self.wire)

    def read(self, entry: Entry) -> tuple[Any, str | None]:
        """The answer's value, or what is wrong with it."""
        texts = [part.block.content for part in entry.parts if isinstance(part.block, TextBlock)]
        try:
            value = _json_in(texts[-1].strip() if texts else "")
        except (msgspec.DecodeError, RecursionError) as error:
            return None, f"it is not JSON ({error})"
        if too_deep(value):
            return None, "it is nested too deeply"
        if self._wrapped and isinstance(value, dict) and value.keys() == {"value"}:
            value = value["value"]
        return value, self._schema.fault(value)


def _json_in(text: str) -> Any:
    """The JSON that ends an answer. ModelClient fence it, or put a few words before it."""
    if text.endswith("```"):
        return msgspec.json.decode(text[:-3].partition("```")[2].removeprefix("json"))
    start = 0 if text.startswith(("[", '"')) else max(text.find("{"), 0)
    return msgspec.json.decode(text[start:])


def correction(fault: str) -> str:
    """What the model is told about an invalid answer."""
    return f"That answer is invalid. Fix these errors and answer again: {fault}"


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
