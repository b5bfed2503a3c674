"""What must be true of a run's evidence. A check yields a sentence for each anomaly."""

from tests.faults.checks import answers, changes, effects, events, journals, refusals

CHECKS = {
    name.removeprefix("check_"): function
    for module in (journals, answers, changes, refusals, events, effects)
    for name, function in vars(module).items()
    if name.startswith("check_")
}


def anomalies(evidence):
    """The anomalies of each check that found any. Several clients may have seen the same one."""
    found = {name: list(dict.fromkeys(check(evidence))) for name, check in CHECKS.items()}
    return {name: lines for name, lines in found.items() if lines}
