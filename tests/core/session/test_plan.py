"""A plan for each turn, and clearing a session's options."""

import asyncio

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError, Hooks, Plan, Respond, tool
from makaio_adapters.testing import Call
from tests.core.rig import recorder, refusal, rig

PAY = Call("pay", {"amount": 1})


@tool
async def look() -> str:
    """Look."""
    return "seen"


def planned(plan, *steps, ran=None, **options):
    tools = [recorder([] if ran is None else ran), look]
    return rig(*steps, tools=tools, hooks=Hooks(plan=plan), **options)


def in_order(*plans):
    plans = iter(plans)
    return lambda ctx: next(plans)


async def test_a_plan_holds_for_its_turn_and_binds_at_execution(where):
    ran, first = [], Plan(instructions="Gold.", tools=["look"], model="big", context={"tier": 1})
    async with planned(in_order(first, None), PAY, "no", PAY, "ok", ran=ran, **where) as r:
        async with r.agent(system_prompt="Help.", context={"name": "Ann"}) as agent:
            [call] = (await agent.ask("one")).tool_calls
            assert (call.success, ran, r.asked) == (False, [], [])
            await agent.ask("two")
            assert (await agent.history()).context == {"name": "Ann", "tier": 1}
        sent = [(each.system, each.model, set(each.tools)) for each in r.model.requests]
        assert sent[:2] == [("Help.\n\nGold.", "big", {"look"})] * 2
        assert (sent[2], ran) == (("Help.", "scripted", {"look", "pay"}), [1])


async def test_equal_plans_give_the_same_prefix():
    plans = [Plan(instructions="A.", tools=names) for names in (["pay", "look"], {"look", "pay"})]
    async with planned(in_order(*plans), "a", "b") as r, r.agent() as agent:
        await agent.ask("one")
        await agent.ask("two")
        first, second = (request.json for request in r.model.requests)
    assert first["tools"] == second["tools"]
    assert first["messages"] == second["messages"][:2]


async def test_a_handoff_gets_a_new_plan_within_the_named_agents_tools():
    async def plan(ctx):
        return Plan(instructions=f"As {ctx.active_agent}.", tools=["pay", "look"])

    team = [
        {"name": "a", "instructions": "A."},
        {"name": "b", "instructions": "B.", "tools": ["pay"]},
    ]
    async with planned(plan, Call("transfer_to_b", {}), "ok") as r, r.agent(agents=team) as agent:
        await agent.ask("hi")
        assert [each.system for each in r.model.requests] == ["A.\n\nAs a.", "B.\n\nAs b."]
        assert set(r.model.requests[1].tools) == {"pay", "transfer_to_a"}


@pytest.mark.parametrize(("plan", "model"), [(Plan(model="big"), "big"), (None, "scripted")])
async def test_a_turn_that_another_adapter_resumes_is_not_planned_again(tmp_path, plan, model):
    options = {"store": f"sqlite:///{tmp_path}/s.db", "adapter_id": "shop"}
    confirm = lambda call: c.Confirm("Sure?")  # noqa: E731
    async with planned(in_order(plan), PAY, approve=confirm, **options) as r, r.open("s") as agent:
        paused = await agent.ask("pay")
    async with planned(in_order(Plan(model="other")), "ok", **options) as r, r.open("s") as agent:
        await agent.resolve(paused.approvals[0].approval_id, c.Allow())
        await agent.wait(paused.message_id)
        assert r.model.requests[0].model == model


async def test_a_background_call_keeps_its_plan_and_its_outcome_gets_another():
    ran, plans = [], [Plan(tools=["pay"]), Plan(tools=[]), Plan(instructions="Tell.", tools=[])]
    later = lambda call: c.Confirm("Sure?", background=True)  # noqa: E731
    async with planned(in_order(*plans), PAY, "a", "b", "c", ran=ran, approve=later) as r:
        async with r.agent() as agent:
            [approval] = (await agent.ask("pay")).approvals
            await agent.ask("more")
            await agent.resolve(approval.approval_id, c.Allow())
            await agent.wait(approval.tool_call_id)
        assert (ran, r.model.requests[-1].system) == ([1], "Tell.")


