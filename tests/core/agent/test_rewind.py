"""Rewinding a conversation, and forking it at a message."""

import pytest

import makaio_contracts as c
from makaio_adapters import ToolContext
from makaio_adapters.testing import Answer, Call, Hold
from tests.core.rig import refusal, rig

TEAM = [c.AgentDefinition(name=name, instructions="Help.") for name in ("desk", "billing")]


def pay(amount: int, ctx: ToolContext[None]) -> str:
    """Pay."""
    ctx.context["paid"] = amount
    return "line\n" * 5000 if amount == 0 else f"paid {amount}"


def respond(request):
    word, _, rest = request.messages[-1].text.partition(" ")
    calls = {
        "pay": lambda: Call("pay", {"amount": int(rest)}),
        "fetch": lambda: Call("fetch_result", {"refs": [rest]}),
        "billing": lambda: Call("transfer_to_billing"),
    }
    return calls[word]() if word in calls else "ok"


def approve(call):
    amount = call.args["amount"]
    return c.Confirm("?", background=amount > 100) if amount >= 100 else c.Allow()


def shop(**options):
    return rig(respond, tools=[pay], approve=approve, **options)


async def say(agent, *texts):
    return [await agent.ask(text, message_id=text) for text in texts]


async def back_to(r, agent, how, message_id):
    if how == "rewind":
        await agent.rewind(message_id)
        return agent
    source = {"source_session_id": agent.session_id, "fork_point_message_id": message_id}
    return await r.agent(mode="fork", **source).__aenter__()


async def said(agent):
    return [m.kind or m.id for m in (await agent.history()).messages if m.role == "user"]


@pytest.mark.parametrize("how", ["rewind", "fork"])
async def test_the_history_the_context_and_the_agent_go_back(how, where):
    async with shop(**where) as r, r.agent(agents=TEAM) as agent:
        await say(agent, "pay 0", "pay 1", "pay 2", "billing")
        agent = await back_to(r, agent, how, "pay 2")
        history = await agent.history()
        assert (history.context, history.active_agent) == ({"paid": 1}, "desk")
        assert await said(agent) == ["pay 0", "pay 1"]
        ref = r.model.requests[1].results[0].split("#")[0][-12:] + "#~lines=1:2"
        assert (await agent.ask(f"fetch {ref}")).tool_calls[0].success
        await agent.rewind("pay 1")
        assert ((await agent.history()).context, await said(agent)) == ({"paid": 0}, ["pay 0"])


async def test_a_rewound_message_id_stays_spent():
    async with shop() as r, r.agent() as agent:
        [first] = await say(agent, "pay 1")
        await agent.rewind("pay 1")
        assert (await say(agent, "pay 1"))[0].tool_calls == first.tool_calls
        assert (await agent.history()).total == 0
        assert r.of(c.Rewound)[0].message_id == "pay 1"


async def test_it_cancels_a_paused_turn_and_what_waits_behind_it(where):
    async with shop(**where) as r, r.agent() as agent:
        _, paused = await say(agent, "hello", "pay 100")
        queued = await agent.send("later")
        await agent.rewind("pay 100")
        await r.until(c.Idle, 2)
        assert {(await agent.wait(each)).outcome for each in ("pay 100", queued)} == {"cancelled"}
        refused = await refusal(agent.resolve(paused.approvals[0].approval_id, c.Allow()))
        assert (refused.code, await said(agent)) == ("approval_cancelled", ["hello"])
        await say(agent, "again")
        assert not r.of(c.Resumed)


async def test_it_is_refused_during_a_turn_and_for_what_is_no_users_message():
    hold = Hold()
    async with rig("ok", Answer(hold, "late")) as r, r.agent() as agent:
        await say(agent, "hello")
        answer = (await agent.history()).messages[1]
        for message_id in "never", answer.id:
            assert (await refusal(agent.rewind(message_id))).code == "unknown_message"
            assert (await refusal(back_to(r, agent, "fork", message_id))).code == "unknown_message"
        slow = await agent.send("slow")
        await hold.reached()
        assert (await refusal(agent.rewind("hello"))).code == "turn_active"
        hold.release()
        await agent.wait(slow)
        assert (await agent.history()).total == 4


@pytest.mark.parametrize("how", ["rewind", "fork"])
async def test_a_background_call_that_stays_keeps_its_outcome(how):
    async with shop() as r, r.agent() as agent:
        reply, _ = await say(agent, "pay 500", "hello")
        await agent.resolve(reply.approvals[0].approval_id, c.Allow())
        await agent.wait(reply.approvals[0].tool_call_id)
        agent = await back_to(r, agent, how, "hello")
        assert await said(agent) == ["pay 500", "result"]
        assert (await agent.ask("again")).outcome == "completed"


async def test_rewinding_past_a_background_call_cancels_it_and_no_other():
    async with shop() as r, r.agent() as agent:
        [kept], [gone] = (each.approvals for each in await say(agent, "pay 500", "pay 600"))
        await agent.rewind("pay 600")
        assert (await agent.wait(gone.tool_call_id)).outcome == "cancelled"
        assert ((await agent.history()).approvals, await said(agent)) == ([kept], ["pay 500"])


async def test_a_fork_says_that_a_waiting_call_will_not_run_there():
    async with shop() as r, r.agent() as agent:
        await say(agent, "pay 500")
        history = await (await back_to(r, agent, "fork", None)).history()
        assert "will not run here" in history.messages[2].blocks[0].output
        assert history.approvals == []
        assert "has not run" in (await agent.history()).messages[2].blocks[0].output
