"""Handoffs between named agents."""

import makaio_contracts as c
from makaio_adapters.testing import Answer, Call
from tests.core.rig import recorder, refusal, rig

TEAM = [
    c.AgentDefinition(name="desk", instructions="Route.", tools=[]),
    c.AgentDefinition(name="billing", instructions="Bill.", model="big", handoffs=[]),
]
PAY = Call("pay", {"amount": 3})


async def test_a_handoff_changes_prompt_model_and_tools_and_lasts(where):
    steps = [Call("transfer_to_billing"), "1", "2", "3"]
    async with rig(*steps, tools=[recorder([])], **where) as r, r.agent(agents=TEAM) as agent:
        await agent.ask("a")
        await agent.ask("b")
        await agent.ask("c", active_agent="desk")
        assert (await refusal(agent.ask("d", active_agent="x"))).code == "invalid_request"
    desk, billing = ("Route.", "scripted", ["transfer_to_billing"]), ("Bill.", "big", ["pay"])
    seen = [(each.system, each.model, list(each.tools)) for each in r.model.requests]
    assert seen == [desk, billing, billing, desk]
    assert [(e.from_, e.to) for e in r.of(c.Handoff)] == [("desk", "billing"), ("billing", "desk")]
    assert r.asked == []


async def test_a_handoff_takes_no_tool_from_the_calls_beside_it(where):
    ran, away = [], Call("transfer_to_desk")
    team = [c.AgentDefinition(name="billing", instructions="Bill."), TEAM[0]]
    tools = [recorder(ran, requires_approval=True)]
    async with rig(Answer(away, PAY), away, "ok", tools=tools, **where) as r:
        async with r.agent(agents=team) as agent:
            paused = await agent.ask("go")
            await agent.resolve(paused.approvals[0].approval_id, c.Allow())
            calls = (await agent.wait(paused.message_id)).tool_calls
        assert ([call.success for call in calls], ran) == ([False, True, True], [3])
        assert "alone" in calls[0].result and r.model.requests[-1].system == "Route."
