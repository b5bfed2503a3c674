"""Each check passes a small true story, and fails when one thing in it is made false."""

import pytest

from tests.faults.anomalies import anomalies, name_of
from tests.faults.gateways import story as gateways
from tests.faults.gateways.checks import CHECKS as GATEWAY_CHECKS
from tests.faults.unattended import story as unattended
from tests.faults.unattended.checks import CHECKS as UNATTENDED_CHECKS

RUNS = {
    "unattended": (UNATTENDED_CHECKS, unattended.story, unattended.LIES),
    "gateways": (GATEWAY_CHECKS, gateways.story, gateways.LIES),
}
LIES = [(run, name, lie) for run, (*_, lies) in RUNS.items() for name in lies for lie in lies[name]]


@pytest.mark.parametrize("run", RUNS)
def test_the_true_story_passes_and_every_check_has_a_false_one(run):
    checks, story, lies = RUNS[run]
    assert anomalies(checks, story()) == {}
    assert lies.keys() == set(map(name_of, checks))


@pytest.mark.parametrize(("run", "check", "lie"), LIES)
def test_a_false_story_fails_its_check(run, check, lie):
    checks, story, _ = RUNS[run]
    lie(evidence := story())
    assert list(anomalies(checks, evidence)) == [check]
