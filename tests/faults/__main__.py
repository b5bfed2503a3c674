"""Runs seeds, prints each anomaly, and exits with 1 if there was one."""

import argparse
import asyncio
import logging
import shutil
import sys
import tempfile
from collections import Counter
from itertools import cycle
from pathlib import Path

import msgspec

from tests.faults.checks import anomalies
from tests.faults.run import run
from tests.faults.stores import STORES

SHOWN_FOR_EACH_CHECK = 3


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument(
        "--minutes", type=float, default=1, help="of faults, for all seeds together"
    )
    parser.add_argument("--store", choices=STORES, nargs="+", default=["sqlite"], help="in turn")
    args = parser.parse_args()
    # The clients' buses would report every lost connection.
    logging.disable(logging.ERROR)
    seconds = 60 * args.minutes / len(args.seeds)
    passed = [run_seed(seed, seconds, store) for seed, store in zip(args.seeds, cycle(args.store))]
    sys.exit(not all(passed))


def run_seed(seed, seconds, store):
    directory = Path(tempfile.mkdtemp(prefix=f"faults-{seed}-"))
    evidence = asyncio.run(run(directory, seed, seconds, store))
    found = anomalies(evidence)
    count = sum(map(len, found.values()))
    print(
        f"seed {seed} on {store}, {seconds:g} s: {summary(evidence)}, {count} anomalies", flush=True
    )
    for check, lines in found.items():
        print(f"  {check}: {len(lines)}", *lines[:SHOWN_FOR_EACH_CHECK], sep="\n    ")
    if found:
        evidence.journals = {name: journal.records for name, journal in evidence.journals.items()}
        (directory / "evidence.json").write_bytes(msgspec.json.encode(evidence))
        print(f"  The evidence and the logs are in {directory}", flush=True)
    else:
        shutil.rmtree(directory)
    return not found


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
    main()
