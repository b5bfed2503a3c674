"""The assistant's tools, which an agent calls over MCP."""

import gc
import json
import re
import weakref

import aiohttp
import anyio
import pytest

import makaio_contracts as c
from makaio_adapters import tool
from makaio_adapters.acp.driver import AcpDriver
from makaio_adapters.acp.our_tools import SessionTools
from makaio_adapters.testing import Call
from tests.acp.rig import calls_of, rig, shell
from tests.core.rig import recorder

pytestmark = pytest.mark.processes
PAY = Call("pay", {"amount": 5})


def wait_for_it(request):
    """A model that does as it is told."""
    output = request.messages[-1].blocks[0].output
    told = re.search(r"call wait_for_call with (.*)\.", output)
    return Call("wait_for_call", json.loads(told[1])) if told else output


def said(r, number=-1):
    return r.model.requests[number].messages[-1].blocks[0].output


async def test_a_call_is_judged_once_and_runs_once(tmp_path):
    ran = []
    async with rig(tmp_path, PAY, "Paid.", tools=[recorder(ran, requires_approval=True)]) as r:
        async with r.agent() as agent:
            reply = await agent.ask("Go")
            assert (ran, reply.approvals[0].own) == ([], None)
            await agent.resolve(
                reply.approvals[0].approval_id, c.Allow(updated_input={"amount": 4})
            )
            assert (await agent.wait(reply.message_id)).text == "Paid."
            assert [(each.tool_name, each.status) for each in await calls_of(agent)] == [
                ("pay", "succeeded")
            ]
    assert ran == [4] and "paid 4" in said(r)


async def test_a_call_that_outlasts_the_hold_is_waited_for(tmp_path):
    ran = []
    tools = [recorder(ran, requires_approval=True)]
    async with rig(tmp_path, PAY, wait_for_it, tools=tools, mcp_hold=0.05) as r, r.agent() as agent:
        reply = await agent.ask("Go")
        await r.model.wait_for(3)
        await agent.resolve(reply.approvals[0].approval_id, c.Allow())
        assert (await agent.wait(reply.message_id)).text == "paid 5"
    assert (ran, len(reply.approvals)) == ([5], 1)


async def test_a_repeat_joins_an_open_call_and_is_told_so_but_not_one_that_has_ended(tmp_path):
    ran = []
    tools = [recorder(ran, requires_approval=True)]
    steps = PAY, PAY, wait_for_it
    async with rig(tmp_path, *steps, tools=tools, mcp_hold=0.05) as r, r.agent() as agent:
        reply = await agent.ask("Go")
        await r.model.wait_for(3)
        await agent.resolve(reply.approvals[0].approval_id, c.Allow())
        assert "made only once" in (await agent.wait(reply.message_id)).text
    async with rig(tmp_path, PAY, PAY, "Paid.", tools=[recorder(ran)]) as r, r.agent() as agent:
        await agent.ask("Go")
    assert ran == [5, 5, 5]


async def test_a_call_whose_client_left_as_it_was_stored_is_joined_by_its_retry():
    made, leaving = [], anyio.CancelScope()

    class Turn:
        async def call(self, name, args):
            made.append(name)
            leaving.cancel()
            await anyio.lowlevel.checkpoint()
            return f"call_{len(made)}"

    tools = SessionTools("", [], lambda token: None)
    tools.turn = Turn()
    with leaving:
        await tools.start("pay", {})
    assert (await tools.start("pay", {}), made) == ("call_1", ["pay"])


async def test_the_agent_cannot_repeat_a_direct_call_that_it_has_not_heard_of(tmp_path):
    ran = []
    async with rig(tmp_path, shell("true"), PAY, "Done.", tools=[recorder(ran)]) as r:
        async with r.agent() as agent:
            reply = await agent.ask("Go")
            await agent.call("pay", {"amount": 5})
            await agent.resolve(reply.approvals[0].approval_id, c.Allow())
            await agent.wait(reply.message_id)
    assert ran == [5]


