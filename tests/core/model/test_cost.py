"""Prices, the sums of costs, and the limits on them."""

import pytest

import makaio_contracts as c
from makaio_adapters import (
    AgentClient,
    AgentError,
    Bus,
    Hooks,
    Reject,
    Respond,
    Toolset,
    agent_tool,
)
from makaio_adapters.core import Adapter
from makaio_adapters.testing import Answer, Call, Fail
from tests.core.model.test_usage import Metered
from tests.core.rig import recorder, refusal, rig

PAY = Call("pay", {"amount": 1})
HELP = Call("helper", {"task": "go"})
PRICES = {"scripted": {"input": 2, "cached": 0.5, "output": 8}}
# It costs one dollar.
DOLLAR = c.TokenUsage(input_tokens=500_000)
METERED = {"metered": {"input": 1000, "output": 0}}


def paid(*parts, **fields):
    return Answer(*parts, usage=DOLLAR, **fields)


def priced(*steps, ran=None, prices=PRICES, **options):
    return rig(*steps, tools=[recorder([] if ran is None else ran)], prices=prices, **options)


async def test_a_turn_its_events_and_its_session_have_the_cost(where):
    usage = c.TokenUsage(3_000_000, 2_000_000, 1_000_000)
    steps = paid(PAY), Answer("ok", usage=usage, model="scripted-2026")
    async with priced(*steps, **where) as r, r.agent(principal={"org": 7}) as agent:
        reply = await agent.ask("go")
        assert (reply.usage.cost, reply.model) == (12, "scripted-2026")
        assert (await agent.history()).usage.cost == 12
        await r.until(c.Usage, 2)
        assert [(e.cost, e.principal) for e in r.of(c.Usage)] == [(1, {"org": 7}), (11, {"org": 7})]


@pytest.mark.parametrize(
    ("prices", "answer", "cost"),
    [
        (PRICES, Answer("ok", usage=c.TokenUsage(9, cost=0.0)), 0),
        (PRICES | {"routed": {"input": 4, "output": 0}}, paid("ok", model="routed"), 2),
        (
            {"scripted": {"input": 2, "output": 0}},
            Answer("ok", usage=c.TokenUsage(10**6, 10**6)),
            2,
        ),
        (lambda model, usage: usage.input_tokens / 1000, paid("ok"), 500),
        ({}, paid("ok"), None),
    ],
)
async def test_which_price_applies(prices, answer, cost):
    async with priced(answer, prices=prices) as r, r.agent() as agent:
        assert (await agent.ask("go")).usage.cost == cost


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("unknown", [None, DOLLAR], ids=["no usage", "no price"])
async def test_one_unknown_cost_makes_the_sum_unknown(order, unknown):
    known = c.TokenUsage(5, cost=1.0)
    first, second = (known, unknown)[::order]
    steps = Answer(PAY, usage=first), Answer("ok", usage=second), Answer("ok", usage=known)
    async with priced(*steps, prices=None) as r, r.agent() as agent:
        assert (await agent.ask("one")).usage.cost is None
        assert (await agent.ask("two")).usage.cost == 1
        assert (await agent.history()).usage.cost is None


async def test_a_hooks_answer_has_no_model_and_costs_nothing():
    hooks = Hooks(before_turn=lambda ctx, m: Respond("pong") if m.text == "ping" else None)
    async with priced(paid("ok"), hooks=hooks) as r, r.agent() as agent:
        assert (await agent.ask("ping")).model is None
        await agent.ask("go")
        assert (await agent.history()).usage.cost == 1


@pytest.mark.parametrize(
    "price",
    [
        {"input": -1, "output": 1},
        {"input": 1, "output": float("nan")},
        {"input": 1, "output": 1, "cached": float("inf")},
        {"input": 1},
        {"input": 1, "output": 1, "cache": 1},
        {"input": "1", "output": 1},
        2.0,
    ],
)
def test_a_bad_price_is_refused_at_once(price):
    with pytest.raises(ValueError, match="the price of 'm' is not valid"):
        Adapter(Bus(), Metered(), prices={"m": price})


def test_prices_of_another_type_are_refused():
    async def later(model, usage): ...

    for prices in later, "published":
        with pytest.raises(TypeError, match="plain function"):
            Adapter(Bus(), Metered(), prices=prices)


@pytest.mark.parametrize("bad", [lambda: 1 / 0, lambda: -1, lambda: float("nan"), lambda: "1"])
async def test_a_function_that_fails_loses_no_response(bad, caplog):
    async with priced(paid("ok"), prices=lambda model, usage: bad()) as r, r.agent() as agent:
        reply = await agent.ask("go")
    assert (reply.text, reply.usage.cost) == ("ok", None)
    assert "The prices function failed" in caplog.text


