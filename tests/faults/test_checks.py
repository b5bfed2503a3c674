"""Each check passes a small true story, and fails when one thing in it is made false."""

import pytest

from tests.faults.anomalies import anomalies, name_of
from tests.faults.checks import CHECKS
from tests.faults.evidence import Answer, Effect, Evidence
from tests.faults.journal import Journal

ARGS = {"tag": "m.0", "rule": "confirm"}
ASKED = {"role": "user", "blocks": [{"type": "text", "content": "m pay:confirm"}]}
CALL = {"type": "tool_call", "toolCallId": "c"}
APPROVAL = {"approvalId": "a", "toolCallId": "c", "kind": "confirm"}
YES = {"approvalId": "a", "toolCallId": "c", "action": "allow", "by": "ann"}
M = {"message_id": "m"}


class Story:
    """A call is parked, allowed and run, and its turn is then interrupted."""

    def __init__(self):
        self.records = [
            {"type": "opened", "agentId": "agent"},
            {"type": "accepted", "messageId": "m", "message": ASKED},
            {"type": "began", "messageId": "m", "turnId": "t"},
            {"type": "heard"},
            {"type": "responded", "response": {"entry": {"parts": [{"block": CALL}]}}},
            {"type": "parked", "approval": APPROVAL},
            {"type": "judged", "audit": YES},
            {"type": "allowed", "callId": "c", "args": ARGS},
            {"type": "dispatched", "callId": "c"},
            {"type": "finished", "callId": "c", "output": "paid"},
            {"type": "stopping", "ending": {"outcome": "cancelled"}},
            {"type": "ended", "ending": {"outcome": "cancelled"}},
        ]
        self.answers, self.events, self.failures = [], [], []
        self.missing = {"s": 0}
        self.effects = [Effect("pay", **ARGS, call_id="c", at=1)]
        calls = [{"toolCallId": "c", "result": "paid", "success": True}]
        self.sent = self.event("user_message.sent")
        self.paused = self.event("paused", approvals=[APPROVAL])
        self.complete = self.event("complete", outcome="cancelled", toolCalls=calls)
        snapshot = {"messages": [ASKED], "offset": 0, "total": 1, "status": "running"}
        yes = {"approval_id": "a", "action": "allow", "by": "ann"}

        self.open = self.answer("open", 1, 1, value="agent")
        self.unknown = self.answer("wait", 1, 2, M, refusal="unknown_message")
        self.send = self.answer("send", 1, 2, M)
        self.stream = self.answer("stream", 1, 6, M, value=[self.sent, self.paused])
        self.history = self.answer("history", 3, 5)
        self.history.value = snapshot | {"messageId": "m", "approvals": []}
        self.pause = self.answer(
            "wait", 2, 6, M, value={"outcome": "paused", "approvals": [APPROVAL]}
        )
        self.list = self.answer("list_approvals", 6, 6, value=[APPROVAL])
        self.resolve = self.answer("resolve", 6, 8, yes)
        self.again = self.answer("resolve", 6, 8, yes | {"by": "bob"}, refusal="approval_resolved")
        self.interrupt = self.answer("interrupt", 10, 12, answered_at=2)
        self.reply = self.answer(
            "wait", 8, 12, M, value={"outcome": "cancelled", "tool_calls": calls}
        )

    def answer(self, operation, before, after, asked=(), **got):
        where = {"session_id": "s", "before": before, "after": after}
        self.answers.append(Answer(operation=operation, asked=dict(asked), **where, **got))
        return self.answers[-1]

    def event(self, name, **fields):
        self.events.append(
            {"subject": f"agent.{name}", "sessionId": "s", "epoch": 1, "messageId": "m", **fields}
        )
        return self.events[-1]

    def effect(self, **fields):
        self.effects.append(Effect(**vars(self.effects[0]) | fields))

    def anomalies(self):
        seen = {
            name: getattr(self, name)
            for name in ("answers", "events", "effects", "failures", "missing")
        }
        return anomalies(CHECKS, Evidence(journals={"s": Journal(self.records)}, **seen))


