"""A small true story, and for each check the lies that it must find. test_stories.py runs them."""

from collections import Counter
from dataclasses import replace

from tests.faults.gateways.evidence import Evidence, Fault, Message, ModelRequest
from tests.faults.gateways.ticks import RUN

TAG = "acme-m1"
CUTS = Fault("main_provider_cuts_streams", "main", 29, 34)


def story():
    """After a deploy, two people allow a payment. Its answer is stopped, lost in a kill, and given.

    The tenant's budget runs out after the last request has been caused.
    """
    yes = {"call": "c", "approval": "a", "kind": "escalate", "tenant": "acme", "refused": False}
    paid = {"tool": "pay", "tag": TAG, "rule": "pair", "call": "c", "tenant": "acme", "depth": 0}
    asked = ModelRequest("main", "acme", 1, pid=7, at=11, ended_at=12, tag=TAG, response="call")
    bill = {"pid": 7, "tenant": "acme", "estimated": False}
    return Evidence(
        deploys={1: (1, 2)},
        messages={TAG: Message("own", 10, "acme/ann/t", acknowledged=True, answer=3)},
        yeses=[yes | {"by": "max", "at": 13}, yes | {"by": "may", "at": 14}],
        effects=[paid | {"schema": 1, "context": 1, "at": 15}],
        requests=[
            asked,
            replace(asked, at=20, ended_at=21, response="text", stopped=True),
            replace(asked, at=30, ended_at=31, response="text"),
            replace(asked, at=40, ended_at=41, response="text", pid=8),
            replace(asked, at=50, ended_at=50, response="refused", tag=""),
        ],
        bills=[
            bill | {"model": "main#0", "at": 12},
            bill | {"model": "main", "at": 21, "estimated": True},
            bill | {"model": "main#3", "at": 41, "pid": 8},
        ],
        kills=[(7, 32)],
        ticks={pid: [n / 10 for n in range(600)] for pid in (RUN, 7, 8)},
        faults=[Fault("spent_budget", "acme", 39, 45)],
        audited={("acme", "c")},
        accepted=Counter([TAG]),
        answers={3},
    )


def allow_and_run_again(evidence, **changed):
    evidence.yeses += [each | {"kind": "outcome_unknown"} for each in evidence.yeses]
    evidence.effects.append(evidence.effects[0] | changed)


def poll_nine_times(evidence):
    for call in map(str, range(9)):
        evidence.effects.append(
            evidence.effects[0] | {"tool": "poll", "rule": "allow", "call": call}
        )
        evidence.audited.add(("acme", call))


def deploy_before_a_background_outcome(evidence):
    evidence.deploys[2] = 14, 14.5
    evidence.effects[0]["context"] = 2
    evidence.requests[3].after_background = True


def change(thing, **fields):
    vars(thing).update(fields)


LIES = {
    "each_effect_is_approved": [
        lambda e: e.yeses[1].update(by="max"),
        lambda e: e.yeses[1].update(at=16),
        lambda e: e.yeses[1].update(at=0.5),  # It was for the schema before the deploy.
        lambda e: e.yeses[1].update(tenant="globex"),
        lambda e: e.yeses[1].update(refused=True),
        lambda e: e.yeses[1].update(kind="confirm"),
        lambda e: e.effects[0].update(rule="deny"),
        lambda e: (e.effects[0].update(rule="later"), e.yeses.clear()),
    ],
    "no_effect_is_repeated": [
        lambda e: e.effects.append(e.effects[0]),
        lambda e: (allow_and_run_again(e), e.effects.append(e.effects[0])),
        lambda e: (allow_and_run_again(e, call="d", rule="allow"), e.audited.add(("acme", "d"))),
    ],
    "each_effect_is_in_an_audit": [lambda e: change(e, audited={("globex", "c")})],
    "each_message_has_one_outcome": [lambda e: e.odd_outcomes.update(m=2)],
    "what_a_user_was_told_is_stored": [
        lambda e: e.accepted.clear(),
        lambda e: e.accepted.update([TAG]),
        lambda e: e.answers.clear(),
    ],
    "a_deleted_thread_is_gone": [lambda e: e.deletes.update({"acme/ann/t": True})],
    "what_a_hook_removed_stays_out": [lambda e: e.secrets.add(("secret.card", "store", "s"))],
    "tenants_are_kept_apart": [
        lambda e: e.crossings.append("GET /approvals by max of globex gave acme-m1."),
        lambda e: (
            e.effects[0].update(tenant="globex", rule="allow"),
            e.audited.add(("globex", "c")),
        ),
    ],
    "each_request_is_billed_once": [
        lambda e: e.bills.pop(0),
        lambda e: e.bills.pop(1),
        lambda e: e.bills[1].update(at=25),
        lambda e: e.bills[1].update(tenant="globex"),
        lambda e: e.bills[0].update(tenant="globex"),
        lambda e: e.bills.append(e.bills[0]),
        lambda e: e.requests.append(e.requests[1]),  # One estimate is for one request.
        lambda e: change(e, kills=[(8, 32)]),
        lambda e: change(e, kills=[(7, 33)]),
        lambda e: change(e, kills=[(7, 33)], store_failures={8: [32]}),
        lambda e: (change(e, kills=[(7, 33)]), e.faults.append(CUTS)),
        lambda e: e.bills[1].update(at=18),
    ],
    "a_spent_budget_stops_requests": [
        lambda e: change(e.faults[0], began=9),
        lambda e: change(e.faults[0], began=10.5, ended=25),  # Before the call that it follows.
    ],
    "a_message_keeps_to_its_limit": [poll_nine_times],
    "no_message_runs_early": [lambda e: change(e.messages[TAG], due=11.5)],
    "a_deploy_reaches_stored_sessions": [
        lambda e: change(e.requests[0], release=0),
        lambda e: e.effects[0].update(context=0),
        deploy_before_a_background_outcome,
    ],
    "nothing_else_fails": [lambda e: e.failures.append("gateway0 exited with 1")],
}
