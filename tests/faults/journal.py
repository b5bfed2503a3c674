"""Reads a journal as docs/journal.md describes it. It shares no code with the core, on purpose."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class View:
    """The session at one length of its journal. `running` is the id of the turn's message."""

    history: tuple = ()
    status: str = "idle"
    running: str | None = None
    stopping: bool = False
    waiting: tuple = ()
    approvals: frozenset = frozenset()


@dataclass
class Call:
    message_id: str
    approval_id: str | None = None
    result: dict | None = None


@dataclass
class Turn:
    message_id: str
    inputs: list
    text: str = ""
    stopping: bool = False
    # The ids of the latest response's calls, until each has its result, and of all its calls.
    step: list = field(default_factory=list)
    calls: list = field(default_factory=list)


def gist(role, blocks):
    """A message, without the fields that a later format may add."""
    keys = "type", "content", "toolCallId", "output"
    return role, tuple(tuple(block.get(key) for key in keys) for block in blocks)


class Journal:
    """`views[n]` is the session after n records. `outcomes` and `calls` are as at the end."""

    def __init__(self, records):
        self.records = records
        self.views = [View()]
        self.outcomes, self.calls = {}, {}
        # For each message that was not refused, the journal's length once it was stored.
        self.accepted_at = {}
        # The epochs whose owners were replaced without `released`, and so may have lost records.
        self.cut_epochs = set()
        self._epoch, self._owned = 1, True
        self._history, self._waiting, self._turn = (), {}, None
        for record in records:
            # Records such as `judged` change nothing that a client sees.
            if apply := getattr(self, f"_{record['type']}", None):
                apply(record)
            self.views.append(self._view())

    def of(self, kind, before=None):
        """The records of one type, among the first `before` or all."""
        return [record for record in self.records[:before] if record["type"] == kind]

    def during(self, answer):
        """Each state that the session was in while a client waited for this answer."""
        return self.views[answer.before : answer.after + 1]

    def has(self, message_id, length):
        """Whether the first `length` records hold the message, and it was not then refused."""
        return self.accepted_at.get(message_id, length + 1) <= length

    def _view(self):
        history, waiting = self._history, tuple(self._waiting)
        if not (turn := self._turn):
            return View(history, "running" if waiting else "idle", waiting=waiting)
        unanswered = [self.calls[each] for each in turn.step if not self.calls[each].result]
        approvals = frozenset(call.approval_id for call in unanswered if call.approval_id)
        paused = approvals and len(approvals) == len(unanswered) and not turn.stopping
        status = "paused" if paused else "running"
        return View(history, status, turn.message_id, turn.stopping, waiting, approvals)

    def _say(self, role, blocks):
        self._history += (gist(role, blocks),)

    def _end(self, message_id, outcome, text="", calls=()):
        self.outcomes[message_id] = {"outcome": outcome, "text": text, "calls": list(calls)}

    def _merge(self, message_id):
        self._end(message_id, "merged")
        return self._waiting.pop(message_id)

    def _loaded(self, record):
        if self._owned:
            self.cut_epochs.add(self._epoch)
        self._epoch, self._owned = self._epoch + 1, True

    def _released(self, record):
        self._owned = False

    def _accepted(self, record):
        self.accepted_at[record["messageId"]] = len(self.views)
        self._waiting[record["messageId"]] = record["message"]

    def _dropped(self, record):
        del self._waiting[record["messageId"]]
        if record["ending"].get("category") == "storage":
            del self.accepted_at[record["messageId"]]  # It was refused, so it has no outcome.
        else:
            self._end(record["messageId"], record["ending"]["outcome"])

    def _began(self, record):
        merged = [self._merge(each) for each in record.get("merged", ())]
        self._turn = Turn(record["messageId"], [*merged, self._waiting.pop(record["messageId"])])

    def _steered(self, record):
        self._turn.inputs.append(self._merge(record["messageId"]))

    def _heard(self, record):
        message = self._turn.inputs.pop(0)
        self._say(message["role"], message["blocks"])

    def _responded(self, record):
        turn = self._turn
        blocks = [part["block"] for part in record["response"]["entry"]["parts"]]
        self._say("assistant", blocks)
        turn.text = "".join(block["content"] for block in blocks if block["type"] == "text")
        turn.step = [block["toolCallId"] for block in blocks if block["type"] == "tool_call"]
        turn.calls += turn.step
        self.calls |= {call_id: Call(turn.message_id) for call_id in turn.step}

    def _parked(self, record):
        approval = record["approval"]
        self.calls[approval["toolCallId"]].approval_id = approval["approvalId"]

    def _allowed(self, record):
        self.calls[record["callId"]].approval_id = None

    def _finished(self, record):
        self.calls[record["callId"]].result = record
        if all(results := [self.calls[each].result for each in self._turn.step]):
            self._turn.step = []
            outputs = [
                {"type": "tool_output", "toolCallId": result["callId"], "output": result["output"]}
                for result in results
            ]
            self._say("tool", outputs)

    def _stopping(self, record):
        self._turn.stopping = True

    def _ended(self, record):
        turn, self._turn = self._turn, None
        outcome, partial = record["ending"]["outcome"], record.get("partial")
        if partial and outcome != "error":
            self._say("assistant", [{"type": "text", "content": partial}])
        results = [result for each in turn.calls if (result := self.calls[each].result)]
        calls = [(each["callId"], each["output"], not each.get("isError")) for each in results]
        self._end(turn.message_id, outcome, partial or turn.text, calls)

    def _unsaved(self, record):
        self.outcomes[record["messageId"]]["outcome"] = record["ending"]["outcome"]
