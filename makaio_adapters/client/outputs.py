"""Checks a typed answer where its Python type is: in the process that sent the message.

The adapter has only the type's JSON Schema, which cannot run a validator. Say a `Query` refuses
`DROP TABLE t` in a validator. That answer fits the schema, so the adapter alone would accept it.

So the client remembers each message's `output_type` and `validate`, and answers the adapter's
`agent.checkOutput` for it. A fault goes back to the model within the same turn. If no client is
listening then, the schema decides, and the answer is validated when it is read.
"""

import asyncio
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from makaio_adapters.bus import Bus, Subscription
from makaio_adapters.bus.tasks import result_of
from makaio_contracts import CheckOutput, OutputChecked, SessionContext
from makaio_contracts.base import Json

from .reply import Reply
from .typed import Mistyped, OutputType, output_type_of

MAX_REMEMBERED = 1000


@dataclass
class Expected:
    """What one message's answer must be."""

    kind: OutputType
    validate: Callable[[Any], object] | None = None
    # Whether the message had deps of its own.
    own_deps: bool = False
    # The message's options, under their wire names.
    options: Json = field(default_factory=dict)
    # For a correction: the message that it corrects, its number, and the replies before it.
    first: str | None = None
    number: int = 0
    earlier: Reply[Any] | None = None
    # The sender's ContextVars, for the type's validators, until the answer is accepted.
    context: Context | None = field(default_factory=copy_context)
    handler: Subscription | None = None
    # The accepted answer's JSON, its `validate` and its value, so that the validators run once.
    _accepted: tuple[bytes, object, Any] | None = None
    # What a validator raised that was no fault of the answer's. The caller gets it.
    _failure: Exception | None = None

    async def check(self, request: CheckOutput) -> OutputChecked:
        """Tell the adapter whether the type and `validate` accept an answer."""
        validate = self.validate
        try:
            value = await asyncio.create_task(self._value(request.output), context=self.context)
            self._accepted = msgspec.json.encode(request.output), validate, value
        except Mistyped as error:
            return OutputChecked(fault=str(error))
        except Exception as error:
            self._failure = error
        self.finish()
        return OutputChecked()

    async def parse(self, reply: Reply[Any]) -> Reply[Any]:
        """The reply with its output as the type, or `Mistyped`."""
        accepted, failure = self._accepted, self._failure
        self._accepted = self._failure = None
        if failure:
            raise failure
        if accepted and accepted[:2] == (msgspec.json.encode(reply.output), self.validate):
            return replace(reply, output=accepted[2])
        return replace(reply, output=await self._value(reply.output))

    async def _value(self, answer: object) -> Any:
        value = self.kind.parse(answer)
        if self.validate is None:
            return value
        try:
            result = await result_of(self.validate, value)
        except ValueError as error:
            raise Mistyped(str(error) or "It was not accepted.") from error
        if isinstance(result, bool) and not isinstance(value, bool):
            raise TypeError("validate returned a bool. To reject an answer, raise ValueError.")
        return value if result is None else result

    def joined(self, reply: Reply[Any]) -> Reply[Any]:
        """A correction's reply, with the usage and the calls that came before it."""
        if (earlier := self.earlier) is None:
            return reply
        usage = earlier.usage + reply.usage if earlier.usage else reply.usage
        return replace(reply, usage=usage, tool_calls=earlier.tool_calls + reply.tool_calls)

    def stop_listening(self) -> None:
        """Take no more of the adapter's questions on this bus."""
        if self.handler:
            self.handler.close()
            self.handler = None

    def finish(self) -> None:
        """No more answers will come."""
        self.stop_listening()
        self.context = None


class Outputs:
    """What is expected of the latest messages, by their `CheckOutput.key_for`."""

    def __init__(self, limit: int = MAX_REMEMBERED) -> None:
        self._limit = limit
        self._bus: Bus | None = None
        self._expected: dict[str, Expected] = {}

    def __bool__(self) -> bool:
        return bool(self._expected)

    def attach(self, bus: Bus) -> None:
        """Answer the adapter's questions, until `detach`."""
        self._bus = bus
        for key, expected in self._expected.items():
            self._listen(key, expected)

    def detach(self) -> None:
        """Stop answering. The adapter then checks answers against their JSON Schema."""
        for expected in self._expected.values():
            expected.stop_listening()

    def get(self, key: str) -> Expected | None:
        """What is expected of this message, if anything."""
        return self._expected.get(key)

    def add(self, key: str, expected: Expected) -> Expected:
        """Expect this of the message, in place of what was expected before."""
        if before := self._expected.pop(key, None):
            before.finish()
        if len(self._expected) == self._limit:
            self._expected.pop(next(iter(self._expected))).finish()
        self._expected[key] = expected
        self._listen(key, expected)
        return expected

    def _listen(self, key: str, expected: Expected) -> None:
        if self._bus and expected.context is not None and not expected.handler:
            expected.handler = self._bus.handle(CheckOutput, expected.check, sender=key)


def expecting(output_type: Any, validate: Callable[[Any], object] | None) -> Expected | None:
    """What a caller's `output_type` and `validate` ask for."""
    if validate is not None and not callable(validate):
        raise TypeError(f"validate is a function of the answer, not {validate!r}.")
    if validate and output_type is None:
        raise TypeError("validate needs an output_type. For plain text, give output_type=str.")
    return None if output_type is None else Expected(output_type_of(output_type), validate)


def correction_options(fields: Json) -> Json:
    """A message's options for its correction, which must not repeat a history or undo a handoff."""
    given = fields.get("sessionContext") or {}
    facts = given.turn_context if isinstance(given, SessionContext) else given.get("turnContext")
    kept = {name: fields.get(name) for name in ("settings", "limits")}
    return kept | {"sessionContext": {"turnContext": facts}}
