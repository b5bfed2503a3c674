"""A sub-agent that is lost during its call may have run its tools, and the caller says so."""

from contextlib import asynccontextmanager

import pytest

import makaio_contracts as c
from makaio_adapters import Toolset, agent_tool
from makaio_adapters.bus import BusError
from makaio_adapters.core.calls import orphans
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import Call, Hold
from tests.core.calls.test_cut_off import Bank, respond, shop
from tests.core.calls.test_orphans import HOUR_MS, assert_all_counted, collected, paying
from tests.core.disk import Disk
from tests.core.rig import recorder, rig


def failing(r, subject, code):
    """While this is entered, each such request to a sub-agent fails."""

    def fail(request):
        if request.agent_id and request.agent_id.startswith("call"):
            raise BusError(code, "Check the id.")

    return r.bus.handle(subject, fail, priority=1, adapter_id=r.id)


async def only_call(agent):
    """The status and result of the call that the message `first` made."""
    [call] = (await agent.wait("first")).tool_calls
    [status] = {each.status for m in (await agent.history()).messages for each in m.calls}
    return status, call.result


async def assert_lost(agent):
    status, result = await only_call(agent)
    assert (status, "its tools may have run" in result) == ("unknown", True)
    assert "was not run" not in result and "the id" not in result
    return result


@pytest.mark.parametrize(
    ("subject", "code"),
    [
        (c.StartAgent, "timeout"),
        (c.StartAgent, "connection_lost"),
        (c.StartAgent, "storage"),
        (c.SendMessage, "timeout"),
        (c.GetResult, "no_handler"),
        (c.GetHistory, "disconnected"),
    ],
)
async def test_a_request_that_fails_leaves_the_call_unknown_and_the_sub_agent_stopped(
    subject, code
):
    bank, store = Bank(requires_approval=True), Disk()
    async with shop(bank.pay, store=store) as r, r.open("s") as agent:
        with failing(r, subject, code):
            await agent.send("help pay 9", message_id="first")
            await assert_lost(agent)
        await assert_all_counted(r, store)


async def test_a_stop_that_fails_keeps_the_answer_and_is_tried_again(monkeypatch):
    monkeypatch.setattr(orphans, "FIRST_DELAY_MS", 1)
    store = Disk()
    async with shop(recorder([]), store=store) as r, r.open("s") as agent:
        with failing(r, c.StopAgent, "timeout"):
            await agent.send("help pay 9", message_id="first")
            assert (await assert_lost(agent)).endswith("It had answered: ok")
        await collected(r, store)
        await assert_all_counted(r, store)


@pytest.mark.parametrize("code", ["no_handler", "disconnected", "invalid_request"])
async def test_a_start_that_is_refused_or_not_sent_just_fails(code):
    async with shop(recorder([])) as r, r.open("s") as agent:
        with failing(r, c.StartAgent, code):
            await agent.send("help pay 9", message_id="first")
            status, result = await only_call(agent)
        assert (status, "may have run" in result) == ("failed", False)


@pytest.mark.parametrize("subject", [c.StartAgent, c.ExecuteTool])
async def test_a_poll_that_does_not_reach_it(subject):
    def fail(request):
        raise BusError("no_handler", "Check the id.")

    bank, store = Bank(requires_approval=True), Disk()
    async with shop(bank.pay, store=store) as r, r.open("s") as agent:
        [wait] = (await agent.ask("help pay 9", message_id="first")).approvals
        where = {"adapter_id": r.id} if subject is c.StartAgent else {"toolset_name": "helpers"}
        with r.bus.handle(subject, fail, priority=1, **where):
            await r.request(c.SignalApprovals, sessionId="s", signal=wait.agent_id)
            await assert_lost(agent)
        await assert_all_counted(r, store)


@asynccontextmanager
async def far(r):
    """The sub-agents' adapter, which has a store of its own."""
    options = {"model": "scripted", "adapter_id": "far", "drain_timeout": 0, "store": Disk()}
    async with OpenAIAdapter(r.bus, base_url=r.model.url, **options):
        yield


async def test_a_payment_is_not_repeated_after_its_adapter_has_gone(monkeypatch):
    monkeypatch.setattr(orphans, "FIRST_DELAY_MS", HOUR_MS)
    paid, answer = [], Hold()
    pay = Call("pay", {"amount": 9})
    steps = Call("helper", {"task": "pay"}), pay, answer, "ok", pay
    async with rig(*steps, tools=[recorder(paid)]) as r:
        helper = agent_tool(r.bus, "far", name="helper", description="Help.")
        async with Toolset(r.bus, [helper], name="helpers"), r.open("s") as agent:
            async with far(r):
                await agent.send("go", message_id="first")
                await answer.reached()
            await assert_lost(agent)
            [wait] = (await agent.ask("again")).approvals
            assert ("could not be stopped" in wait.prompt, paid) == (True, [9])


async def test_a_call_that_is_sent_again_after_a_restart_does_not_reach_it():
    bank, store = Bank(), Disk()
    options = {"tools": [bank.pay], "store": store, "drain_timeout": 0}
    async with rig(respond, **options) as r:
        helper = agent_tool(r.bus, "far", name="helper", description="Help.")
        async with far(r), Toolset(r.bus, [helper], name="helpers"), r.open("s") as agent:
            await paying(r, agent, bank)
            await r.adapter.__aexit__(None, None, None)
    async with rig(respond, adapter_id=r.id, **options) as r:
        helper = agent_tool(r.bus, "far", name="helper", description="Help.")
        async with Toolset(r.bus, [helper], name="helpers"), r.open("s") as agent:
            await assert_lost(agent)
