"""Whatever dies, every message gets its true outcome, and no tool runs twice or unapproved."""

import asyncio
from pathlib import Path

import pytest

from makaio_adapters import AgentClient, Bus, Gap, NoHandlerError
from makaio_adapters.testing import Answer, Call, Hold
from makaio_contracts import Allow, Complete, MessageDelta, ResolveApproval, Result, ToolApprove
from tests.bus.relay import Relay
from tests.bus.shop import Stuck
from tests.distributed.conftest import EXAMPLE
from tests.distributed.team import Team

VICTIM = Path(__file__).with_name("victim.py")
PAY = Call("pay", {"cents": 5})


@pytest.fixture
async def team(server):
    async with Team(server) as team:
        yield team


@pytest.fixture
def victim(server, spawn):
    async def start(role):
        process = await spawn(VICTIM, role, server.url_of(role))
        assert await process.stdout.readline() == b"ready\n"
        return process

    return start


async def resolve(bus, approval, decision):
    ids = {"adapter_id": "main", "approval_id": approval.approval_id}
    await bus.request(ResolveApproval(decision=decision, **ids))


async def test_a_worker_killed_mid_call(team, victim):
    worker, approver = await victim("worker"), await team.approver()
    await team.adapter(PAY, "Done.")
    agent = await team.agent()
    message = await agent.send("Pay.")
    assert await worker.stdout.readline() == b"asked\n"
    worker.kill()
    await team.worker()

    paused = await agent.wait(message)
    assert (paused.outcome, paused.approvals[0].kind) == ("paused", "outcome_unknown")
    await resolve(approver, paused.approvals[0], Result("It went through."))
    assert (await agent.wait(message)).text == "Done."
    assert team.model.requests[1].results == ["It went through."]
    assert (team.paid, len(team.asked)) == ([], 1)


async def test_an_approver_killed_mid_question(team, victim):
    approver = await victim("approver")
    await team.worker()
    await team.adapter(PAY, "Done.", approval_timeout=1.5)
    agent = await team.agent()
    message = await agent.send("Pay.")
    assert await approver.stdout.readline() == b"asked\n"
    approver.kill()

    paused = await agent.wait(message)
    assert (paused.outcome, paused.approvals[0].kind, team.paid) == ("paused", "confirm", [])
    await resolve(await team.approver(), paused.approvals[0], Allow())
    assert (await agent.wait(message)).text == "Done."
    assert team.paid == [5]


@pytest.mark.parametrize("journal", ["memory", "jetstream"])
async def test_the_server_restarted_mid_stream(team, server, journal):
    before, after = Hold(), Hold()
    await team.worker()
    await team.approver()
    store = server.url_of("adapter") if journal == "jetstream" else None
    await team.adapter(Answer("One", before, " moment.", after, PAY), "Done.", store=store)
    agent, heard = await team.agent(), []
    async with agent.stream("Pay.") as events:
        async for event in events:
            heard.append(event)
            if isinstance(event, MessageDelta) and event.text == "One":
                server.stop()
                before.release()
                await after.reached()
                server.start()
            elif event == Gap("reconnect"):
                after.release()
    assert Gap("reconnect") in heard
    assert (event.outcome, event.message) == ("completed", "Done.")
    assert (team.paid, len(team.asked)) == ([5], 1)
    assert (await agent.history()).messages[1].text == "One moment."


async def test_a_client_that_misses_the_ending_still_gets_it(team, server):
    adapter = await team.adapter(Answer("The ", hold := Hold(), "end."))
    async with (
        Relay(server) as relay,
        Bus(relay.url, user="application", password="application-word") as bus,
        AgentClient(bus, "main") as agent,
        adapter.subscribe(Complete) as endings,
        agent.stream("Go.", message_id="m") as events,
    ):
        bus.on(Complete, (heard := []).append)
        waiting = asyncio.create_task(agent.wait("m"))
        await hold.reached()
        relay.cut()
        hold.release()
        await anext(endings)
        await adapter.flush()
        relay.mend()
        assert (await waiting).text == "The end."
        assert [event async for event in events][-1].message == "The end."
    assert heard == []


async def test_a_client_whose_adapter_is_killed_fails_clearly(team, server, spawn):
    url = server.url_of("adapter")
    adapter = await spawn(EXAMPLE / "adapter.py", NATS_URL=url)
    worker = await spawn(EXAMPLE / "worker.py", BUS_URL=server.url_of("worker"))
    approver = await team.bus("approver")
    approver.handle(ToolApprove, thinking := Stuck(), approver="main")
    for process in (adapter, worker):
        assert b"ready" in await process.stdout.readline()
    agent = await team.agent()
    message = await agent.send("What is the weather?")
    await thinking.started.wait()
    adapter.kill()
    await adapter.wait()
    thinking.release.set()
    with pytest.raises(NoHandlerError, match="No adapter with that id is running"):
        await agent.wait(message)
