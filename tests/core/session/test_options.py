"""Changing a session's options, and forking it, while a turn is under way."""

import pytest

import makaio_contracts as c
from makaio_adapters import ToolContext, Toolset
from makaio_adapters.testing import Answer, Call, Hold
from tests.core.rig import recorder, refusal, rig

PAY = Call("pay", {"amount": 9})
TEAM = [
    c.AgentDefinition(name="desk", instructions="Greet."),
    c.AgentDefinition(name="billing", instructions="Bill.", model="own"),
]


def confirm(call):
    return c.Confirm("?")


async def test_new_options_are_announced_and_apply_from_the_next_turn(where):
    async with rig(PAY, "one", "two", tools=[recorder([])], approve=confirm, **where) as r:
        async with r.open("s", system_prompt="Old.") as agent:
            paused = await agent.ask("go")
            await r.open("s", model="newer").__aenter__()
            await r.open("s", system_prompt="New.").__aenter__()
            await agent.resolve(paused.approvals[0].approval_id, c.Allow())
            await agent.wait(paused.message_id)
            await agent.ask("again")
        asked = [(request.model, request.system) for request in r.model.requests]
        assert asked == [("scripted", "Old."), ("scripted", "Old."), ("newer", "New.")]
        assert [event.changed for event in r.of(c.OptionsChanged)] == [["model"], ["systemPrompt"]]
        [changed] = r.of(c.ModelChanged)
        assert (changed.previous_model, changed.new_model) == ("scripted", "newer")


async def test_a_tool_that_is_forbidden_during_a_turn_does_not_run():
    ran = []
    async with rig(PAY, tools=[recorder(ran)], approve=confirm) as r, r.open("s") as agent:
        [approval] = (await agent.ask("go")).approvals
        await r.open("s", disallowed_tools=["pay"]).__aenter__()
        refused = await refusal(agent.resolve(approval.approval_id, c.Allow()))
        assert (refused.code, ran) == ("tool_unavailable", [])


async def test_a_model_change_is_refused_if_the_named_agents_model_would_stay():
    async with rig("ok") as r, r.agent(agents=TEAM) as agent:
        await agent.ask("go", active_agent="billing")
        refused = await refusal(r.request(c.ChangeModel, agentId=agent.agent_id, newModel="other"))
        assert "'billing'" in refused.message
        assert not r.of(c.ModelChanged)


async def test_a_fork_does_not_take_the_running_turns_handoff():
    hold = Hold()
    async with rig(Call("transfer_to_billing"), Answer(hold, "ok")) as r:
        async with r.agent(agents=TEAM) as agent:
            await agent.send("go")
            await hold.reached()
            async with r.agent(mode="fork", source_session_id=agent.session_id) as fork:
                history = await fork.history()
            assert (history.active_agent, history.total) == ("desk", 0)


@pytest.mark.parametrize("option", ["toolsets", "allowed_tools", "disallowed_tools"])
async def test_a_name_that_matches_nothing_is_warned_of_once(option, caplog):
    known = "default" if option == "toolsets" else "pay"
    async with rig("one", "two", tools=[recorder([])]) as r:
        for _ in range(2):
            async with r.agent(**{option: [known, "pya"]}) as agent:
                await agent.ask("go")
    assert [(each.option, each.value) for each in caplog.records] == [(option, "pya")]


async def test_a_context_that_would_overflow_is_refused_and_the_session_goes_on():
    def keep(ctx: ToolContext[None]) -> str:
        """Keep a document."""
        ctx.context[f"doc{len(ctx.context)}"] = "x" * 3_000_000
        return "kept"

    async with rig(lambda request: "ok" if request.messages[-1].text == "" else Call("keep")) as r:
        async with Toolset(r.bus, [keep], name="docs"), r.agent() as agent:
            results = [(await agent.ask("keep")).tool_calls[0].result for _ in range(3)]
            assert results[:2] == ["kept", "kept"]
            assert "context was not saved" in results[2]
            more = {"mode": "resume", "session_id": agent.session_id}
            resume = r.agent(**more, context={"more": "x" * 3_000_000}).__aenter__()
            assert "seven eighths" in (await refusal(resume)).message
            assert list((await agent.history(limit=1)).context) == ["doc0", "doc1"]
