"""A message's limits bound the turns and the sub-agents that follow from it."""

from itertools import count

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError, Assistant
from makaio_adapters.testing import Answer, Call, ScriptedModel

USAGE = c.TokenUsage(input_tokens=100, total_tokens=100)
PRICES = {name: {"input": 1000, "output": 0} for name in ("m", "child")}  # $0.10 a request.


def ship(number: int) -> str:
    return "Shipped."


def later(call):
    return c.Confirm("?", background=True)


async def allow_until_it_ends(shop):
    chat, endings = shop.session("s"), []
    while waiting := await shop.approvals():
        await shop.answer(waiting[0].approval_id, c.Allow())
        try:
            endings.append((await chat.wait(waiting[0].tool_call_id)).outcome)
        except AgentError as error:
            endings.append(str(error))
    return endings


@pytest.mark.parametrize(
    ("limits", "calls", "requests", "said"),
    [
        ({"max_steps": 3}, 1, 6, "maxSteps (3)"),
        ({"max_steps": 3}, 2, 6, "maxSteps (3)"),
        ({"max_cost": 0.35}, 1, 4, "maxCost (0.35)"),
        ({"max_total_tokens": 400}, 1, 4, "maxTotalTokens (400)"),
    ],
)
async def test_a_model_that_calls_again_after_every_outcome_stops(limits, calls, requests, said):
    numbers = count()

    def script(request):
        again = [Call("ship", {"number": next(numbers)}) for _ in range(calls)]
        return Answer(*(["OK."] if request.messages[-1].role == "tool" else again), usage=USAGE)

    async with ScriptedModel(script) as model:
        async with Assistant("m", [ship], approve=later, prices=PRICES, base_url=model.url) as shop:
            await shop.session("s").ask("Go", limits=limits)
            endings = await allow_until_it_ends(shop)
            history = await shop.session("s").history()
            assert len(model.requests) == requests and said in endings[-1]
            assert (history.status, history.messages[-1].kind) == ("idle", "result")
            assert (await shop.session("s").ask("Go on")).outcome == "completed"


async def test_each_of_many_calls_of_one_turn_gets_its_answer_with_the_messages_options():
    calls = Answer(*(Call("ship", {"number": number}) for number in range(4)))
    async with ScriptedModel(calls, *["OK."] * 5) as model:
        async with Assistant("m", [ship], approve=later, base_url=model.url) as shop:
            await shop.session("s").ask(
                "Go",
                limits={"max_steps": 2},
                settings={"seed": 7, "tool_choice": "ship"},
                session_context={"turn_context": {"page": "cart"}},
            )
            assert await allow_until_it_ends(shop) == ["completed"] * 4
    last = model.requests[-1]
    assert last.seed == 7 and "tool_choice" not in last.json and '"page":"cart"' in last.text


@pytest.mark.parametrize("limits", [{"max_cost": 0.35}, {"max_total_tokens": 350}])
async def test_a_sub_agent_can_spend_only_what_its_caller_has_left(limits):
    def script(request):
        call = (
            Call("ship", {"number": 1}) if request.model == "child" else Call("sub", {"task": "Go"})
        )
        return Answer(call, usage=USAGE)

    async with ScriptedModel(script) as model:
        usual = {"base_url": model.url, "prices": PRICES}
        child = Assistant("child", [ship], limits={"max_cost": 100}, **usual)
        parent = Assistant("m", [child.as_tool(name="sub", description="d")], **usual)
        with pytest.raises(AgentError, match="reached max"):
            await parent.ask("Go", limits=limits)
    assert [each.model for each in model.requests] == ["m", "child", "child", "child"]


async def test_what_a_sub_agent_had_left_is_said_as_a_round_number():
    def script(request):
        name = "ship" if request.model == "child" else "sub"
        return Answer(Call(name, {"number": 1} if name == "ship" else {"task": "Go"}), usage=USAGE)

    async with ScriptedModel(script) as model:
        child = Assistant("child", [ship], base_url=model.url)
        tools = [child.as_tool(name="sub", description="d")]
        parent = Assistant("m", tools, base_url=model.url, prices=PRICES)
        with pytest.raises(AgentError) as failed:
            await parent.ask("Go", limits={"max_cost": 0.15})
    assert "maxCost (0.05)" in failed.value.reply.tool_calls[0].result


async def test_sub_agents_that_run_at_once_share_what_is_left():
    def script(request):
        three = [Call("sub", {"task": task}) for task in "abc"]
        calls = [Call("ship", {"number": 1})] if request.model == "child" else three
        return Answer(*calls, usage=USAGE)

    async with ScriptedModel(script) as model:
        usual = {"base_url": model.url, "prices": PRICES}
        child = Assistant("child", [ship], **usual)
        parent = Assistant("m", [child.as_tool(name="sub", description="d")], **usual)
        with pytest.raises(AgentError, match="reached maxCost") as caught:
            await parent.ask("Go", limits={"max_cost": 0.65})
    assert caught.value.reply.usage.cost == pytest.approx(0.7)
