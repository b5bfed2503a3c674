"""What must be true of a run's evidence. A check yields a sentence for each anomaly."""

from tests.faults.checks import answers, changes, effects, events, journals, refusals

CHECKS = [
    function
    for module in (journals, answers, changes, refusals, events, effects)
    for name, function in vars(module).items()
    if name.startswith("check_")
]
