"""What the checks allow, what they read from a journal, and the planted faults' places."""

from dataclasses import replace

import pytest

from tests.faults.anomalies import anomalies
from tests.faults.gateways.bills import unbilled
from tests.faults.gateways.checks import CHECKS
from tests.faults.gateways.evidence import Evidence, Fault
from tests.faults.gateways.planted import PLANTED, ROOT
from tests.faults.gateways.stored import note_journal
from tests.faults.gateways.story import LIES, TAG, allow_and_run_again, story
from tests.faults.gateways.ticks import RUN


def test_a_yes_to_an_unknown_outcome_allows_one_more_run():
    allow_and_run_again(evidence := story())
    assert anomalies(CHECKS, evidence) == {}


def starve(evidence, pid, since, until):
    evidence.ticks[pid] = [at for at in evidence.ticks[pid] if not since < at < until]


@pytest.mark.parametrize(
    "stall",
    [
        lambda e: e.faults.append(Fault("slow_store", "gateway0", 32, 34)),
        lambda e: e.store_failures.update({7: [32, 33, 34]}),
        lambda e: starve(e, 7, 31, 34),
    ],
)
def test_a_stall_puts_off_the_bill_that_a_kill_may_lose(stall):
    stall(evidence := story())
    evidence.kills = [(7, 35)]
    assert unbilled(evidence) == ([2], [])
    evidence.kills = [(7, 36)]
    assert unbilled(evidence) == ([], [2])


def test_an_estimate_may_come_before_a_busy_provider_reads_its_request():
    starve(evidence := story(), RUN, 17, 20)
    evidence.bills[1]["at"] = 18
    assert unbilled(evidence).unexcused == []


def test_a_request_that_may_be_billed_late_leaves_an_early_estimate_to_another():
    evidence = story()
    evidence.requests.append(replace(evidence.requests[1]))
    evidence.requests[1].ended_at = 25
    evidence.bills.append(evidence.bills[1] | {"at": 25})
    assert unbilled(evidence).unexcused == []


@pytest.mark.parametrize("endings", [0, 1, 2])
def test_a_journals_messages_answers_and_outcomes_are_counted(endings):
    records = [
        {"type": "accepted", "messageId": "m", "message": f"do:pay:allow:{TAG}"},
        {"type": "began", "messageId": "m"},
        {"type": "responded", "response": f"answer:{TAG}:3"},
        *[{"type": "ended"}] * endings,
    ]
    note_journal(evidence := Evidence(), "shop", "s", records)
    assert (evidence.accepted, evidence.answers) == ({TAG: 1}, {3})
    assert evidence.odd_outcomes == ({} if endings == 1 else {"m in s": endings})


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_still_has_its_place_in_the_source(name):
    planted = PLANTED[name]
    assert (ROOT / "makaio_adapters" / planted.file).read_text().count(planted.right) == 1
    assert planted.check in LIES
