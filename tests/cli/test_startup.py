"""What the commands that run no agent import. benchmarks/imports.py times them."""

import subprocess
import sys

import pytest

from makaio_adapters.core.adapter.discovery import find_adapter

from .conftest import manifest

pytestmark = pytest.mark.processes

# Runs the command line, and then lists the modules on standard error.
LISTING = """
import atexit, sys
from makaio_adapters.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""
FOR_AGENTS = {"openai", "anthropic", "aiohttp", "httpx2", "makaio_adapters.core.adapter.adapter"}


def without_an_sdk(*args):
    done = subprocess.run([sys.executable, "-c", LISTING, *args], capture_output=True, text=True)
    imported = set(done.stderr.split())
    assert done.returncode == 0 and "makaio_contracts" in imported
    assert not imported & FOR_AGENTS
    return done.stdout


@pytest.mark.parametrize("provider", ["openai", "ollama", "anthropic"])
def test_validate_knows_a_provider_without_its_sdk(provider):
    shown = without_an_sdk("validate", manifest({"llm": {"provider": provider}}))
    assert "Every field is enforced." in shown


def test_validate_names_the_known_providers_without_their_sdks():
    with pytest.raises(ValueError) as unknown:
        find_adapter("absent")
    shown = without_an_sdk("validate", manifest({"llm": {"provider": "absent"}}), "--json")
    assert str(unknown.value) in shown


def test_validate_reports_a_missing_sdk(makaio, monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    monkeypatch.delitem(sys.modules, "makaio_adapters.anthropic", raising=False)
    shown = makaio("validate", manifest({"llm": {"provider": "anthropic"}}), "--json").json
    assert "makaio-adapters[anthropic]" in shown["notEnforced"]["spec.llm.provider"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_sessions_are_listed_without_an_sdk(makaio, model, flags):
    model.add("Hello.")
    assert makaio("run", "--session", "first", "-m", "Hi").status == 0
    assert "first" in without_an_sdk("sessions", "list", *flags)
