"""The command line of a fault run. It prints each anomaly, and exits with 1 if there was one."""

import argparse
import asyncio
import logging
import shutil
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import msgspec

from tests.faults.anomalies import anomalies
from tests.faults.stores import STORES

SHOWN_FOR_EACH_CHECK = 3


def main(name, run, checks, summary):
    parser = argparse.ArgumentParser(f"python -m {name}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument(
        "--minutes", type=float, default=1, help="of faults, for all seeds together"
    )
    parser.add_argument("--store", choices=STORES, nargs="+", default=["sqlite"], help="in turn")
    args = parser.parse_args()
    # The clients' buses would report every lost connection.
    logging.disable(logging.ERROR)
    seconds = 60 * args.minutes / len(args.seeds)
    passed = [
        _run_seed(seed, seconds, store, run, checks, summary)
        for seed, store in zip(args.seeds, cycle(args.store))
    ]
    sys.exit(not all(passed))


def _run_seed(seed, seconds, store, run, checks, summary):
    directory = Path(tempfile.mkdtemp(prefix=f"faults-{seed}-"))
    evidence = asyncio.run(run(directory, seed, seconds, store))
    found = anomalies(checks, evidence)
    count = sum(map(len, found.values()))
    print(
        f"seed {seed} on {store}, {seconds:g} s: {summary(evidence)}, {count} anomalies", flush=True
    )
    for check, lines in found.items():
        print(f"  {check}: {len(lines)}", *lines[:SHOWN_FOR_EACH_CHECK], sep="\n    ")
    if found:
        data = msgspec.json.encode(evidence, enc_hook=lambda journal: journal.records)
        (directory / "evidence.json").write_bytes(data)
        print(f"  The evidence and the logs are in {directory}", flush=True)
    else:
        shutil.rmtree(directory)
    return not found
