"""Every later release must open what this one stored.

Each fixture is one session, parked in its second turn. When the format changes, add new fixtures
with `python -m tests.crash.test_format` and keep the old ones.
"""

import asyncio
import base64
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import nats
import pytest

from makaio_adapters.core.state.records import VERSION
from makaio_adapters.testing import ScriptedModel
from makaio_contracts import Allow
from tests.crash.rig import Site, respond
from tests.nats import NatsServer

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*")), ids=lambda path: path.name)
async def test_a_stored_session_is_carried_on(fixture, tmp_path, model, request, monkeypatch):
    # The fixture's approval must not expire as the years pass.
    monkeypatch.setattr("makaio_adapters.core.session.approvals.now", lambda: 0)
    site = Site(tmp_path, model.url)
    if fixture.suffix == ".sql":
        with closing(sqlite3.connect(tmp_path / "sessions.db")) as db:
            db.executescript(fixture.read_text())
    else:
        site.jetstream_url = request.getfixturevalue("nats_url")
        await load_stream(site.jetstream_url, json.loads(fixture.read_text()))
    async with site.running() as app:
        [approval] = (await app.at_rest()).approvals
        agent = await app.open(principal="Ada")
        await agent.resolve(approval.approval_id, Allow())
        assert (await agent.wait("pay confirm")).outcome == "completed"
        history = (await agent.history()).messages
    said = [message.text for message in history if message.text]
    assert said == ["pay first", "done", "pay confirm", "done"]
    assert site.effects == ["confirm"]


async def load_stream(url, stream):
    async with await nats.connect(url) as client:
        await client.request(
            f"$JS.API.STREAM.CREATE.{stream['config']['name']}",
            json.dumps(stream["config"]).encode(),
            30,
        )
        for subject, headers, data in stream["messages"]:
            await client.jetstream().publish(subject, base64.b64decode(data), headers=headers)


async def dump_stream(url):
    async with await nats.connect(url) as client:
        info = json.loads((await client.request("$JS.API.STREAM.INFO.makaio_journal")).data)
        found = [
            await client.jetstream().get_msg("makaio_journal", seq + 1)
            for seq in range(info["state"]["last_seq"])
        ]
    messages = [[m.subject, m.headers, base64.b64encode(m.data).decode()] for m in found]
    return json.dumps({"config": info["config"], "messages": messages}, indent=1) + "\n"


def dump_database(path):
    with closing(sqlite3.connect(path)) as db:
        names = "application_id", "user_version"
        marks = [f"PRAGMA {n} = {db.execute(f'PRAGMA {n}').fetchone()[0]};" for n in names]
        return "\n".join([*marks, *db.iterdump(), ""])


async def make_fixtures(directory):
    with NatsServer(directory / "nats") as server:
        async with ScriptedModel(respond) as model:
            for url in None, server.url:
                async with Site(directory, model.url, url).running() as app:
                    agent = await app.open(principal="Ada", context={"plan": "gold"})
                    await app.ask(agent, "pay first")
                    await app.ask(agent, "pay confirm")
        FIXTURES.mkdir(exist_ok=True)
        (FIXTURES / f"format{VERSION}.json").write_text(await dump_stream(server.url))
        (FIXTURES / f"format{VERSION}.sql").write_text(dump_database(directory / "sessions.db"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(make_fixtures(Path(directory)))
