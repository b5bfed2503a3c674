"""The `output_type` of each message that a client has sent, and the adapter's questions to it."""

from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from makaio_adapters.bus import Bus, Subscription
from makaio_contracts import CheckOutput, OutputChecked, SessionContext
from makaio_contracts.base import Json

from .reply import Reply
from .typed import Mistyped, OutputType

MAX_REMEMBERED = 1000


@dataclass
class Expected:
    """What one message's answer must be."""

    kind: OutputType
    # The message's options, under their wire names.
    options: Json = field(default_factory=dict)
    # For a correction: the message that it corrects, its number, and the replies before it.
    first: str | None = None
    number: int = 0
    earlier: Reply[Any] | None = None
    # The sender's ContextVars, for the type's validators, until the answer is accepted.
    context: Context | None = field(default_factory=copy_context)
    handler: Subscription | None = None
    # The accepted answer's JSON and its value, so that the validators run once.
    _accepted: tuple[bytes, Any] | None = None

    def check(self, request: CheckOutput) -> OutputChecked:
        """Tell the adapter whether the type accepts an answer."""
        try:
            value = (self.context or Context()).run(self.kind.parse, request.output)
        except Mistyped as error:
            return OutputChecked(fault=str(error))
        self.finish()
        self._accepted = msgspec.json.encode(request.output), value
        return OutputChecked()

    def parse(self, reply: Reply[Any]) -> Reply[Any]:
        """The reply with its output as the type, or `Mistyped`."""
        accepted, self._accepted = self._accepted, None
        if accepted and accepted[0] == msgspec.json.encode(reply.output):
            return replace(reply, output=accepted[1])
        return replace(reply, output=self.kind.parse(reply.output))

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
    """What is expected of the latest messages of one agent, by their ids."""

    def __init__(self) -> None:
        self._expected: dict[str, Expected] = {}

    def attach(self, bus: Bus, adapter_id: str, agent_id: str) -> None:
        """Answer this agent's questions, until `detach`."""
        self._bus, self._ids = bus, (adapter_id, agent_id)
        for message_id, expected in self._expected.items():
            self._listen(message_id, expected)

    def detach(self) -> None:
        """Stop answering. The adapter then checks answers against their JSON Schema."""
        for expected in self._expected.values():
            expected.stop_listening()

    def get(self, message_id: str) -> Expected | None:
        """What is expected of this message, if anything."""
        return self._expected.get(message_id)

    def add(self, message_id: str, expected: Expected) -> Expected:
        """Expect this of the message, in place of what was expected before."""
        if before := self._expected.pop(message_id, None):
            before.finish()
        if len(self._expected) == MAX_REMEMBERED:
            self._expected.pop(next(iter(self._expected))).finish()
        self._expected[message_id] = expected
        self._listen(message_id, expected)
        return expected

    def _listen(self, message_id: str, expected: Expected) -> None:
        if expected.context is not None and not expected.handler:
            key = CheckOutput.key_for(*self._ids, message_id)
            expected.handler = self._bus.handle(CheckOutput, expected.check, sender=key)


def correction_options(fields: Json) -> Json:
    """A message's options for its correction, which must not repeat a history or undo a handoff."""
    given = fields.get("sessionContext") or {}
    facts = given.turn_context if isinstance(given, SessionContext) else given.get("turnContext")
    kept = {name: fields.get(name) for name in ("settings", "limits")}
    return kept | {"sessionContext": {"turnContext": facts}}
