"""Deleting sessions, on request and after `keep_for`."""

import asyncio
import random

import pytest

from makaio_adapters import BusError, Sessions, Toolset, agent_tool, tool
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.stores import MemoryStore, SqliteStore
from makaio_adapters.stores.sqlite import rebuilds
from makaio_adapters.testing import Answer, Call, Hold
from makaio_contracts import Allow, Confirm, Escalate, ListApprovals, SessionClosed
from tests.core.rig import recorder, refusal, rig
from tests.crash.rig import until
from tests.stores.helpers import opened

PAY = Call("pay", {"amount": 1})


@pytest.fixture(params=["memory", "durable"])
def store(request):
    store = MemoryStore()
    store.durable = request.param == "durable"
    return store


async def test_those_who_wait_are_told_and_the_id_can_be_used_again(store):
    hold = Hold()
    async with rig(Answer("Once", hold), "Hello.", store=store) as r, r.open("s") as agent:
        waits = [asyncio.create_task(agent.wait(await agent.send(text))) for text in "ab"]
        await hold.reached()
        await Sessions(r.bus, r.id).delete("s")
        for reply in await asyncio.gather(*waits):
            assert (reply.outcome, reply.error) == ("cancelled", "The session was deleted.")
        await r.until(SessionClosed)
        assert await store.heads(r.id) == await store.read(r.id, "s") == []
        error = await refusal(agent.send("Still there?"))
        assert (error.code, "deleted" in error.message) == ("unknown_agent", True)
        async with r.open("s", principal="someone else") as again:
            await again.ask("New.")
        assert r.texts() == ["New."]


async def test_approvals_are_cancelled_and_forks_stay(store):
    ran = []
    options = {"tools": [recorder(ran)], "approve": lambda call: Confirm("Sure?"), "store": store}
    async with rig("Hi.", PAY, **options) as r, r.open("s") as agent:
        sessions = Sessions(r.bus, r.id)
        await agent.ask("Hello.")
        async with r.agent(session_id="fork", mode="fork", source_session_id="s"):
            pass
        [approval] = (await agent.ask("Pay.")).approvals
        await sessions.delete("s")
        assert (await r.request(ListApprovals)).approvals == []
        error = await refusal(agent.resolve(approval.approval_id, Allow()))
        assert (error.code, ran) == ("unknown_approval", [])
        assert len((await sessions.history("fork")).messages) == 2
        await sessions.delete("fork")
        assert await store.heads(r.id) == []


async def test_a_running_background_call_is_stopped(store):
    hold = Hold()

    @tool
    async def pay(amount: int) -> str:
        """Pay."""
        await hold.wait()
        return "paid"

    options = {"tools": [pay], "approve": lambda call: Escalate("boss", "?", background=True)}
    async with rig(PAY, "Asked.", store=store, **options) as r, r.open("s") as agent:
        [approval] = (await agent.ask("Pay.")).approvals
        await agent.resolve(approval.approval_id, Allow())
        waiting = asyncio.create_task(agent.wait(approval.tool_call_id))
        await hold.reached()
        await Sessions(r.bus, r.id).delete("s")
        assert (await waiting).outcome == "cancelled"
    assert await store.heads(r.id) == []


def delegate(request):
    wanted = request.text == "Delegate." and request.messages[-1].text
    return Call("helper", {"task": "Help."}) if wanted else "Done."


@pytest.mark.parametrize("away", [False, True])
async def test_sub_agents_on_another_adapter_go_too(store, away):
    theirs = MemoryStore()
    async with rig(delegate, store=store, lease_seconds=0.5) as r, r.open("s") as agent:
        sessions = Sessions(r.bus, r.id)
        helper = agent_tool(r.bus, "other", name="helper", description="Helps.")
        await r.bus.enter(Toolset(r.bus, [helper], name="team"))
        other = OpenAIAdapter(
            r.bus, base_url=r.model.url, model="m", adapter_id="other", store=theirs
        )
        await other.init()
        await agent.ask("Delegate.")
        assert len(await theirs.heads("other")) == 1
        if away:
            await other.close()
            error = await refusal(sessions.delete("s"))
            assert (error.code, "adapter other" in error.message) == ("delete_pending", True)
            assert (await sessions.list()).sessions == []
            for request in sessions.history("s"), sessions.export("s"), sessions.audit("s"):
                assert (await refusal(request)).code == "unknown_session"
            await other.init()

            async def finished():
                return not await store.heads(r.id)

            await until(finished)
        else:
            await sessions.delete("s")
        assert await theirs.heads("other") == await store.heads(r.id) == []


@pytest.mark.parametrize("seed", range(4))
async def test_deletes_that_race_turns_leave_no_half_session(tmp_path, seed):
    dice = random.Random(seed)

    def model(request):
        return PAY if request.messages[-1].text == "Pay." else "Done."

    def approve(call):
        return dice.choice([Allow(), Escalate("boss", "?", background=True)])

    async def chat(r):
        for _ in range(12):
            try:
                async with r.open("s") as agent:
                    for approval in (await agent.ask("Pay.")).approvals:
                        await agent.resolve(approval.approval_id, Allow())
            except BusError as error:
                assert error.code.startswith(("unknown_", "approval_")), error

    async def delete(r):
        while True:
            await asyncio.sleep(dice.random() * 0.06)
            try:
                await Sessions(r.bus, r.id).delete("s")
            except BusError as error:
                assert error.code == "unknown_session", error

    async with (
        opened(SqliteStore(tmp_path / "s.db")) as store,
        rig(model, tools=[recorder([])], approve=approve, store=store) as r,
    ):
        async with asyncio.TaskGroup() as group:
            deleters = [group.create_task(delete(r)) for _ in range(2)]
            await asyncio.gather(chat(r), chat(r))
            for each in deleters:
                each.cancel()
        async with r.open("s") as agent:
            assert (await agent.ask("Hello.")).text == "Done."
        await Sessions(r.bus, r.id).delete("s")
        assert await store.heads(r.id) == await store.read(r.id, "s") == []


async def test_a_deleted_text_is_in_none_of_sqlite_s_files(tmp_path, monkeypatch):
    monkeypatch.setattr(rebuilds, "REBUILD_AFTER_SECONDS", 0)
    dice = random.Random(1)
    async with rig(lambda request: request.text, store=f"sqlite:///{tmp_path}/s.db") as r:
        names = [f"{n}-private-{n}" for n in dice.sample(range(100, 999), 30)]
        for name in dice.choices(names, k=60) + names:
            async with r.open(name, principal=name) as agent:
                await agent.ask(f"{name} " * dice.choice([1, 10, 50, 900]))
        for name in names:
            assert any(name.encode() in file.read_bytes() for file in tmp_path.iterdir())
            await Sessions(r.bus, r.id).delete(name)
            assert not any(name.encode() in file.read_bytes() for file in tmp_path.iterdir())


async def test_keep_for_deletes_only_what_is_idle(store):
    hold = Hold()
    options = {"tools": [recorder([])], "approve": lambda call: Confirm("Sure?"), "store": store}
    async with rig(PAY, Answer("Once", hold), "Hi.", keep_for=0.5, **options) as r:
        async with r.open("paused") as agent:
            await agent.ask("Pay.")
        async with r.open("running") as agent:
            await agent.send("A story.")
            await hold.reached()
        async with r.open("idle") as agent, r.agent(session_id="stopped"):
            await agent.ask("Hello.")

        async def swept():
            return [head.session_id for head in await store.heads(r.id)] == ["paused", "running"]

        await until(swept)
        hold.release()
