"""Finding the programs that tests run: installed, or fetched by `make test`."""

import os
import shutil
from pathlib import Path

import pytest

from tests.tiers import skip_if_quick

TOOLS = Path(__file__).parent.parent / ".tools"


def find_program(name):
    """The program's path. Without one, the test fails in CI and is skipped elsewhere."""
    skip_if_quick()
    folders = [os.environ.get("PATH", ""), TOOLS, TOOLS / "bin"]
    for root in (Path("/"), TOOLS):
        folders += [root / "usr/sbin", root / "usr/bin", *root.glob("usr/lib/postgresql/*/bin")]
    folders += Path(__file__).parent.glob("*/*/node_modules/.bin")
    if path := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return path
    missing = f"{name} is missing. Run `make servers clients`, or put it on PATH."
    if os.environ.get("CI"):
        pytest.fail(missing, pytrace=False)
    pytest.skip(missing)


def server_env():
    """The environment in which an unpacked program finds the libraries unpacked with it."""
    folders = [*TOOLS.glob("usr/lib/*-linux-*"), *TOOLS.glob("usr/lib/*-linux-*/pulseaudio")]
    folders.append(os.environ.get("LD_LIBRARY_PATH"))
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, folders)))}
