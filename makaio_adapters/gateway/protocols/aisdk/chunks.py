"""A run's updates as the chunks of a UI message stream. No I/O."""

from collections.abc import Iterator, Sequence

import makaio_contracts as c
from makaio_adapters.bus.codec import canonical
from makaio_adapters.client.follow import updates as u
from makaio_adapters.client.follow.replay import replay
from makaio_contracts.base import Json
from makaio_contracts.parked import why_it_waits

from ..endings import metadata
from .ids import answer_id
from .messages import waiting_part
from .request import Part

_FINISH_REASONS = {"stop": "stop", "length": "length", "content_filter": "content-filter"}
_SUB_AGENT_NOTE = "This call was a sub-agent's, which has its outcome."


class Encoder:
    """Encodes one run. `shown` is what the client already has of the answer."""

    def __init__(self, shown: Sequence[Part], *, sdk: int) -> None:
        self._sdk = sdk
        self._message_id: str | None = None
        self._shown = {part.tool_call_id: part for part in shown if part.tool_call_id}
        # The client fails on a result for any other call.
        self._calls = set(self._shown)
        self._inputs: dict[str, Json] = {}
        self._answered = {
            call_id: bool(part.approval.approved)
            for call_id, part in self._shown.items()
            if part.state == "approval-responded" and part.approval
        }
        self._last_text = _last_text(shown)
        self._step_is_empty = False
        self._has_answer = bool(shown)

    def encode(self, update: u.Update) -> Iterator[Json]:
        """The chunks for one update."""
        match update:
            case u.PartDelta(kind, entry_id, text):
                yield {"type": f"{kind}-delta", "id": entry_id, "delta": text}
            case u.PartStart(kind, entry_id):
                yield {"type": f"{kind}-start", "id": entry_id}
            case u.PartEnd(kind, entry_id):
                yield {"type": f"{kind}-end", "id": entry_id}
            case u.Began(message_id):
                self._message_id = message_id
                ids = {"messageId": answer_id(message_id)} if message_id else {}
                yield {"type": "start", **ids}
            case u.Snapshot(history):
                yield from self._catch_up(history)
            case u.StepStart():
                self._has_answer = True
                yield from self._close_sub_agent_calls()
                if not self._step_is_empty:
                    yield {"type": "start-step"}
                self._step_is_empty = False
            case u.StepEnd(discarded=discarded):
                yield from self._discard() if discarded else [{"type": "finish-step"}]
            case u.CallStart(_, call_id, name, args):
                self._calls.add(call_id)
                self._inputs[call_id] = args
                yield _call(call_id, name, args, by_client=False)
            case u.CallResult(call_id) if call_id in self._calls:
                self._answered.pop(call_id, None)
                ran = update.changed_args
                if ran is not None and ran != self._inputs.get(call_id):
                    yield _call(call_id, update.name, ran, by_client=False)
                yield self._result(update)
            case u.Parked():
                yield from self._parked(update)
            case u.Waiting(approvals=approvals):
                yield waiting_part(approvals)
                yield {"type": "finish", "finishReason": "other"}
            case u.Finished():
                yield from self._close_sub_agent_calls()
                yield from self._ending(update.result)
                yield _finish(update)
            case u.Failed(code, message, cause):
                yield from self._ending(cause)
                yield {"type": "error", "errorText": f"{code}: {message}"}

    def _catch_up(self, history: c.History) -> Iterator[Json]:
        """Replay the turn. Of the steps that the client already has, send only the results."""
        updates = list(replay(history, self._message_id))
        known = {
            x.entry_id for x in updates if isinstance(x, u.CallStart) and x.call_id in self._shown
        }
        # How many of the updates the client has: all up to the end of the last step that it knows.
        seen = 0
        for count, update in enumerate(updates, 1):
            if isinstance(update, u.StepEnd) and update.entry_id in known:
                seen = count
        if self._last_text and self._last_text == _whole_text(updates[seen:]):
            seen = len(updates)
        elif self._last_text is not None:
            yield from self._discard()
        for position, update in enumerate(updates):
            if position >= seen or isinstance(update, u.CallResult):
                yield from self.encode(update)

    def _ending(self, done: object) -> Iterator[Json]:
        """Mark an answer that is not whole. Without one, this would add an empty message."""
        if self._has_answer and isinstance(done, c.Complete) and done.ending:
            yield {"type": "message-metadata", **metadata(done.ending, "messageMetadata")}

    def _discard(self) -> Iterator[Json]:
        if self._sdk == 6:
            yield {"type": "data-discard", "data": {}}
            yield {"type": "finish-step"}
        else:
            self._step_is_empty = True
            yield {"type": "reset-step"}

    def _result(self, result: u.CallResult) -> Json:
        # Marking a client's own result too keeps `sendAutomaticallyWhen` from sending it for ever.
        fields = {"toolCallId": result.call_id, "providerExecuted": True}
        part = self._shown.get(result.call_id)
        # The state in which the client left a call that it ran itself.
        own = part.state if part and not part.provider_executed else None
        if result.background:
            note = {"output": result.output, "preliminary": True}
            return {"type": "tool-output-available", **fields, **note}
        if result.success:
            output = part.output if part and own == "output-available" else result.value
            return {"type": "tool-output-available", **fields, "output": output}
        if result.denied and own != "output-error":
            return {"type": "tool-output-denied", "toolCallId": result.call_id}
        return {"type": "tool-output-error", **fields, "errorText": result.output}

    def _parked(self, parked: u.Parked) -> Iterator[Json]:
        for each in parked.approvals:
            # An approver or another party may have changed the arguments that the client shows.
            if canonical(self._inputs.get(each.tool_call_id)) != canonical(each.args):
                yield _call(each.tool_call_id, each.tool_name, each.args, by_client=False)
            ids = {"approvalId": each.approval_id, "toolCallId": each.tool_call_id}
            reason = {"reason": why} if (why := why_it_waits(each)) else {}
            yield {"type": "tool-approval-request", **ids, **reason}
        # The page is handed a call only now, when it has been checked and allowed, and only once.
        for each in parked.client_calls:
            part = self._shown.get(each.tool_call_id)
            if part is None or part.provider_executed:
                yield _call(each.tool_call_id, each.tool_name, each.args, by_client=True)
        yield {"type": "finish", "finishReason": "tool-calls"}

    def _close_sub_agent_calls(self) -> Iterator[Json]:
        """Give each answered call of a sub-agent a result, or the client resends its answer."""
        for call_id, approved in self._answered.items():
            note = u.CallResult(call_id, "", _SUB_AGENT_NOTE, success=approved, denied=not approved)
            yield self._result(note)
        self._answered.clear()


def _last_text(parts: Sequence[Part]) -> str | None:
    """The last step's text, if it has no call. One that is cut short gives way to a replay."""
    marks = [at for at, part in enumerate(parts) if part.type == "step-start" or part.tool_call_id]
    if not marks or parts[marks[-1]].tool_call_id:
        return None
    texts = [part for part in parts[marks[-1] :] if part.type == "text"]
    return "".join(part.text for part in texts if part.state != "streaming")


def _whole_text(updates: Sequence[u.Update]) -> str | None:
    """The text of these updates, if they are one step with no call."""
    if sum(isinstance(each, u.StepStart | u.CallStart) for each in updates) != 1:
        return None
    return "".join(x.text for x in updates if isinstance(x, u.PartEnd) and x.kind == "text")


def _call(call_id: str, name: str, args: Json, *, by_client: bool) -> Json:
    call = {"toolCallId": call_id, "toolName": name, "input": args}
    return {"type": "tool-input-available", **call, "providerExecuted": not by_client}


def _finish(ending: u.Finished) -> Json:
    if ending.interrupted:
        return {"type": "abort"}
    reason = (ending.result and ending.result.finish_reason) or "stop"
    return {"type": "finish", "finishReason": _FINISH_REASONS.get(reason, "other")}
