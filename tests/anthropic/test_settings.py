"""Settings, reasoning effort and tool choice, and doing without what a model refuses."""

import pytest

from makaio_adapters import AgentError, Tool
from makaio_adapters.testing import Answer, Call, Fail, Thought
from makaio_contracts import Settings

OSLO = Call("get_weather", {"city": "Oslo"})
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
NO_ADAPTIVE = Fail("invalid_request", "adaptive thinking is not supported on this model")


def extras(body):
    return {k: v for k, v in body.items() if k not in ("model", "messages", "stream", "tools")}


@pytest.mark.parametrize(
    ("effort", "settings", "expected"),
    [
        (None, {}, {}),
        (None, {"temperature": 0, "top_p": 0.5, "seed": 1}, {"temperature": 0}),
        (None, {"temperature": 2, "stop": ["X"]}, {"temperature": 1, "stop_sequences": ["X"]}),
        ("none", {"top_p": 0.5}, {"thinking": {"type": "disabled"}, "top_p": 0.5}),
        ("minimal", {"temperature": 0}, {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}),
        ("xhigh", {}, {"thinking": ADAPTIVE, "output_config": {"effort": "xhigh"}}),
        ("high", {"tool_choice": "required"}, {"tool_choice": {"type": "any"}}),
        (
            None,
            {"tool_choice": "get_weather"},
            {"tool_choice": {"type": "tool", "name": "get_weather"}},
        ),
        (
            None,
            {"tool_choice": "none", "parallel_tool_calls": False},
            {"tool_choice": {"type": "none"}},
        ),
        (
            None,
            {"parallel_tool_calls": False},
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        ),
    ],
)
async def test_the_fields_sent(rig, effort, settings, expected):
    settings = Settings(max_tokens=99, **settings)
    await (await rig.agent("Hi.", reasoning_effort=effort, settings=settings)).ask("Hi")
    assert extras(rig.sent) == {"max_tokens": 99, "cache_control": {"type": "ephemeral"}} | expected


async def test_extra_body_adds_and_removes_fields(rig):
    adapter = await rig.adapter(extra_body={"cache_control": None, "top_k": 5})
    await (await rig.agent("Hi.", adapter=adapter)).ask("Hi")
    assert extras(rig.sent) == {"max_tokens": 16_384, "top_k": 5}
    with pytest.raises(ValueError, match="sets messages"):
        await rig.adapter(extra_body={"messages": []})


@pytest.mark.parametrize(
    ("limit", "sent_limit", "budget"),
    [(None, 24_576, 8192), (3000, 3000, 2000), (1025, 1025, 1024), (1024, 1024, None)],
)
async def test_an_older_model_gets_a_budget_and_is_remembered(rig, limit, sent_limit, budget):
    steps = NO_ADAPTIVE, Answer(Thought("Hm."), OSLO), "Sunny."
    agent = await rig.agent(*steps, reasoning_effort="medium", settings=Settings(max_tokens=limit))
    await agent.ask("Weather?")
    for request in rig.model.requests[1:]:
        assert request.max_tokens == sent_limit and "output_config" not in request.json
        assert request.json.get("thinking", {}).get("budget_tokens") == budget

    await (await rig.agent("Hi.", adapter=rig.latest, model="new", reasoning_effort="low")).ask("?")
    assert rig.sent["thinking"] == ADAPTIVE


async def test_a_budget_waits_for_the_end_of_calls_begun_without_thinking(rig):
    steps = OSLO, NO_ADAPTIVE, "Sunny.", "Yes."
    agent = await rig.agent(*steps, reasoning_effort="low")
    await agent.ask("Weather?")
    assert "thinking" not in rig.sent
    await agent.ask("Sure?")
    assert rig.sent["thinking"]["type"] == "enabled"


@pytest.mark.parametrize(
    ("start", "refusal", "field"),
    [
        ({"settings": Settings(temperature=0.5)}, "`temperature` is deprecated", "temperature"),
        ({"settings": Settings(top_p=0.5)}, "`top_p` is deprecated", "top_p"),
        ({"reasoning_effort": "none"}, "Use adaptive, not thinking.type.disabled", "thinking"),
        ({"reasoning_effort": "xhigh"}, "The effort level is unsupported", "output_config"),
        ({}, "cache_control: Extra inputs are not permitted", "cache_control"),
    ],
)
async def test_a_refused_feature_is_dropped_once(rig, caplog, start, refusal, field):
    agent = await rig.agent(Fail("invalid_request", refusal), "One.", "Two.", **start)
    await agent.ask("One")
    await agent.ask("Two")
    assert [field in request.json for request in rig.model.requests] == [True, False, False]
    assert caplog.text.count("Omitted rejected features") == 1


async def test_a_refusal_that_only_mentions_a_feature_changes_nothing(rig):
    refusal = Fail("invalid_request", "tools.0: the property temperature is invalid")
    agent = await rig.agent(refusal, refusal, "Hi.", settings=Settings(temperature=0.5))
    with pytest.raises(AgentError, match="property temperature"):
        await agent.ask("One")
    await agent.ask("Two")
    assert rig.sent["temperature"] == 0.5


async def test_a_schema_that_anthropic_refuses_is_reworded_and_still_enforced(rig):
    ran = []
    either = [{"required": ["a"]}, {"required": ["b"]}]
    schema = {"type": "object", "anyOf": either}
    pick = Tool.from_schema(name="pick", description="P", input_schema=schema, handler=ran.append)
    agent = await rig.agent(Answer(Call("pick"), Call("pick", {"b": 1})), "Done.", tools=[pick])
    await agent.ask("Pick")
    assert '{"anyOf":[{"required":["a"]}' in rig.sent["tools"][0]["input_schema"]["description"]
    assert ran == [{"b": 1}]


async def test_the_scripted_model_accepts_hosted_tools(rig):
    hosted = [{"type": "web_search_20250305", "name": "web_search"}]
    agent = await rig.agent("Hi.", tools=(), adapter=await rig.adapter(hosted_tools=hosted))
    assert (await agent.ask("Hi")).text == "Hi." and rig.sent["tools"] == hosted
