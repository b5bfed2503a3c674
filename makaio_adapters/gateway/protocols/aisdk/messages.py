"""A history as `UIMessage[]`, under the ids that they had when they streamed. No I/O."""

from collections.abc import Iterator, Sequence

import makaio_contracts as c
from makaio_adapters.client.follow import updates as u
from makaio_adapters.client.follow.history import blocking_approvals
from makaio_adapters.client.follow.replay import StoredTurn, turns_of
from makaio_adapters.client.reply import answerable
from makaio_contracts.base import Json
from makaio_contracts.parked import why_it_waits

from ..edits import client_id
from ..endings import metadata
from ..waits import unknown_warning, waiting_text
from .ids import answer_id


def messages_of(history: c.History, parked: u.Parked) -> Iterator[Json]:
    """The thread, without the response in progress. `parked` is what the caller may answer."""
    waits = answerable(blocking_approvals(history))
    for turn in turns_of(history):
        message_id = turn.message.id or ""
        answer, ending = _answer_parts(turn, parked), metadata(turn.ending)
        if message_id == history.message_id and unknown_warning(waits):
            answer.append(waiting_part(waits))
        if not turn.message.kind:
            parts, own = list(_user_parts(turn.message.blocks)), {} if answer else ending
            yield {"id": client_id(message_id), "role": "user", "parts": parts, **own}
        if answer:
            yield {"id": answer_id(message_id), "role": "assistant", "parts": answer, **ending}


def waiting_part(approvals: Sequence[c.Approval]) -> Json:
    """The part that says what others must answer. A stream's chunk has the same form."""
    calls = [{"toolCallId": each.tool_call_id, "toolName": each.tool_name} for each in approvals]
    data = {"calls": calls, "message": waiting_text(approvals)}
    return {"type": "data-waiting", "id": "waiting", "data": data}


def _user_parts(blocks: Sequence[c.Block]) -> Iterator[Json]:
    for block in blocks:
        match block:
            case c.TextBlock(text):
                yield {"type": "text", "text": text}
            case c.ImageBlock(c.Base64Source(data, mime)) | c.DocumentBlock(
                c.Base64Source(data, mime)
            ):
                file = {"type": "file", "mediaType": mime, "url": f"data:{mime};base64,{data}"}
                yield file | ({"filename": block.name} if block.name else {})


def _answer_parts(turn: StoredTurn, parked: u.Parked) -> list[Json]:
    parts: list[Json] = []
    calls: dict[str, Json] = {}
    for update in turn.updates():
        match update:
            case u.StepStart():
                parts.append({"type": "step-start"})
            case u.PartEnd(kind, _, text):
                parts.append({"type": kind, "text": text, "state": "done"})
            case u.CallStart(_, call_id, name, args):
                call = {"type": f"tool-{name}", "toolCallId": call_id, "input": args}
                calls[call_id] = call | _open_state(call_id, parked)
                parts.append(calls[call_id])
            case u.CallResult(call_id) if call_id in calls:
                calls[call_id].update(_result_state(update))
    return parts


def _open_state(call_id: str, parked: u.Parked) -> Json:
    for each in parked.approvals:
        if each.tool_call_id == call_id:
            reason = {"requestReason": why} if (why := why_it_waits(each)) else {}
            approval = {"id": each.approval_id, **reason}
            state = {"state": "approval-requested", "providerExecuted": True, "approval": approval}
            return state | {"input": each.args}
    by_client = any(each.tool_call_id == call_id for each in parked.client_calls)
    return {"state": "input-available", "providerExecuted": not by_client}


def _result_state(result: u.CallResult) -> Json:
    if result.background:
        return {"state": "output-available", "output": result.output, "preliminary": True}
    if result.denied:
        # The state needs an approval, and the history keeps no approval's id.
        approval = {"id": result.call_id, "approved": False, "reason": result.output}
        return {"state": "output-denied", "approval": approval}
    if result.success:
        return {"state": "output-available", "output": result.value}
    return {"state": "output-error", "errorText": result.output}
