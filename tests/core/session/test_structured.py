"""The schemas that a provider is sent, and the answers that are read against them."""

import pytest

from makaio_adapters import Hooks, Tool
from makaio_adapters.testing import Answer, Call
from tests.core.rig import recorder, rig


async def test_no_schema_lacks_the_properties_or_items_that_openai_insists_on():
    def locate(at: tuple[float, float]): ...

    tools = [locate, Tool.from_schema(name="bare", input_schema={}, handler=len)]
    async with rig(Call("final_answer", {"a": 1}), tools=tools) as r, r.agent() as agent:
        assert (await agent.ask("go", output_type=dict[str, int])).output == {"a": 1}
    pair, bare, answer = (t["function"]["parameters"] for t in r.model.requests[0].json["tools"])
    assert pair["properties"]["at"]["items"] == {"anyOf": [{"type": "number"}] * 2}
    assert bare == {"type": "object", "properties": {}, "additionalProperties": True}
    assert (answer["properties"], answer["additionalProperties"]) == ({}, {"type": "integer"})


@pytest.mark.parametrize(
    "text",
    [
        '["{```"]',
        '```\n["{```"]\n```',
        'Sure: {"value": ["{```"]}',
        'Sure:\n```json\n{"value": ["{```"]}\n```',
    ],
)
async def test_a_fence_or_some_words_before_the_json_cost_no_correction(text):
    async with rig(text) as r, r.agent() as agent:
        assert (await agent.ask("go", output_type=list[str])).output == ["{```"]


async def test_after_turn_may_rewrite_an_answer_that_came_with_some_words():
    hooks = Hooks(after_turn=lambda ctx, text: text.replace("4111", "****"))
    answer = Answer("Here it is.", Call("final_answer", {"value": "4111"}))
    async with rig(answer, tools=[recorder([])], hooks=hooks) as r, r.agent() as agent:
        assert (await agent.ask("go", output_type=str)).output == "****"


async def test_a_tool_choice_of_none_leaves_a_way_to_answer():
    async with rig('{"value": 1}', tools=[recorder([])]) as r, r.agent() as agent:
        await agent.ask("go", output_type=int, settings={"toolChoice": "none"})
    (request,) = r.model.requests
    assert request.response_schema and not request.tools and "tool_choice" not in request.json