class LongerStory(Story):
    """Then a call goes to the background and is denied, and the session is changed in each way."""

    def __init__(self):
        super().__init__()
        call, approval = CALL | {"toolCallId": "b"}, APPROVAL | {"toolCallId": "b"}
        completed = {"type": "ended", "ending": {"outcome": "completed"}}
        self.records += [
            {"type": "accepted", "messageId": "n", "message": ASKED},
            {"type": "began", "messageId": "n", "turnId": "n"},
            {"type": "heard"},
            {"type": "responded", "response": {"entry": {"parts": [{"block": call}]}}},
            {"type": "parked", "approval": approval | {"approvalId": "later"}},
            {"type": "backgrounded", "callId": "b", "note": "It waits."},
            completed,
            {"type": "finished", "callId": "b", "output": "No.", "isError": True},
            {"type": "began", "messageId": "b", "turnId": "b"},
            completed,
            {"type": "rewound", "messageId": "n"},
            {"type": "compacted"},
        ]
        n, paused = (
            {"message_id": "n"},
            {"outcome": "paused", "approvals": [{"approvalId": "later"}]},
        )
        self.waiting = self.answer("wait", 19, 19, {"message_id": "b"}, value=paused)
        self.early = self.answer("rewind", 19, 20, n, refusal="turn_active")
        self.fork = self.answer("fork", 20, 20, {"message_id": None}, value=["m", "n", "b"])
        self.rewind = self.answer("rewind", 22, 23, n)
        self.compact = self.answer("compact", 23, 24, value="In short.")
        self.delete = self.answer("delete", 24, 24, {"fork_id": "fork"})
        self.late = self.answer("rewind", 22, 23, n, refusal="unknown_message")


def change(answer, **fields):
    vars(answer).update(fields)


def interrupt_before_the_dispatch(story):
    change(story.interrupt, before=8, after=8, answered_at=0)


def refuse_the_message(story):
    ending = {"outcome": "rejected", "category": "storage"}
    story.records[2:] = [{"type": "dropped", "messageId": "m", "ending": ending}]
    story.answers[:] = [story.send]


