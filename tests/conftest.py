import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.tiers", "tests.nats", "tests.postgres", "tests.wheel"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))


def pytest_xdist_auto_num_workers():
    """Two more than the cores, since many tests mostly wait for a lease or a server."""
    return (os.cpu_count() or 1) + 2


@pytest.fixture(autouse=True)
def no_ambient_endpoint(monkeypatch):
    """A developer's own keys and endpoints must not reach a test."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)


@pytest.fixture(params=["one process", "NATS and SQLite"])
def where(request, tmp_path):
    """Options for `rig`. In the second, agents are unloaded and read back all the time."""
    if request.param == "one process":
        return {}
    url = request.getfixturevalue("nats_url")
    return {"url": url, "store": f"sqlite:///{tmp_path}/s.db", "unload_after": 0.001}
