"""A Flask app under gunicorn, whose workers are replicas on Postgres and NATS."""

import asyncio
import os
import socket
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest

from makaio_adapters.ids import new_id
from makaio_adapters.testing import Call, ScriptedModel

pytestmark = pytest.mark.processes

APP = """
import os

from flask import Flask

from makaio_adapters import Assistant, ToolContext

def account(ctx: ToolContext[str]) -> str:
    return ctx.deps

support = Assistant(
    "m",
    [account],
    deps_for=lambda call: f"account of {call.principal}",
    name=os.environ["NAME"],
    store=os.environ["STORE"],
    bus=os.environ["BUS"],
)
# The master has used the assistant by the time that it forks.
support.run_sync(support.sessions.list())
app = Flask(__name__)

@app.post("/<user>/<text>")
def chat(user, text):
    reply = support.session(user, principal=user).ask_sync(text)
    return {"text": reply.text, "worker": os.getpid()}
"""


def respond(request):
    if not request.results:
        return Call("account")
    said = [each.text for each in request.messages if each.role == "user" and each.text]
    return f"{request.results[0]}: {' '.join(said)}"


@asynccontextmanager
async def gunicorn(directory, env):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flags = f"--preload --workers 2 --threads 4 --no-control-socket -b fd://{listener.fileno()}"
        server = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "gunicorn", *flags.split(), "app:app"),
            cwd=directory,
            env=os.environ | env,
            pass_fds=[listener.fileno()],
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        connector = aiohttp.TCPConnector(force_close=True)
        async with aiohttp.ClientSession(url, connector=connector, raise_for_status=True) as http:
            yield http
    finally:
        server.terminate()
        assert await server.wait() == 0


async def test_conversations_outlive_a_restart(tmp_path, postgres, nats_url):
    users, workers = [f"user{number}" for number in range(12)], set()

    async def say(http, user, text):
        async with http.post(f"/{user}/{text}") as response:
            answer = await response.json()
        workers.add(answer["worker"])
        return answer["text"]

    (tmp_path / "app.py").write_text(APP)
    async with ScriptedModel(respond) as model:
        name = new_id("flask")
        store = f"{postgres.url}?schema={name}"
        env = {"NAME": name, "STORE": store, "BUS": nats_url, "OPENAI_BASE_URL": model.url}
        for texts in ("ab", "cd"):
            async with gunicorn(tmp_path, env) as http:
                for text in texts:
                    answers = await asyncio.gather(*(say(http, user, text) for user in users))
    assert answers == [f"account of {user}: a b c d" for user in users]
    assert len(workers) >= 2
