"""The examples, run as their readers would."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest

from makaio_adapters.testing import Answer, Call, Hold, ScriptedModel
from tests.wheel import ROOT

pytestmark = pytest.mark.processes

EXAMPLES = ROOT / "examples"
LIVE_URL = os.getenv("MAKAIO_LIVE_URL")
APPROVED = "[approved get_weather with {'city': 'Paris'}]"


def run(*args, **variables):
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_quickstart_runs_on_the_built_wheel(wheel_env):
    shown = wheel_env.run("python", EXAMPLES / "quickstart.py")
    assert "scripted model" in shown
    assert shown.index(APPROVED) < shown.index("Paris is sunny, at 21 °C.\n[completed]")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="This is not a git checkout.")
def test_the_quickstart_runs_on_an_install_from_git(wheel_env, tmp_path):
    # Only the dependencies come from the wheel's environment: this copy is first on the path.
    wheel_env.install("--no-deps", "--target", tmp_path, f"git+{ROOT.as_uri()}")
    where = (
        "import makaio_adapters, makaio_contracts as c; print(makaio_adapters.__file__, c.__file__)"
    )
    assert wheel_env.run("python", "-c", where, PYTHONPATH=str(tmp_path)).count(str(tmp_path)) == 2
    assert APPROVED in wheel_env.run("python", EXAMPLES / "quickstart.py", PYTHONPATH=str(tmp_path))


@pytest.mark.skipif(not LIVE_URL, reason="MAKAIO_LIVE_URL names no endpoint.")
def test_the_quickstart_runs_on_a_real_model():
    variables = {
        "OPENAI_BASE_URL": LIVE_URL,
        "OPENAI_MODEL": os.environ["MAKAIO_LIVE_MODEL"],
        "OPENAI_API_KEY": os.getenv("MAKAIO_LIVE_KEY", ""),
    }
    shown = run(EXAMPLES / "quickstart.py", **variables)
    assert APPROVED in shown
    answer, _, outcome = shown.rpartition(".']\n")[2].strip().rpartition("\n")
    assert (bool(answer.strip()), outcome) == (True, "[completed]")


def test_refunds_are_decided_alike_on_both_providers():
    lives = [
        run(EXAMPLES / "refunds.py", name).split("-- killed (-9)")
        for name in ("openai", "anthropic")
    ]
    first, second = ([sorted(life.splitlines()) for life in each] for each in lives)
    assert first == second
    assert [[line for line in life if line.startswith("paid")] for life in first] == [
        ["paid 12 for the mug", "paid 60 for the lamp"],
        ["paid 80 for the boots", "paid 900 for the sofa"],
    ]
    assert "All four are refunded." in first[1]


@asynccontextmanager
async def web_service(folder, model):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--app-dir", EXAMPLES / "web", "--fd", str(listener.fileno()), "app:app"]
        options += ["--timeout-graceful-shutdown", "1", "--log-level", "warning"]
        env = os.environ | {"OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "scripted"}
        env |= {"CUSTOMER_TOKEN": "customer", "MANAGER_TOKEN": "manager"}
        server = await asyncio.create_subprocess_exec(
            sys.executable,
            "-m",
            "uvicorn",
            *options,
            cwd=folder,
            env=env,
            pass_fds=[listener.fileno()],
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        async with aiohttp.ClientSession(url, headers={"Authorization": "Bearer customer"}) as http:
            yield http
    finally:
        server.terminate()
        await server.wait()


async def next_event(response, wanted):
    while block := (await response.content.readuntil(b"\n\n")).decode():
        if f"event: {wanted}\n" in block:
            return json.loads(block.partition("data: ")[2])
    raise AssertionError(f"The stream ended without {wanted}.")


async def test_a_page_reloads_mid_answer_and_a_refund_is_approved_after_a_restart(tmp_path):
    hold, thread = Hold(), "/ai/agents/support/threads/c"
    events, manager = f"{thread}/events", {"Authorization": "Bearer manager"}
    first = Answer("One ", hold, "moment.", Call("refund", {"order": "A", "amount": 5}))
    async with ScriptedModel(first, "Done.") as model:
        async with web_service(tmp_path, model) as http:
            assert "ai/agents/support" in await (await http.get("/")).text()
            async with http.get(events) as page:
                await next_event(page, "snapshot")
                async with http.post(f"{thread}/messages", json={"message": "Refund me."}) as sent:
                    assert sent.ok
                await next_event(page, "agent.message_delta")
            async with http.get(events) as page:
                assert (await next_event(page, "snapshot"))["partialText"] == "One "
                hold.release()
                assert (await next_event(page, "agent.message_delta"))["text"] == "moment."
                await next_event(page, "agent.paused")
        async with web_service(tmp_path, model) as http, http.get(events) as page:
            listed = await http.get("/ai/approvals", headers=manager)
            (approval,) = (await listed.json())["approvals"]
            (shown,) = (await next_event(page, "snapshot"))["approvals"]
            assert (shown["answers"], approval["answers"]) == (["deny"], ["allow", "deny"])
            assert (shown["approvalId"], shown["args"]) == (
                approval["approvalId"],
                approval["args"],
            )
            path, allow = (
                f"/ai/agents/support/approvals/{approval['approvalId']}",
                {"action": "allow"},
            )
            for headers, status in [({}, 403), (manager, 200), (manager, 409)]:
                async with http.post(path, json=allow, headers=headers) as answered:
                    assert answered.status == status
            assert (await next_event(page, "agent.complete"))["message"] == "Done."
        assert model.requests[1].results == ["Refunded 5 for order A."]
