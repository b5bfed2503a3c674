"""Runs seeds of the fault run."""

from collections import Counter

from tests.faults.checks import CHECKS
from tests.faults.run import run
from tests.faults.seeds import main


def summary(evidence):
    journals = evidence.journals.values()
    outcomes = Counter(each["outcome"] for j in journals for each in j.outcomes.values())
    written = Counter(record["type"] for journal in journals for record in journal.records)
    done = Counter(answer.operation for answer in evidence.answers if not answer.refusal)
    refusals = sum(bool(answer.refusal) for answer in evidence.answers)
    return (
        f"{len(evidence.faults)} faults, {len(evidence.answers)} answers ({refusals} refusals), "
        f"{outcomes.total()} messages ({outcomes['completed']} completed), "
        f"{written['backgrounded']} background calls, {written['rewound']} rewinds, "
        f"{written['compacted']} compactions, {done['fork']} forks, {done['delete']} deletes, "
        f"{len(evidence.events)} events, {len(evidence.effects)} effects"
    )


if __name__ == "__main__":
    main("tests.faults", run, CHECKS, summary)
