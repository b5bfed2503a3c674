import asyncio
import os
import sys
from pathlib import Path

import pytest

from tests.nats import NatsServer

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/distributed"
ROLES = ("adapter", "application", "worker", "approver", "gateway")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server with the example's configuration. `url_of(role)` signs in as that role."""
    for role in ROLES:
        monkeypatch.setenv(f"{role.upper()}_PASSWORD", f"{role}-word")
    with NatsServer(tmp_path, (EXAMPLE / "nats.conf").read_text()) as server:
        server.url_of = lambda role: server.url.replace("//", f"//{role}:{role}-word@")
        yield server


@pytest.fixture
async def spawn():
    """Starts Python processes, and kills those that are left."""
    processes = []

    async def spawn(*arguments, **env):
        process = await asyncio.create_subprocess_exec(
            sys.executable, *arguments, env=os.environ | env, stdout=asyncio.subprocess.PIPE
        )
        processes.append(process)
        return process

    yield spawn
    for process in processes:
        if process.returncode is None:
            process.kill()
        await process.communicate()
