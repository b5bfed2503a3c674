"""Reads a journal as docs/reference/journal.md describes it.

It shares no code with the core, on purpose.
"""

from dataclasses import dataclass, field, replace

# From format 3, the note that stands for a background call follows that call.
RUNNING = (
    "This call was allowed, and is running in the background until a later message gives its "
    "outcome. Do not make it again."
)
UNKNOWN = (
    "This call was cut off, and may have run. Its outcome will come in a later message. Do not "
    "make it again."
)


@dataclass(frozen=True)
class Said:
    """A message of the history. Only a user's message and a background call's outcome have ids."""

    gist: tuple
    id: str | None = None
    is_outcome: bool = False
    # The calls that have only a note here, since they went on in the background.
    background: tuple = ()


@dataclass(frozen=True)
class View:
    """The session at one length of its journal. `running` is the id of the turn's message."""

    history: tuple = ()
    status: str = "idle"
    running: str | None = None
    stopping: bool = False
    waiting: tuple = ()
    # The open approvals of the turn's message, and of each background call that has no result.
    parked: dict = field(default_factory=dict)
    # The history's length before the running turn.
    settled: int = 0
    # Whether a background call is with someone else, who may be running it.
    external: bool = False

    @property
    def approvals(self):
        return frozenset().union(*self.parked.values())

    @property
    def busy(self):
        """Whether a turn or a background call is running."""
        background = [ids for key, ids in self.parked.items() if key != self.running]
        return self.status == "running" or self.external or not all(background)

    def position(self, message_id):
        """Where a user's message is in the history."""
        ids = [None if each.is_outcome else each.id for each in self.history]
        return ids.index(message_id) if message_id in ids else None

    def before(self, position):
        """The history up to a position, and the later outcomes whose calls do not come later."""
        kept, rest = self.history[:position], self.history[position:]
        gone = {call_id for each in rest for call_id in each.background}
        return kept + tuple(each for each in rest if each.is_outcome and each.id not in gone)


@dataclass
class Call:
    message_id: str
    approval_id: str | None = None
    external: bool = False
    result: dict | None = None
    # If it went on in the background, the result that its turn got in its place.
    note: dict | None = None


@dataclass
class Turn:
    message_id: str
    inputs: list
    start: int
    text: str = ""
    stopping: bool = False
    # The ids of the latest response's calls, until each has its result, and of all its calls.
    step: list = field(default_factory=list)
    calls: list = field(default_factory=list)


def gist(message):
    """A message, without the fields that a later format may add."""
    if message.get("kind") == "result":
        return message["id"], message["call"]["result"]
    keys = "type", "content", "toolCallId", "output"
    return message["role"], tuple(tuple(map(block.get, keys)) for block in message["blocks"])


def _with_note(said, call_id, note):
    if call_id not in said.background:
        return said
    role, blocks = said.gist
    blocks = tuple((*block[:3], note) if block[2] == call_id else block for block in blocks)
    return replace(said, gist=(role, blocks))


def summary(result):
    """A call's id, its output, and whether it succeeded. A note is no success."""
    failed = result.get("isError") or result.get("background")
    return result["callId"], result["output"], not failed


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
        # The background calls that have no result yet.
        self._background = {}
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
        parked = {key: {call.approval_id} - {None} for key, call in self._background.items()}
        external = any(call.external for call in self._background.values())
        if not (turn := self._turn):
            status = "running" if waiting else "idle"
            return View(history, status, None, False, waiting, parked, len(history), external)
        unanswered = [self.calls[each] for each in turn.step if not self._result_in_turn(each)]
        approvals = frozenset(call.approval_id for call in unanswered if call.approval_id)
        paused = approvals and len(approvals) == len(unanswered) and not turn.stopping
        status = "paused" if paused else "running"
        parked[turn.message_id] = approvals
        running = turn.message_id
        return View(history, status, running, turn.stopping, waiting, parked, turn.start, external)

    def _result_in_turn(self, call_id):
        return self.calls[call_id].note or self.calls[call_id].result

    def _say(self, role, blocks, **marks):
        self._history += (Said(gist({"role": role, "blocks": blocks}), **marks),)

    def _take(self, message_id):
        """Take a message from the queue. An outcome enters the history, and is no turn's input."""
        said = self._waiting.pop(message_id)
        if said.is_outcome:
            self._history += (said,)
        return [] if said.is_outcome else [said]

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
        self._waiting[record["messageId"]] = Said(gist(record["message"]), record["messageId"])

    def _dropped(self, record):
        self._take(record["messageId"])
        if record["ending"].get("category") == "storage":
            del self.accepted_at[record["messageId"]]  # It was refused, so it has no outcome.
        else:
            self._end(record["messageId"], record["ending"]["outcome"])

    def _began(self, record):
        merged = [self._merge(each) for each in record.get("merged", ())]
        inputs = merged + self._take(record["messageId"])
        self._turn = Turn(record["messageId"], inputs, len(self._history))

    def _steered(self, record):
        self._turn.inputs.append(self._merge(record["messageId"]))

    def _heard(self, record):
        self._history += (self._turn.inputs.pop(0),)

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
        call = self.calls[approval["toolCallId"]]
        call.approval_id, call.external = approval["approvalId"], approval["kind"] == "external"
        if approval["kind"] == "outcome_unknown":
            self._reword(approval["toolCallId"], UNKNOWN)

    def _allowed(self, record):
        self.calls[record["callId"]].approval_id = None
        self._reword(record["callId"], RUNNING)

    def _reword(self, call_id, note):
        call = self._background.get(call_id)
        if not call or call.note["cutOff"] or self.records[0].get("version", 1) < 3:
            return
        if self._turn and call_id in self._turn.step:
            call.note["output"] = note
        self._history = tuple(_with_note(each, call_id, note) for each in self._history)

    def _finished(self, record):
        call_id = record["callId"]
        self.calls[call_id].result = record
        if self._background.pop(call_id, None):
            self._waiting[call_id] = Said((call_id, record["output"]), call_id, is_outcome=True)
        else:
            self._close_step()

    def _backgrounded(self, record):
        call_id = record["callId"]
        self._background[call_id] = call = self.calls[call_id]
        call.note = {"callId": call_id, "output": record["note"], "background": True}
        call.note["cutOff"] = record.get("cutOff")
        self.accepted_at[call_id] = len(self.views)
        self._close_step()

    def _close_step(self):
        if all(results := [self._result_in_turn(each) for each in self._turn.step]):
            background = tuple(each for each in self._turn.step if self.calls[each].note)
            self._turn.step = []
            outputs = [
                {"type": "tool_output", "toolCallId": result["callId"], "output": result["output"]}
                for result in results
            ]
            self._say("tool", outputs, background=background)

    def _rewound(self, record):
        view = self.views[-1]
        self._history = view.before(view.position(record["messageId"]))

    def _stopping(self, record):
        self._turn.stopping = True

    def _ended(self, record):
        turn, self._turn = self._turn, None
        outcome, partial = record["ending"]["outcome"], record.get("partial")
        if partial and outcome != "error":
            self._say("assistant", [{"type": "text", "content": partial}])
        results = [result for each in turn.calls if (result := self._result_in_turn(each))]
        self._end(turn.message_id, outcome, partial or turn.text, map(summary, results))

    def _unsaved(self, record):
        self.outcomes[record["messageId"]]["outcome"] = record["ending"]["outcome"]
