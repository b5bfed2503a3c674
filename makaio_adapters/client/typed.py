"""`output_type`: a Python type as a response schema, and an answer as that type."""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from makaio_contracts import SessionContext
from makaio_contracts.base import Json

from .reply import AgentError, Reply

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class Mistyped(AgentError):
    """The answer fits the type's JSON Schema, and the type's own validators refuse it."""

    def __init__(self, fault: str, reply: Reply[Any]) -> None:
        super().__init__("invalid_output", f"The answer does not fit its type: {fault}", reply)
        self.correction = f"That answer is invalid. Fix these errors and answer again: {fault}"


@lru_cache(maxsize=256)
def _adapter(kind: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


@lru_cache(maxsize=256)
def schema_of(kind: Any) -> Json:
    """The JSON Schema of anything that pydantic can validate."""
    return _adapter(kind).json_schema()


def continuing(send: Json) -> Json:
    """A message's options for its correction, which must not repeat a history or undo a handoff."""
    given = send.get("session_context") or {}
    facts = given.turn_context if isinstance(given, SessionContext) else given.get("turnContext")
    return send | {"session_context": {"turnContext": facts}, "active_agent": None}


def joined(earlier: Reply[Any], later: Reply[Any]) -> Reply[Any]:
    """A correction's reply, with the usage and the calls that came before it."""
    usage = earlier.usage + later.usage if earlier.usage else later.usage
    return replace(later, usage=usage, tool_calls=earlier.tool_calls + later.tool_calls)


def parse_output(reply: Reply[Any], kind: Any) -> Reply[Any]:
    """The reply with its output as that type."""
    from pydantic import ValidationError

    try:
        return replace(
            reply, output=_adapter(kind).validate_json(msgspec.json.encode(reply.output))
        )
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc'])) or '$'}: {e['msg']}" for e in error.errors()[:10])
        raise Mistyped("; ".join(faults), replace(reply, output=None)) from None
