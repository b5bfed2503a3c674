"""Reading a Messages stream. No I/O."""

from typing import Any

import msgspec

from makaio_adapters.core.connector.draft import Draft, Step
from makaio_adapters.core.connector.failures import stream_failure
from makaio_adapters.core.connector.reader import Reader, number
from makaio_adapters.core.errors import ProviderError
from makaio_contracts import TokenUsage
from makaio_contracts.base import Json

_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}
_COUNTS = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
    "output_tokens_details.thinking_tokens",
)


class Piece(msgspec.Struct, gc=False):
    """A block's start, more of a block, or the message's head or ending."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    model: str | None = None
    usage: Json | None = None
    stop_reason: str | None = None


class Event(msgspec.Struct, gc=False):
    """One event."""

    type: str = ""
    index: int | None = None
    delta: Piece | None = None
    content_block: Piece | None = None
    message: Piece | str | None = None
    usage: Json | None = None
    error: Any = None


class MessagesReader(Reader[Event]):
    """Only `message_stop` makes the response whole. Unknown events and blocks are passed over.

    A call's opaque data is its id, and a thinking block's is the block without its text.
    """

    decoder = msgspec.json.Decoder(Event | None)

    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._stopped = False
        self._steps: dict[int | None, Step] = {}
        self._inputs: dict[Step, Any] = {}
        self._counts = dict.fromkeys(_COUNTS, 0)

    def event(self, event: Event, data: bytes) -> None:
        """Take one decoded event."""
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta:
            self._more(event.index, delta)
        elif kind == "content_block_start" and event.content_block:
            self._start_block(event.index, event.content_block)
        elif kind == "message_start" and isinstance(event.message, Piece):
            self.draft.model = event.message.model
            self._count(event.message.usage)
        elif kind == "message_delta":
            self.reason = (delta and delta.stop_reason) or self.reason
            self._count(event.usage)
        elif kind == "message_stop":
            self._stopped = self.done = True
        elif kind == "error" or event.error:
            raise stream_failure(data)

    def finish(self) -> None:
        """Finish the draft, if the message was stopped and not cut."""
        if not self._stopped:
            return
        if self.reason == "schema_enforcement_failed":
            raise ProviderError("provider", "The output does not fit its schema. (Try again.)")
        for call, whole in self._inputs.items():
            if not call.pieces:
                self.draft.arguments(call, msgspec.json.encode(whole).decode())
        self.draft.finish(_REASONS.get(self.reason or "", "stop"))

    def _start_block(self, index: int | None, block: Piece) -> None:
        self._steps.pop(index, None)
        if block.type == "tool_use":
            step = self._steps[index] = self.draft.call(self.keep(block.name or ""))
            step.opaque = self.keep({"id": block.id})
            if block.input:
                # Some gateways give the arguments here, and no deltas.
                self._inputs[step] = self.keep(block.input)
        elif block.type == "thinking":
            step = self._steps[index] = self.draft.begin("reasoning")
            step.opaque = {"type": "thinking", "signature": ""}
        elif block.type == "redacted_thinking":
            opaque = {"type": "redacted_thinking", "data": block.data}
            self.draft.begin("reasoning").opaque = self.keep(opaque)
        elif block.type != "text":
            return
        self._more(index, block)

    def _more(self, index: int | None, piece: Piece) -> None:
        if piece.text:
            self.draft.text(piece.text)
        elif step := self._steps.get(index):
            if step.kind == "tool_use":
                self.draft.arguments(step, piece.partial_json or "")
                return
            self.draft.reasoning(piece.thinking or "")
            if piece.signature:
                step.opaque["signature"] += self.keep(piece.signature)

    def _count(self, usage: Json | None) -> None:
        """Each count is a running total, and a later event may leave some out."""
        found = {name: int(n) for name in _COUNTS if (n := number(usage, name)) is not None}
        if found:
            self._counts |= found
            fresh, stored, cached, written, thought = self._counts.values()
            read = fresh + stored + cached
            self.draft.usage = TokenUsage(read, cached, written, thought, read + written)