LIES = [
    ("nothing_failed", lambda s: s.failures.append("replica0 exited with 1")),
    ("nothing_failed", lambda s: s.records[11]["ending"].update(category="internal")),
    ("every_message_ends", lambda s: s.records.append(s.records[1] | {"messageId": "other"})),
    ("no_message_runs_twice", lambda s: s.records.extend(s.records[1:3])),
    ("every_call_has_one_result", lambda s: s.records[9].update(type="released")),
    ("an_approval_is_used_once", lambda s: s.records.append(s.records[6])),
    ("acknowledged_messages_are_stored", lambda s: change(s.send, after=1)),
    ("acknowledged_messages_are_stored", refuse_the_message),
    ("replies", lambda s: s.reply.value.update(outcome="completed")),
    ("replies", lambda s: s.reply.value.update(text="more")),
    ("replies", lambda s: s.reply.value.update(tool_calls=[])),
    ("replies", lambda s: change(s.pause, before=8, after=12)),
    ("streams_end", lambda s: s.stream.value.pop()),
    ("histories", lambda s: change(s.history, before=5, after=12)),
    ("histories", lambda s: s.history.value.update(status="idle")),
    ("histories", lambda s: s.history.value.update(messages=[ASKED | {"blocks": []}])),
    ("opened_agents", lambda s: change(s.open, value="another")),
    ("approval_lists", lambda s: change(s.list, value=[])),
    ("approval_lists", lambda s: change(s.list, before=8, after=12)),
    ("acknowledged_resolves", lambda s: change(s.again, refusal=None)),
    ("acknowledged_resolves", lambda s: change(s.resolve, after=6)),
    ("acknowledged_interrupts", interrupt_before_the_dispatch),
    ("cancellations_were_asked_for", lambda s: change(s.interrupt, before=12)),
    ("refusals_are_true", lambda s: change(s.unknown, before=2)),
    ("refusals_are_true", lambda s: change(s.again, after=6)),
    ("refusals_are_true", lambda s: change(s.again, refusal="unknown_approval")),
    ("refusals_are_true", lambda s: change(s.again, refusal="approval_cancelled")),
    ("refused_resolves_do_nothing", lambda s: change(s.resolve, refusal="session_busy")),
    ("one_outcome_is_announced", lambda s: s.event("complete", outcome="rejected")),
    ("announced_outcomes", lambda s: s.complete.update(outcome="completed")),
    ("events_have_records", lambda s: s.event("decision", decision=YES | {"by": "bob"})),
    ("events_have_records", lambda s: s.event("tool.started", toolCallId="other")),
    ("announced_pauses", lambda s: s.paused.update(approvals=[{"approvalId": "other"}])),
    ("effects_are_approved", lambda s: s.resolve.asked.update(action="deny")),
    ("effects_are_approved", lambda s: s.effect(tag="other")),
    ("effects_are_not_repeated", lambda s: s.effect()),
    ("effects_are_not_repeated", lambda s: s.effect(tool="put", call_id="other")),
    ("effects_are_dispatched", lambda s: s.effect(tool="put")),
    ("no_effect_follows_an_interrupt", interrupt_before_the_dispatch),
    ("results_tell_of_effects", lambda s: s.effects.clear()),
    ("results_tell_of_effects", lambda s: s.records[9].update(isError=True)),
    ("effects_are_approved", lambda s: s.effect(tool="pick")),
]
LATER_LIES = [
    ("every_background_call_has_one_outcome", lambda s: s.records.__delitem__(slice(20, 22))),
    ("replies", lambda s: change(s.waiting, before=20, after=20)),
    ("refusals_are_true", lambda s: change(s.early, after=19)),
    ("refusals_are_true", lambda s: change(s.late, after=22)),
    ("forks", lambda s: s.fork.value.pop()),
    ("forks", lambda s: change(s.fork, asked={"message_id": "n"})),
    ("acknowledged_rewinds", lambda s: change(s.rewind, after=22)),
    ("rewinds_were_asked_for", lambda s: s.records[22].update(messageId="m")),
    ("events_have_records", lambda s: s.event("rewound")),
    ("acknowledged_compactions", lambda s: change(s.compact, after=23)),
    ("refusals_are_true", lambda s: change(s.rewind, refusal="cancelled")),
    ("deleted_sessions_are_gone", lambda s: s.missing.update(fork=0)),
    ("no_session_is_half_deleted", lambda s: s.missing.update(s=1)),
]


def test_the_true_story_has_no_anomaly():
    assert Story().anomalies() == LongerStory().anomalies() == {}


@pytest.mark.parametrize(("check", "lie"), LIES)
def test_a_lie_is_found(check, lie):
    story = Story()
    lie(story)
    assert check in story.anomalies()


@pytest.mark.parametrize(("check", "lie"), LATER_LIES)
def test_a_lie_about_a_later_turn_is_found(check, lie):
    story = LongerStory()
    lie(story)
    assert check in story.anomalies()


@pytest.mark.parametrize(
    ("outcome", "later", "excused"),
    [
        ("error", ["loaded"], True),
        ("error", ["released", "loaded"], False),
        ("error", [], False),
        ("rejected", ["loaded"], False),
    ],
)
def test_only_a_storage_error_from_a_replaced_owner_is_excused(outcome, later, excused):
    story = Story()
    story.reply.value.update(outcome=outcome, category="storage")
    story.records += [{"type": kind} for kind in later]
    assert (not story.anomalies()) is excused
    story.event("complete", outcome=outcome, errorCategory="storage")
    assert "announced_outcomes" in story.anomalies()


def test_every_check_has_a_lie():
    assert {check for check, _ in LIES + LATER_LIES} == set(map(name_of, CHECKS))
