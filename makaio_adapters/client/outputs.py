"""What each message's answer must be, and reading the answer as that type.

The adapter has only a type's JSON Schema, which cannot run a validator. Say a `Query` refuses
`DROP TABLE t` in a validator. That answer fits the schema, so the adapter alone would accept it.

So the client remembers each message's `output_type` and `validate`, and answers the adapter's
`agent.checkOutput` for it. A fault goes back to the model within the same turn. If no client is
listening then, the answer is validated when it is read. An assistant's own type is checked by its
host instead, which leaves the value here if it is in this process.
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
Validator = Callable[[Any], object]


@dataclass
class Expected:
    """What one message's answer must be."""

    kind: OutputType
    validate: Validator | None = None
    # The host's, if the message has the host's type and `validate`, and so is sent with neither.
    host: "Expected | None" = None
    # Whether this process sent the message.
    sent: bool = False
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
        try:
            judging = self.judge(request.output, self.validate)
            await asyncio.create_task(judging, context=self.context)
        except Mistyped as error:
            return OutputChecked(fault=str(error))
        except Exception:
            pass  # Whoever reads the reply gets it.
        self.finish()
        return OutputChecked()

    async def judge(
        self, answer: object, validate: Validator | None, replaces: bool = False
    ) -> object:
        """Check an answer, and keep its value, or a validator's own error, for the reader.

        Returns the JSON to give out. With `replaces`, that follows what `validate` changed.
        """
        try:
            value = self.kind.parse(answer)
            before = self.kind.as_json(value) if replaces and validate else None
            value = await self._validated(value, validate)
            if replaces and validate and (after := self.kind.as_json(value)) != before:
                answer = after
        except Mistyped:
            raise
        except Exception as error:
            self._failure = error
            raise
        self._accepted = msgspec.json.encode(answer), validate, value
        return answer

    def raise_failure(self) -> None:
        """Raise what a validator raised that was no fault of the answer's, once."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    async def parse(self, reply: Reply[Any], checked: bool) -> Reply[Any]:
        """The reply with its output as the type, or `Mistyped`. The host may have `checked` it."""
        accepted, self._accepted, validate = self._accepted, None, self.validate
        if accepted and accepted[:2] == (msgspec.json.encode(reply.output), validate):
            return replace(reply, output=accepted[2])
        if checked and self.host and validate is self.host.validate:
            validate = None
        return replace(reply, output=await self._validated(self.kind.parse(reply.output), validate))

    def again(self) -> "Expected":
        """The same, for a message that follows from this one."""
        return Expected(self.kind, self.validate, self.host, own_deps=self.own_deps)

    @staticmethod
    async def _validated(value: Any, validate: Validator | None) -> Any:
        if validate is None:
            return value
        try:
            result = await result_of(validate, value)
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

    def __init__(self, limit: int = MAX_REMEMBERED, host: Expected | None = None) -> None:
        # The host's type and `validate`, for the messages that name none.
        self.host = host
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

    def expecting(self, output_type: Any, validate: Validator | None) -> Expected | None:
        """What a caller asks for. The host's `validate` is only for the host's type."""
        if not (host := self.host) or output_type not in (None, host.kind.source):
            return expecting(output_type, validate)
        if validate not in (None, host.validate):
            return expecting(host.kind.source, validate)
        return Expected(host.kind, host.validate, host, context=None)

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
        if self._bus and expected.context is not None and not (expected.host or expected.handler):
            expected.handler = self._bus.handle(CheckOutput, expected.check, sender=key)


def expecting(output_type: Any, validate: Validator | None) -> Expected | None:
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
