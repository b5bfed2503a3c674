"""The schemas that a provider is sent, and the answers that are read against them."""

import pytest

from makaio_adapters import AgentError, Hooks, Tool
from makaio_adapters.testing import Answer, Call
from makaio_contracts import Infer
from tests.core.rig import recorder, refusal, rig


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


@pytest.mark.parametrize(
    "text",
    [
        "```json\n[1, 2]\n```\nAsk if you need more.",
        "```JSON\n[1, 2]\n```\nTo use it:\n```py\nprint(f'{x}')\n```",
        "The list: [1, 2]",
        'As [the long manual](url) and {name} say, {"value": [1, 2]} is it.',
        "In [0, 9) they are:\n```\n[1, 2]\n```",
        "[1, 2]\n\nThat is, [1, 2].",
    ],
)
async def test_words_after_the_json_or_before_a_list_cost_no_correction(text):
    async with rig(text) as r, r.agent() as agent:
        assert (await agent.ask("go", output_type=list[int])).output == [1, 2]


@pytest.mark.parametrize(
    "text", ['{"a": oops, "b": [3]}', "Here: {a: [3]}", "So [[3], [4]", "Not [3, 4] but [5].", ""]
)
async def test_no_part_of_broken_json_and_no_guess_is_taken_for_the_answer(text):
    async with rig(text, "[1]") as r, r.agent() as agent:
        assert (await agent.ask("go", output_type=list[int])).output == [1]


@pytest.mark.parametrize("kind", [str, str | None])
@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("It is Lima.", None),
        ("42", None),
        ('Write ```json\n{"a": [1]}\n``` there.', None),
        ('"Lima" is its name.', None),
        ('"Lima"', "Lima"),
        ('```json\n{"value": "Lima"}\n```', "Lima"),
    ],
)
async def test_prose_is_an_answer_of_the_type_str(kind, text, output):
    async with rig(text) as r, r.agent() as agent:
        assert (await agent.ask("go", output_type=kind)).output == (output or text)


@pytest.mark.parametrize(
    ("text", "reason", "category", "words"),
    [
        ("I will not.", "refusal", "content_filter", "refused to answer. I will not."),
        ('{"value": "a"}', "content_filter", "content_filter", "content filter"),
        ('{"value": "a', "length", "limit", "maxTokens"),
        ("Half a sent", "length", "limit", "maxTokens"),
    ],
)
async def test_a_refusal_or_a_cut_is_reported_and_not_retried(text, reason, category, words):
    async with rig(*[Answer(text, finish=reason)] * 2) as r, r.agent() as agent:
        with pytest.raises(AgentError, match=words) as failure:
            await agent.ask("go", output_type=str)
        refused = await refusal(r.request(Infer, prompt="go", responseSchema={"type": "string"}))
    reply = failure.value.reply
    assert (failure.value.category, reply.finish_reason, reply.text) == (category, reason, text)
    assert refused.code == category and words in refused.message


async def test_an_answer_that_is_whole_at_the_token_limit_is_taken():
    async with rig(Answer('{"value": 1}', finish="length")) as r, r.agent() as agent:
        assert (await agent.ask("go", output_type=int)).output == 1
