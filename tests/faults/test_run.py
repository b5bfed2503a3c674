"""One short seed of each run. `make faults` runs long ones."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.faults.faults import FAULTS
from tests.faults.gateways.counts import NEEDED
from tests.nats import find_server


def short_run(module, tmp_path, timeout=110):
    """Its counts, by the word after each, and all that it printed."""
    find_server()
    # In a process of its own, since it sets up its own fork server and logging.
    with subprocess.Popen(
        [sys.executable, "-m", module, "--seeds", "1", "--minutes", "0.25"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as run:
        try:
            printed, _ = run.communicate(timeout=timeout)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
    assert run.returncode == 0, printed
    return {name: int(count) for count, name in re.findall(r"(\d+) (\w+)", printed)}, printed


def test_a_short_fault_run_shows_no_anomaly(tmp_path):
    counts, printed = short_run("tests.faults", tmp_path)
    # A run in which little happened would pass every check.
    assert counts["faults"] >= len(FAULTS), printed
    assert min(counts["completed"], counts["effects"], counts["refusals"]) > 0, printed


def test_a_short_run_of_unattended_work_shows_no_anomaly(tmp_path):
    counts, printed = short_run("tests.faults.unattended", tmp_path)
    happened = "kills", "parked", "timed", "firings", "deleted", "repeated", "deploys"
    assert min(counts[each] for each in happened) > 0, printed


@pytest.mark.timeout(360)  # On a busy machine, the run goes on until enough has happened.
def test_a_short_run_through_the_gateways_shows_no_anomaly(tmp_path):
    _, printed = short_run("tests.faults.gateways", tmp_path, timeout=350)
    assert [name for name in NEEDED if not re.search(rf" [1-9]\d* {name},", printed)] == [], printed