async def test_a_rewind_undoes_a_plans_context():
    count = lambda ctx: Plan(context={"turns": ctx.context.get("turns", 0) + 1})  # noqa: E731
    async with planned(count, "a", "b") as r, r.agent() as agent:
        first, second = await agent.ask("one"), await agent.ask("two")
        await agent.rewind(second.message_id)
        assert (await agent.history()).context == {"turns": 1}
        await agent.rewind(first.message_id)
        assert (await agent.history()).context == {}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: "Be brief.", "a Plan or None"),
        (lambda: Plan(tools=["pay"], context={"a": 1}), r"only narrow.*'pay'"),
        (lambda: Plan(tools=["missing"]), r"only narrow.*'missing'"),
        (lambda: Plan(tools="look"), r"\$.tools"),
        (lambda: Plan(instructions=7), r"\$.instructions"),
        (lambda: Plan(instructions="\ud800"), "surrogates"),
        (lambda: Plan(model=""), "`model` is empty"),
        (lambda: Plan(context={"a": object()}), "unsupported"),
        (lambda: Plan(context={"a": "x" * 70_000_000}), "the context would be"),
    ],
)
async def test_a_bad_plan_fails_its_turn_and_loses_nothing(bad, cause):
    makers = iter([bad, lambda: None])
    async with planned(lambda ctx: next(makers)(), "ok") as r:
        async with r.agent(disallowed_tools=["pay"]) as agent:
            with pytest.raises(AgentError, match=f"The hook plan failed.*{cause}"):
                await agent.ask("one")
            assert (r.model.requests, (await agent.history()).context) == ([], {})
            await agent.ask("two")
        assert "one" in "".join(r.texts())


async def test_a_message_that_a_hook_answers_is_not_planned():
    hooks = Hooks(before_turn=lambda ctx, message: Respond("pong"), plan=lambda ctx: 1 / 0)
    async with rig(hooks=hooks) as r, r.agent() as agent:
        assert (await agent.ask("ping")).text == "pong"


async def test_a_turn_can_be_interrupted_while_it_is_planned():
    entered = asyncio.Event()

    async def never(ctx):
        entered.set()
        await asyncio.Event().wait()

    async with planned(never) as r, r.agent() as agent:
        message_id = await agent.send("hi")
        await entered.wait()
        await agent.interrupt()
        assert (await agent.wait(message_id)).outcome == "cancelled"


async def test_open_clears_the_named_options_and_keeps_the_others():
    stored = {"system_prompt": "Old.", "allowed_tools": [], "model": "old"}
    async with rig("a", "b", tools=[look], system_prompt="Default.") as r:
        async with r.open("s", settings={"temperature": 1}, **stored):
            pass
        async with r.open("s", clear=["system_prompt", "allowedTools", "model"]) as agent:
            await agent.ask("one")
        async with r.open("s", clear=["system_prompt"], system_prompt="New.") as agent:
            await agent.ask("two")
        first, second = r.model.requests
        assert (first.system, first.model, set(first.tools)) == ("Default.", "scripted", {"look"})
        assert (first.temperature, second.system) == (1, "New.")
        assert r.of(c.OptionsChanged)[0].changed == ["model", "systemPrompt", "allowedTools"]


@pytest.mark.parametrize("name", ["principal", "parent", "ephemeral", "context", "sytem_prompt"])
async def test_what_cannot_be_cleared_is_refused(name):
    async with rig("ok") as r, r.open("s", system_prompt="Kept.") as agent:
        for session_id in "s", "new":
            error = await refusal(r.open(session_id, clear=["system_prompt", name]).__aenter__())
            assert f"{name!r} cannot be cleared" in error.message
        await agent.ask("hi")
        assert r.model.requests[0].system == "Kept."