async def test_max_cost_stops_the_turn_and_not_the_next():
    async with priced(paid(PAY), paid(PAY), paid("ok")) as r:
        async with r.agent(limits={"max_cost": 2}) as agent:
            with pytest.raises(AgentError, match=r"reached maxCost \(2") as raised:
                await agent.ask("one")
            assert (raised.value.category, raised.value.reply.usage.cost) == ("limit", 2)
            assert (await agent.ask("two")).text == "ok"


@pytest.mark.parametrize(
    ("steps", "options", "cause"),
    [
        ([], {"prices": None}, "'scripted' has no price"),
        ([], {"model": "other"}, "'other' has no price"),
        ([Fail("model_unavailable")], {"fallback_models": ["spare"]}, "'spare' has no price"),
        (
            [paid(PAY)],
            {"prices": lambda model, usage: 1 if usage.input_tokens == 1 else None},
            "cost so far is unknown",
        ),
    ],
)
async def test_max_cost_sends_nothing_that_it_cannot_bound(steps, options, cause):
    async with priced(*steps, **options) as r, r.agent() as agent:
        with pytest.raises(AgentError, match=cause):
            await agent.ask("go", limits={"maxCost": 5})
        assert len(r.model.requests) == len(steps)
        assert (await agent.history()).messages[0].text == "go"


@pytest.mark.parametrize("limit", [0, -1, "1"])
async def test_a_bad_max_cost_is_refused(limit):
    async with priced() as r, r.agent() as agent:
        assert "maxCost" in (await refusal(agent.ask("go", limits={"max_cost": limit}))).message


async def test_failed_attempts_are_priced_and_bounded():
    connector = Metered("fail", "fail", "unsent")
    async with Bus() as bus, Adapter(bus, connector, retry_delay=0, prices=METERED) as adapter:
        async with AgentClient(bus, adapter.adapter_id, limits={"max_cost": 2}) as agent:
            with pytest.raises(AgentError, match="reached maxCost") as raised:
                await agent.ask("go")
    assert (raised.value.reply.usage.cost, connector.steps) == (2, ["unsent"])


async def test_infer_is_priced_and_announced_even_when_it_fails():
    connector, events = Metered("fail", "ok", "fail", "fail", "fail"), []
    async with Bus() as bus, Adapter(bus, connector, retry_delay=0, prices=METERED) as adapter:
        bus.on(c.Usage, events.append)
        question = c.Infer(adapter_id=adapter.adapter_id, prompt="go", principal="ann")
        assert (await bus.request(question)).usage.cost == 2
        assert (await refusal(bus.request(question))).code == "network"
    assert [(e.cost, e.principal, e.agent_id[:6]) for e in events] == [(1, "ann", "infer_")] * 5


async def test_a_sub_agent_is_in_its_callers_cost_and_is_announced_once():
    async with priced(paid(HELP), paid("inner"), paid("ok")) as r:
        helper = agent_tool(r.bus, r.id, name="helper", description="Helps.")
        async with Toolset(r.bus, [helper], name="team"), r.agent(principal="ann") as agent:
            assert (await agent.ask("go")).usage.cost == 3
        assert [(e.cost, e.principal) for e in r.of(c.Usage)] == [(1, "ann")] * 3


async def test_a_sub_agent_with_no_price_makes_its_callers_cost_unknown():
    async with priced(paid(HELP), paid("inner"), paid("ok")) as r:
        helper = agent_tool(r.bus, r.id, name="helper", description="Helps.", model="other")
        async with Toolset(r.bus, [helper], name="team"), r.agent() as agent:
            assert (await agent.ask("go")).usage.cost is None


async def test_before_model_holds_a_tenant_to_its_budget_inside_a_turn(where):
    ran, spent = [], []
    hooks = Hooks(before_model=lambda ctx, messages: Reject("Spent.") if sum(spent) >= 2 else None)
    async with priced(paid(PAY), paid(PAY), "ok", ran=ran, hooks=hooks, **where) as r:
        r.bus.on(c.Usage, lambda event: spent.append(event.cost))
        async with r.agent() as agent:
            with pytest.raises(AgentError, match=r"^Spent\.$") as raised:
                await agent.ask("go")
            reply = raised.value.reply
            assert (reply.outcome, reply.usage.cost, ran) == ("rejected", 2, [1, 1])
            spent.clear()
            await agent.ask("again")
        assert len(r.model.requests[-1].messages) == 6


def test_a_sum_of_usage_has_a_cost_only_if_all_its_tokens_do():
    known = c.TokenUsage(1, cost=2.0)
    assert sum([known, known], c.TokenUsage()).cost == 4
    assert ((known + DOLLAR).cost, (DOLLAR + known).cost) == (None, None)
