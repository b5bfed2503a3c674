"""A small true story, and for each check the lies that it must find. test_stories.py runs them."""

from tests.faults.unattended.evidence import Evidence


def story():
    """Ann and Bob allow a deploy. A timer and a firing run, the timer again after a kill."""
    yes = {"call": "c", "kind": "escalate", "version": 1, "action": "allow"}
    parked = {"id": "n1", "reason": "parked", "approval": "a"}
    settled = {"id": "n2", "reason": "settled", "approval": "a"}
    return Evidence(
        answers=[
            yes | {"by": "ann", "at": 1, "came": "waiting"},
            yes | {"by": "bob", "at": 2, "came": "gave_up"},
        ],
        deploys=[{"call": "c", "version": 1, "people": 2, "at": 3}],
        timers={"timer": 1},
        firings={"firing": 1},
        work=[{"call": of, "of": of, "at": 2} for of in ("timer", "timer", "firing")],
        parked=["a"],
        tries=[parked, dict(parked), settled],
        delivered=[parked, settled],
    )


LIES = {
    "each_parked_call_is_noticed": [lambda e: e.delivered.pop(0), lambda e: e.delivered.pop()],
    "a_notice_has_one_id": [
        lambda e: e.tries[1].update(id="n3"),
        lambda e: e.tries[2].update(id="n1"),
    ],
    "each_timed_message_runs_once": [
        lambda e: e.work[0].update(call="other"),
        lambda e: e.work[0].update(at=0.9),
        lambda e: e.timers.update(lost=1),
    ],
    "each_firing_runs_once": [
        lambda e: e.work.append(e.work[2] | {"call": "other"}),
        lambda e: e.work.pop(),
        lambda e: (e.work.pop(), e.skipped.add("firing"), e.kills.append((1, "replica0"))),
        lambda e: (e.work.pop(), e.kills.extend([(1, "replica0"), (1, "replica1")])),
    ],
    "no_call_runs_with_too_few_yeses": [
        lambda e: e.answers[1].update(by="ann"),
        lambda e: e.answers[1].update(by=None),
        lambda e: e.answers[1].update(at=4),
        lambda e: e.answers[1].update(came="invalid_request"),
        lambda e: e.answers[1].update(kind="outcome_unknown"),
        lambda e: e.answers[0].update(version=0),
        lambda e: e.deploys.append(e.deploys[0] | {"at": 5}),
    ],
    "no_call_runs_after_a_denial": [
        lambda e: e.answers.append(e.answers[0] | {"action": "deny", "came": "denied"})
    ],
    "nothing_else_fails": [lambda e: e.failures.append("replica0 exited with 1")],
}
