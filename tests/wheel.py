"""A fresh environment with our built wheel in it, as a user would have."""

import fcntl
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.tiers import skip_if_quick

ROOT = Path(__file__).parent.parent
_NOT_INHERITED = ("PYTHON", "PYTEST_", "VIRTUAL_ENV", "OPENAI_", "ANTHROPIC_")


@dataclass(frozen=True)
class WheelEnv:
    """Holds `makaio-adapters[conformance]`, and no other extra."""

    path: Path

    @property
    def python(self) -> Path:
        return self.path / "bin" / "python"

    def install(self, *requirements: object) -> None:
        """Add packages or project directories. The whole test run shares this environment."""
        _uv("pip", "install", "--python", self.python, *requirements)

    def run(self, program: str, *args: object, cwd: Path | None = None, **variables: str) -> str:
        """The output of one of its programs, which must succeed without the source tree."""
        env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        # Bytecode is cached, and not beside the example's source.
        env["PYTHONPYCACHEPREFIX"] = str(self.path / "pycache")
        return _run(self.path / "bin" / program, *args, cwd=cwd or self.path, env=env | variables)


@pytest.fixture(scope="session")
def wheel_env(tmp_path_factory) -> WheelEnv:
    """Built once a run: xdist's workers take turns at a lock, and the first does the work."""
    skip_if_quick()
    base = tmp_path_factory.getbasetemp()
    home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "wheel"
    home.mkdir(exist_ok=True)
    env = WheelEnv(home / "env")
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "ready").exists():
            _uv("build", "--wheel", "--out-dir", home, ROOT)
            _uv("venv", "--clear", "--python", sys.executable, env.path)
            (wheel,) = home.glob("*.whl")
            env.install(f"{wheel}[conformance]")
            (home / "ready").touch()
    return env


def _uv(*args: object) -> None:
    _run(sys.executable, "-m", "uv", *args)


def _run(*command: object, **options) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout
