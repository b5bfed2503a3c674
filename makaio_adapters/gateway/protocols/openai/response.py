"""Encodes a run as a response, in events and whole. No I/O."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import msgspec

import makaio_contracts as c
from makaio_adapters.client.follow import updates as u
from makaio_contracts.base import Json

from ...errors import HttpError
from ..waits import unknown_warning
from .failures import failure_error
from .response_id import ResponseId

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ERROR_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}
_TEXT_EVENTS = {"text": "response.output_text", "reasoning": "response.reasoning_text"}


@dataclass
class KnownCalls:
    """What is known of a turn's calls, by their ids."""

    args: dict[str, Json] = field(default_factory=dict)
    approval_ids: dict[str, str] = field(default_factory=dict)
    # The client gave these results itself, so they are not output.
    answered_by_client: set[str] = field(default_factory=set)


class Response:
    """A call is shown once it ends or is parked, since only then is its item's type known."""

    def __init__(self, id: ResponseId, calls: KnownCalls, **fields: object) -> None:
        self.id, self.calls = id, calls
        # Why the turn failed, if it did.
        self.failure: HttpError | None = None
        self._fields: Json = {"status": "in_progress", **fields}
        self._sequence = count()
        self._output: list[Json] = []
        self._ids: Counter[str] = Counter()
        # A discarded item keeps its index in the stream, but is not in the whole response.
        self._discarded: set[int] = set()
        self._step_start = 0

    def encode(self, update: u.Update) -> Iterator[Json]:
        """The events for one update."""
        match update:
            case u.Began():
                yield self._event("response.created", response=self.whole())
                yield self._event("response.in_progress", response=self.whole())
            case u.StepStart():
                self._step_start = len(self._output)
            case u.StepEnd(discarded=True):
                self._discarded.update(range(self._step_start, len(self._output)))
            case u.PartStart():
                yield from self._start_part(update)
            case u.PartDelta():
                yield self._text_event(update.kind, "delta", delta=update.text)
            case u.PartEnd():
                yield from self._end_part(update)
            case u.CallStart():
                self.calls.args[update.call_id] = update.args
            case u.CallResult() if update.call_id not in self.calls.answered_by_client:
                yield from self._mcp_call(update)
            case u.Parked():
                yield from self._parked(update)
                yield self._end("completed")
            case u.Waiting():
                yield from self.warn_of_unknown(update.approvals)
                yield self._end("incomplete")
            case u.Finished():
                yield self._finished(update)
            case u.Failed(cause=c.Complete()):
                self.failure = failure_error(update)
                # Clients know only OpenAI's codes, so ours goes in `type`.
                code = _ERROR_CODES.get(self.failure.status, "server_error")
                error = {"code": code, "message": update.message, "type": update.code}
                yield self._end("failed", error=error)
            case u.Failed():
                raise failure_error(update)  # The turn may be going on, so it is not `failed`.

    def error_event(self, error: HttpError) -> Json:
        """The event that ends a stream early. The `openai` packages raise only for its `error`."""
        fields = {"code": error.code, "message": error.message, "param": None}
        return self._event("error", **fields, error=error.body.error)

    def answer(self, answer: c.Inference) -> Iterator[Json]:
        """The events for a task's answer, which comes whole."""
        yield from self._message("task", answer.text)
        yield self._end("completed", usage=_usage(answer.usage or c.TokenUsage()))

    def warn_of_unknown(self, approvals: list[c.Approval]) -> list[Json]:
        """Add a message if any of these calls may have run, and give its events."""
        warning = unknown_warning(approvals)
        return list(self._message("waiting", f"[{warning}]")) if warning else []

    def whole(self) -> Json:
        """The response so far."""
        return {
            "id": str(self.id),
            "object": "response",
            "created_at": self.id.created_ms // 1000,
            "model": self.id.agent,
            "conversation": {"id": self.id.thread},
            "output": [each for i, each in enumerate(self._output) if i not in self._discarded],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            **self._fields,
        }

    def _message(self, entry_id: str, text: str) -> Iterator[Json]:
        yield from self._start_part(u.PartStart("text", entry_id))
        yield self._text_event("text", "delta", delta=text)
        yield from self._end_part(u.PartEnd("text", entry_id, text, discarded=False))

    def _start_part(self, part: u.PartStart) -> Iterator[Json]:
        if part.kind == "text":
            item = {"id": f"msg_{part.entry_id}", "type": "message", "role": "assistant"}
            yield self._add({**item, "content": [], "status": "in_progress"})
        else:
            item = {"id": f"rs_{part.entry_id}", "type": "reasoning"}
            yield self._add({**item, "summary": [], "content": [], "status": "in_progress"})
        yield self._part_event("response.content_part.added", part=_part(part.kind, ""))

    def _end_part(self, end: u.PartEnd) -> Iterator[Json]:
        part = _part(end.kind, end.text)
        yield self._text_event(end.kind, "done", text=end.text)
        yield self._part_event("response.content_part.done", part=part)
        status = "incomplete" if end.discarded or end.cut else "completed"
        yield self._done(content=[part], status=status)

    def _mcp_call(self, result: u.CallResult) -> Iterator[Json]:
        args = result.changed_args
        call = _call(result.name, self.calls.args.get(result.call_id, {}) if args is None else args)
        item = {"id": result.call_id, "type": "mcp_call", "server_label": self.id.agent, **call}
        if approval_id := self.calls.approval_ids.get(result.call_id):
            item["approval_request_id"] = approval_id
        yield self._add({**item, "status": "in_progress"})
        if result.background or result.unknown:
            yield self._done(status="incomplete", output=result.output)
        elif result.success:
            yield self._done(status="completed", output=result.output)
        else:
            error = {"type": "mcp_tool_execution_error", "content": result.output}
            yield self._done(status="failed", error=error)

    def _parked(self, parked: u.Parked) -> Iterator[Json]:
        for each in parked.approvals:
            item = {"id": each.approval_id, "type": "mcp_approval_request"}
            call = _call(each.tool_name, each.args)
            yield self._add({**item, **call, "server_label": self.id.agent})
            yield self._done()
        for each in parked.client_calls:
            item = {"id": f"fc_{each.tool_call_id}", "type": "function_call"}
            call = _call(each.tool_name, each.args) | {"call_id": each.tool_call_id}
            yield self._add({**item, **call, "arguments": "", "status": "in_progress"})
            name = "response.function_call_arguments"
            yield self._item_event(f"{name}.delta", delta=call["arguments"])
            yield self._item_event(f"{name}.done", arguments=call["arguments"])
            yield self._done(**call, status="completed")

    def _finished(self, finished: u.Finished) -> Json:
        result = finished.result
        if result and result.usage:
            self._fields["usage"] = _usage(result.usage)
        if result and (reason := _INCOMPLETE.get(result.finish_reason or "")):
            return self._end("incomplete", incomplete_details={"reason": reason})
        return self._end("incomplete" if finished.interrupted else "completed")

    def _end(self, status: str, **fields: object) -> Json:
        self._fields |= {"status": status, **fields}
        return self._event(f"response.{status}", response=self.whole())

    def _add(self, item: Json) -> Json:
        # One entry can have several parts, and the `openai` package fails on a repeated id.
        self._ids[item["id"]] += 1
        if (nth := self._ids[item["id"]]) > 1:
            item["id"] += f"_{nth}"
        # An approval has the same id on every route.
        if item["type"] != "mcp_approval_request":
            item["id"] = self.id.item_id(item["id"])
        self._output.append(item)
        index = len(self._output) - 1
        return self._event("response.output_item.added", output_index=index, item=item)

    def _done(self, **fields: object) -> Json:
        item = self._output[-1] = self._output[-1] | fields
        index = len(self._output) - 1
        return self._event("response.output_item.done", output_index=index, item=item)

    def _text_event(self, kind: u.PartKind, suffix: str, **fields: object) -> Json:
        logprobs: Json = {"logprobs": []} if kind == "text" else {}
        return self._part_event(f"{_TEXT_EVENTS[kind]}.{suffix}", **fields, **logprobs)

    def _part_event(self, name: str, **fields: object) -> Json:
        return self._item_event(name, content_index=0, **fields)

    def _item_event(self, name: str, **fields: object) -> Json:
        index = len(self._output) - 1
        return self._event(name, item_id=self._output[index]["id"], output_index=index, **fields)

    def _event(self, name: str, **fields: object) -> Json:
        return {"type": name, "sequence_number": next(self._sequence), **fields}


def _part(kind: u.PartKind, text: str) -> Json:
    if kind == "text":
        return {"type": "output_text", "text": text, "annotations": []}
    return {"type": "reasoning_text", "text": text}


def _call(name: str, args: Json) -> Json:
    return {"name": name, "arguments": msgspec.json.encode(args).decode()}


def _usage(used: c.TokenUsage) -> Json:
    return {
        "input_tokens": used.input_tokens,
        "output_tokens": used.output_tokens,
        "total_tokens": used.total_tokens,
        "input_tokens_details": {
            "cached_tokens": used.input_cached_tokens,
            "cache_write_tokens": used.input_cache_write_tokens,
        },
        "output_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
    }
