"""A run's updates as AG-UI's events. No field is ever null, since that fails the client's run."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

import makaio_contracts as c
from makaio_adapters.client.follow import updates as u
from makaio_contracts.base import Json
from makaio_contracts.parked import why_it_waits

from ..endings import metadata
from ..waits import waiting_text
from .messages import messages_of, reasoning_id, result_id
from .request import WAITING, RunInput

_VERDICT_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object"},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
}


class Encoder:
    """Encodes one run."""

    def __init__(self, body: RunInput) -> None:
        self._run = {"threadId": body.thread_id, "runId": body.run_id}
        # The ids of the tool messages that the client has, by call. It chose some of them itself.
        self._results = {each.tool_call_id: each.id for each in body.messages if each.tool_call_id}
        # The latest entry whose reasoning was sent.
        self._reasoned: str | None = None

    def encode(self, update: u.Update) -> Iterator[Json]:
        """The events for one update."""
        match update:
            case u.PartDelta("text", entry_id, text):
                yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": entry_id, "delta": text}
            case u.PartStart("text", entry_id):
                yield {"type": "TEXT_MESSAGE_START", "messageId": entry_id, "role": "assistant"}
            case u.PartEnd("text", entry_id):
                yield {"type": "TEXT_MESSAGE_END", "messageId": entry_id}
            case u.PartStart() | u.PartDelta() | u.PartEnd():
                yield from self._reasoning(update)
            case u.Began():
                yield {"type": "RUN_STARTED", **self._run, "protocolVersion": "1.0"}
            case u.Snapshot(history):
                yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages(history)}
            case u.CallStart():
                yield from _call(update)
            case u.CallResult(call_id) if call_id not in self._results:
                ids = {"messageId": result_id(call_id), "toolCallId": call_id}
                yield {"type": "TOOL_CALL_RESULT", **ids, "content": update.output, "role": "tool"}
            case u.Failed(code, message):
                yield {"type": "RUN_ERROR", "code": code, "message": message}
            case u.Parked() | u.Waiting() | u.Finished():
                done = update.result if isinstance(update, u.Finished) else None
                ending = metadata(done.ending if done else None)
                yield {"type": "RUN_FINISHED", **self._run, "outcome": _outcome(update), **ending}

    def _reasoning(self, update: u.PartStart | u.PartDelta | u.PartEnd) -> Iterator[Json]:
        self._reasoned = update.entry_id
        ids = {"messageId": reasoning_id(update.entry_id)}
        if isinstance(update, u.PartStart):
            yield {"type": "REASONING_START", **ids}
            yield {"type": "REASONING_MESSAGE_START", **ids, "role": "reasoning"}
        elif isinstance(update, u.PartDelta):
            yield {"type": "REASONING_MESSAGE_CONTENT", **ids, "delta": update.text}
        else:
            yield {"type": "REASONING_MESSAGE_END", **ids}
            yield {"type": "REASONING_END", **ids}

    def _messages(self, history: c.History) -> list[Json]:
        messages = messages_of(history, self._results)
        # The client keeps its own reasoning if a snapshot has none, so empty what it has of this.
        entry_id = history.partial_id if history.partial_reasoning else self._reasoned
        if entry_id and not any(each["role"] == "reasoning" for each in messages):
            messages.append({"id": reasoning_id(entry_id), "role": "reasoning", "content": ""})
        return messages


def _call(call: u.CallStart) -> Iterator[Json]:
    ids = {"toolCallId": call.call_id}
    parent = {"parentMessageId": call.entry_id} if call.entry_id else {}
    yield {"type": "TOOL_CALL_START", **ids, "toolCallName": call.name, **parent}
    yield {"type": "TOOL_CALL_ARGS", **ids, "delta": msgspec.json.encode(call.args).decode()}
    yield {"type": "TOOL_CALL_END", **ids}


def _outcome(ending: u.Parked | u.Waiting | u.Finished) -> Json:
    if isinstance(ending, u.Finished):
        return {"type": "cancelled" if ending.interrupted else "success"}
    if isinstance(ending, u.Waiting):
        waiting = {"id": WAITING + ending.message_id, "reason": "makaio:waiting"}
        message = waiting_text(ending.approvals)
        return {"type": "interrupt", "interrupts": [waiting | {"message": message}]}
    if ending.approvals:
        return {"type": "interrupt", "interrupts": list(map(_interrupt, ending.approvals))}
    pending = [each.tool_call_id for each in ending.client_calls]
    return {"type": "success", "pendingToolCallIds": pending}


def _interrupt(approval: c.Approval) -> Json:
    return {
        "id": approval.approval_id,
        "reason": "tool_call",
        "toolCallId": approval.tool_call_id,
        "message": why_it_waits(approval) or f"Run {approval.tool_name}?",
        # What would run. The call's own events have the model's arguments, from before any edit.
        "metadata": {"args": approval.args},
        "responseSchema": _VERDICT_SCHEMA,
        "expiresAt": datetime.fromtimestamp(approval.expires_at / 1000, UTC).isoformat(),
    }
