"""An unchanged program of the SDK's, in processes of its own."""

import asyncio
import re
import shutil
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest

from makaio_adapters.testing import Call, ScriptedModel

pytestmark = pytest.mark.processes

APP = """
import asyncio, sys
from airline import triage
from makaio_adapters.openai_agents import adopt
from makaio_contracts import Allow

async def main():
    async with adopt(triage, store="sqlite:///a.db") as assistant:
        chat = assistant.session("chat-1")
        if sys.argv[1] == "ask":
            print((await chat.ask("Refund me.", message_id="m1")).outcome, flush=True)
            await asyncio.Event().wait()
        [approval] = await assistant.approvals()
        await chat.resolve(approval.approval_id, Allow())
        print((await chat.wait("m1")).text, (await chat.history()).active_agent)

asyncio.run(main())
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("airline.py"), tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    @asynccontextmanager
    async def python(model, *args):
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        child = await asyncio.create_subprocess_exec(
            sys.executable, *args, cwd=tmp_path, stdin=asyncio.subprocess.DEVNULL, **pipes
        )
        try:
            yield child
        finally:
            if child.returncode is None:
                child.kill()
            await child.communicate()

    return python


async def test_a_waiting_approval_survives_sigkill_and_the_tool_runs_once(python, tmp_path):
    script = Call("transfer_to_billing_agent"), Call("refund", {"amount": 30}), "Done."
    async with ScriptedModel(*script) as model:
        async with python(model, "-c", APP, "ask") as first:
            assert await first.stdout.readline() == b"paused\n"
            first.send_signal(signal.SIGKILL)
            assert await first.wait() == -signal.SIGKILL
        assert (tmp_path / "effects").read_text() == "handoff\n"
        async with python(model, "-c", APP, "answer") as second:
            assert (await second.communicate())[0] == b"Done. billing_agent\n"
    assert (tmp_path / "effects").read_text() == "handoff\nrefund 30\n"
    assert model.requests[2].results[-1] == "Refunded 30."


async def test_makaio_run_takes_an_agent(python):
    command = "-m", "makaio_adapters.cli", "run", "airline.py:triage", "-m", "Hi."
    async with ScriptedModel("Welcome.") as model, python(model, *command) as child:
        assert b"Welcome." in (await child.communicate())[0]
    assert model.requests[0].system == "Find the right agent."


async def test_makaio_serve_takes_an_agent(python, monkeypatch):
    monkeypatch.setenv("MAKAIO_HTTP_TOKEN", token := "t" * 32)
    command = "-m", "makaio_adapters.cli", "serve", "--http", "0", "--agent", "a=airline.py:triage"
    async with ScriptedModel("Welcome.") as model, python(model, *command) as child:
        said = ""
        while not (url := re.search(r"http://127.0.0.1:\d+", said)):
            assert not child.stdout.at_eof(), said
            said += (await child.stdout.readline()).decode()
        thread = f"{url[0]}/agents/a/threads/t/messages?wait=true"
        sent = {"json": {"message": "Hi."}, "headers": {"Authorization": f"Bearer {token}"}}
        async with aiohttp.request("POST", thread, **sent) as response:
            assert "Welcome." in await response.text()
    assert model.requests[0].system == "Find the right agent."
