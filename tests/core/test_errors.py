"""Error codes are checked in our own source, and are any text for everyone else."""

import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from makaio_contracts.semantic import RunError

ROOT = Path(__file__).parents[2]
PROGRAM = """
from makaio_contracts.errors import ErrorCategory, ErrorCode
code: ErrorCode = "out_of_stock"
category: ErrorCategory = "out_of_stock"
known: ErrorCode = "rate_limit"
"""


@pytest.mark.parametrize(
    ("command", "errors"),
    [
        (["mypy", "--config-file", ROOT / "pyproject.toml"], 2),
        (["mypy", "--strict"], 0),
        (["pyright", "--pythonpath", sys.executable], 0),
    ],
    ids=["our mypy", "an application's mypy", "an application's pyright"],
)
@pytest.mark.processes
def test_only_our_own_check_refuses_an_unknown_code(tmp_path, command, errors):
    (tmp_path / "app.py").write_text(PROGRAM)
    command = [sys.executable, "-m", *command, "app.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("error:")) == (bool(errors), errors), done.stdout


def test_a_reader_takes_a_category_that_is_new():
    sent = RunError(agent_id="a", adapter_id="b", session_id="c", error="", error_category="new")
    assert msgspec.json.decode(msgspec.json.encode(sent), type=RunError) == sent
