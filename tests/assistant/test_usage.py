"""`on_usage` hears of each response once."""

import asyncio

import pytest

from makaio_adapters import Assistant
from makaio_adapters.ids import new_id
from makaio_adapters.testing import Answer, Call, ScriptedModel
from makaio_contracts import TokenUsage


def costing(part, tokens):
    return Answer(part, usage=TokenUsage(input_tokens=tokens))


@pytest.mark.parametrize("given_to_both", [False, True])
async def test_a_sub_agents_responses_are_counted_once(given_to_both):
    heard = []
    steps = costing(Call("billing", {"task": "Look."}), 1), costing("Paid.", 2), costing("Yes.", 3)
    async with ScriptedModel(*steps) as model:
        billing = Assistant(
            "m", base_url=model.url, on_usage=heard.append if given_to_both else None
        )
        tools = [billing.as_tool(name="billing", description="Knows invoices.")]
        support = Assistant("m", tools, base_url=model.url, on_usage=heard.append)
        await support.session("chat", principal="ann").ask("Is it paid?")
    assert [(each.principal, each.usage.input_tokens) for each in heard] == [
        ("ann", tokens) for tokens in (1, 2, 3)
    ]


async def test_only_one_replica_hears_of_a_response(nats_url, tmp_path):
    heard = []
    async with ScriptedModel(costing("A", 1), costing("B", 2)) as model:
        options = {"name": new_id("desk"), "bus": nats_url, "store": f"sqlite:///{tmp_path}/s.db"}
        options |= {"base_url": model.url, "on_usage": heard.append}
        async with Assistant("m", **options) as first, Assistant("m", **options) as second:
            await first.session("chat").ask("One.")
            await second.session("chat").ask("Two.")
    assert [each.usage.input_tokens for each in heard] == [1, 2]


async def test_an_async_listener_reads_its_queue_when_the_assistant_stops():
    heard = []

    async def slow(used):
        await asyncio.sleep(0.2)  # A slow database.
        heard.append(used.usage.input_tokens)

    async with ScriptedModel(costing("A", 1), costing("B", 2)) as model:
        async with Assistant("m", base_url=model.url, on_usage=slow) as support:
            await support.ask("One.")
            await support.ask("Two.")
    assert heard == [1, 2]


def test_it_must_be_a_function():
    with pytest.raises(TypeError, match="on_usage is a function"):
        Assistant("m", on_usage=[])
