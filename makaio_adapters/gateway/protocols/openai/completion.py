"""Encodes a run as a chat completion, in chunks and whole. No I/O."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.client.follow import updates as u
from makaio_adapters.client.follow.replay import replay
from makaio_adapters.ids import new_id
from makaio_contracts.base import Json

from ..waits import may_have_run, unknown_warning, waiting_text
from .failures import failure_error

_FIELDS = {"text": "content", "reasoning": "reasoning_content"}


class Completion:
    """Calls are never shown, or the front end would try to run them."""

    def __init__(self, model: str) -> None:
        self._head = {"id": new_id("chatcmpl"), "created": int(time.time()), "model": model}
        self._written: dict[u.PartKind, list[str]] = {"text": [], "reasoning": []}
        # How many pieces of each kind were written before the open step.
        self._before_step: dict[u.PartKind, int] = {}
        self._message_id: str | None = None
        self._finish_reason = "stop"
        self._usage = c.TokenUsage()
        # The tool of each call that was cut off and waits in the background, by the call's id.
        self._cut_off: dict[str, str] = {}

    def encode(self, update: u.Update, *, owns_turn: bool = True) -> Iterator[Json]:
        """The chunks for one update. A failure is raised. Only a turn's owner stops it."""
        match update:
            case u.Began(message_id):
                self._message_id = message_id
                yield self._chunk({"role": "assistant", "content": ""})
            case u.Snapshot(history):
                for each in replay(history, self._message_id):
                    yield from self.encode(each)
            case u.StepStart():
                self._before_step = {kind: len(each) for kind, each in self._written.items()}
            case u.PartStart() if self._written[update.kind]:
                yield self.write(update.kind, "\n\n")
            case u.PartDelta():
                yield self.write(update.kind, update.text)
            case u.StepEnd(discarded=True):
                yield from self._discard()
            case u.CallResult(call_id, name, background=True, unknown=True):
                self._cut_off[call_id] = name
            case u.CallResult(call_id):
                self._cut_off.pop(call_id, None)
            case u.Paused(approvals):
                yield self._note(waiting_text(approvals, "Waiting for an answer in the console"))
            case u.Waiting(_, approvals):
                yield self._note(_end_of_wait(approvals, stops_turn=owns_turn))
                yield self.finish()
            case u.Finished(result=c.Complete() as result):
                if update.interrupted:
                    yield self._note("The turn was stopped.")
                if warning := may_have_run(self._cut_off.values()):
                    yield self._note(warning)
                yield self.finish(result.usage, result.finish_reason)
            case u.Failed():
                message = f"{update.message} {may_have_run(self._cut_off.values())}".rstrip()
                raise failure_error(replace(update, message=message))

    def write(self, kind: u.PartKind, text: str) -> Json:
        """The chunk that adds this text."""
        self._written[kind].append(text)
        return self._chunk({_FIELDS[kind]: text})

    def finish(self, usage: c.TokenUsage | None = None, reason: str | None = None) -> Json:
        """The last chunk that has a choice."""
        self._usage += usage
        self._finish_reason = reason if reason in ("length", "content_filter") else "stop"
        return self._chunk({}, self._finish_reason)

    def start_again(self) -> Iterator[Json]:
        """Take back all that was written."""
        self._before_step = dict.fromkeys(self._written, 0)
        yield from self._discard()

    def usage_chunk(self) -> Json:
        """The chunk that `include_usage` asks for."""
        return self._chunk({}) | {"choices": [], "usage": _usage(self._usage)}

    def whole(self) -> Json:
        """The reply to a request that is not streamed."""
        said = {_FIELDS[kind]: "".join(each) for kind, each in self._written.items() if each}
        message = {"role": "assistant", "content": "", **said}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason}
        usage = _usage(self._usage)
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": usage}

    def _discard(self) -> Iterator[Json]:
        """A stream cannot take text back, so it says so. The whole reply leaves it out."""
        if len(self._written["text"]) > self._before_step["text"]:
            note = "\n\n[That answer was cut off, and starts again.]"
            # The next part adds its own blank line only after text that is kept.
            yield self._chunk({"content": note + ("" if self._before_step["text"] else "\n\n")})
        for kind, count in self._before_step.items():
            del self._written[kind][count:]

    def _note(self, line: str) -> Json:
        return self.write("text", f"\n\n[{line}]" if self._written["text"] else f"[{line}]")

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}


def _end_of_wait(approvals: list[c.Approval], *, stops_turn: bool) -> str:
    if warning := unknown_warning(approvals):
        return f"The turn {'was stopped' if stops_turn else 'still waits'}. {warning}"
    if stops_turn:
        return "Nobody answered in time, so the turn was stopped."
    return "Nobody has answered yet. The call may still run, so do not ask for it again."


def _usage(used: c.TokenUsage) -> Json:
    return {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.total_tokens,
        "prompt_tokens_details": {"cached_tokens": used.input_cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
    }