async def test_a_result_that_the_agent_could_not_take_is_told_as_text(tmp_path):
    @tool
    def chart():
        """Draw."""
        image = c.ImageBlock(c.UrlSource("http://127.0.0.1:9/a.png"))
        return c.ToolResult(success=True, data="drawn", images=[image])

    async with rig(tmp_path, "Seen.", tools=[chart]) as r, r.agent() as agent:
        await agent.call("chart")
        assert (await agent.ask("Go")).text == "Seen."
    assert "drawn" in r.texts()[0] and "are not shown" in r.texts()[0]


async def test_a_repeat_joins_a_call_that_waits_and_its_result_comes_in_a_later_prompt(tmp_path):
    ran, steps = [], [PAY, PAY, "It waits.", PAY, "Still.", "It is paid."]
    tools = [recorder(ran, requires_approval=True)]
    async with rig(tmp_path, *steps, tools=tools, mcp_hold=0.05) as r, r.agent() as agent:
        await agent.send("Go")
        await r.until(c.Complete)
        assert (await agent.ask("Again")).text == "Still."
        (waits,) = (await agent.history()).approvals
        await agent.resolve(waits.approval_id, c.Allow())
        assert (await r.until(c.Complete, 3)).message == "It is paid."
    assert ran == [5] and "paid 5" in r.texts()[-1]


async def test_a_process_keeps_no_turn_whose_calls_have_ended(tmp_path, monkeypatch):
    turns, run = [], AcpDriver.run
    monkeypatch.setattr(
        AcpDriver, "run", lambda self, turn: turns.append(weakref.ref(turn)) or run(self, turn)
    )
    ran, steps = [], [PAY, "Paid.", Call("pay", {"amount": 6}), "Paid.", "Bye."]
    async with rig(tmp_path, *steps, tools=[recorder(ran)]) as r, r.agent() as agent:
        for message in ("Pay", "Pay more", "Thanks"):
            await agent.ask(message)
        gc.collect()
        assert (ran, turns[0]()) == ([5, 6], None)


async def test_an_agent_that_waits_for_a_forgotten_call_is_told_not_to_repeat_it(tmp_path):
    def wait_late(request):
        return "Yes." if request.messages[-1].role == "tool" else wait_for_it(r.model.requests[1])

    ran, steps = [], [PAY, "It waits.", "It is paid.", wait_late]
    tools = [recorder(ran, requires_approval=True)]
    async with rig(tmp_path, *steps, tools=tools, mcp_hold=0.05) as r, r.agent() as agent:
        await agent.send("Go")
        await r.until(c.Complete)
        (approval,) = (await agent.history()).approvals
        await agent.resolve(approval.approval_id, c.Allow())
        await r.until(c.Complete, 2)
        await agent.ask("Is it paid?")
    assert ran == [5] and "do not repeat it" in said(r)


async def test_the_agent_is_given_tools_that_come_later(tmp_path):
    external = {"name": "pick", "description": "Pick.", "inputSchema": {"type": "object"}}
    async with rig(tmp_path, "One.", "Two.") as r, r.agent() as agent:
        await agent.ask("First")
        await agent.ask("Second", external_tools=[external])
    assert ["pick" in each.tools for each in r.model.requests] == [False, True]
    assert r.texts() == ["First", "One.", "Second"]


async def test_a_token_works_only_in_its_session_s_turn(tmp_path, monkeypatch):
    ran, given, servers = [], [], SessionTools.servers
    monkeypatch.setattr(SessionTools, "servers", lambda self: given.append(self) or servers(self))
    params = {"name": "pay", "arguments": {"amount": 1}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    async with rig(tmp_path, "Hi.", tools=[recorder(ran)]) as r, aiohttp.ClientSession() as http:

        async def post(token):
            headers = {"Authorization": f"Bearer {token}", "Accept": "*/*"}
            async with http.post(servers(given[0])[0]["url"], json=body, headers=headers) as answer:
                return answer.status, await answer.text()

        async with r.agent() as agent:
            await agent.ask("Go")
            assert (await post("wrong"))[0] == 401
            assert "only while you are working" in (await post(given[0].token))[1]
            await agent.stop()
            assert (await post(given[0].token))[0] == 401
    assert ran == []
