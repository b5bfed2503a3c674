"""Each provider's own rules, applied by a loopback server."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from makaio_adapters import Bus, Hooks
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.otel import OpenTelemetry
from makaio_contracts import Base64Source, Citation, ImageBlock, Message, TextBlock, ToolResult
from tests.openai.helpers import scripted
from tests.provider import CALL, Refused, calls, chat, items, message, serving

IMPORTED = {"messageHistory": [Message(role="assistant", blocks=[TextBlock("Welcome.")])]}


@pytest.mark.parametrize("provider", ["deepseek", None])
async def test_deepseek_gets_reasoning_content_on_every_assistant_message(provider, tmp_path):
    def rule(body):
        if any(m["role"] == "assistant" and "reasoning_content" not in m for m in body["messages"]):
            raise Refused("The `reasoning_content` in the thinking mode must be passed back")

    answer = chat(reasoning_content="Hm.", content="Yes.")
    async with serving("chat", tmp_path, answer, rule=rule, provider=provider) as p:
        assert await p.ask("One", "Two", session_context=IMPORTED) == ["Yes.", "Fine."]
        assert [m.get("reasoning_content") for m in p.bodies[-1]["messages"]][::2] == ["", "Hm."]
        assert p.refused == (0 if provider else 1)


@pytest.mark.parametrize("provider", ["deepseek", None])
async def test_deepseek_gets_reasoning_text_back_on_responses(provider, tmp_path):
    def rule(body):
        for before, item in zip([{}, *body["input"]], body["input"], strict=False):
            own = item.get("role") == "assistant" or item["type"] == "function_call"
            if own and not (before.get("type") == "reasoning" and before["content"][0]["text"]):
                raise Refused("The `reasoning_text` in the thinking mode must be passed back")

    thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]}
    answer = items(thought, CALL["responses"])
    async with serving("responses", tmp_path, answer, rule=rule, provider=provider) as p:
        assert await p.ask("One", "Two") == ["Fine.", "Fine."]
        assert p.bodies[-1]["input"][1] == thought
        assert p.refused == (0 if provider else 1)


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_opencode_gets_one_stable_id_for_each_session(api, tmp_path):
    def rule(body):
        if not p.headers[-1].get("x-opencode-session"):
            raise Refused("Request is missing x-opencode-session")

    async with serving(api, tmp_path, calls(api), rule=rule, provider="opencode-go") as p:
        for session_id in ("ann", "ann", "bob"):
            assert await p.ask("Hi", session_id=session_id) == ["Fine."]
        async with p.agent():
            await p.bus.request("adapter.infer", {"adapterId": "a", "prompt": "Hi"})
        ids = [headers["x-opencode-session"] for headers in p.headers]
        assert ids[0] == ids[1] == ids[2] and len(set(ids)) == 3 and "ann" not in ids[0]


@pytest.mark.parametrize("provider", ["mistral", None])
async def test_mistral_gets_random_seed_and_no_user_after_a_tool(provider, tmp_path):
    def rule(body):
        if "seed" in body:
            raise Refused("[{'type': 'extra_forbidden', 'loc': ['body', 'seed']}]", 422)
        if "tool user" in " ".join(m["role"] for m in body["messages"]):
            raise Refused("Unexpected role 'user' after role 'tool'")

    image = ImageBlock(Base64Source("iVBORw0KGgo=", "image/png"))
    answers = [calls("chat")] * 2
    async with serving("chat", tmp_path, *answers, rule=rule, provider=provider) as p:
        start = {"settings": {"seed": 7}, "limits": {"maxSteps": 1}}
        assert await p.ask("One", **start) == ["limit"]
        p.result = ToolResult(success=True, data="Taken.", images=[image])
        assert await p.ask("Two", "Three", **start) == ["limit", "Fine."]
        assert p.bodies[-1]["random_seed"] == 7 and image.source.data in p.sent
        assert not (provider and p.refused)


@pytest.mark.parametrize(("effort", "sent"), [("max", "max"), ("extra-high", "xhigh")])
async def test_the_highest_efforts(effort, sent, tmp_path):
    async with serving("chat", tmp_path) as p:
        await p.ask("Hi", reasoning_effort=effort)
        assert p.bodies[0]["reasoning_effort"] == sent


@pytest.mark.parametrize(
    ("code", "category"),
    [
        ("invalid_prompt", "content_filter"),
        ("bio_policy", "content_filter"),
        ("misalignment_policy_violation", "content_filter"),
        ("image_content_policy_violation", "content_filter"),
        ("invalid_base64_image", "invalid_request"),
        ("data_residency_mismatch", "invalid_request"),
    ],
)
async def test_a_failed_response_that_is_not_retried(code, category, tmp_path):
    response = {"error": {"code": code, "message": "Flagged."}, "usage": {"input_tokens": 9}}
    failed = [{"type": "response.failed", "response": response}]
    async with serving("responses", tmp_path, failed, max_retries=2, fallback_models=["n"]) as p:
        assert await p.ask("Bad") == [category]
        assert "Flagged." in p.reply.error and p.reply.usage.input_tokens == 9
        assert await p.ask("Good") == ["Fine."]
        assert len(p.bodies) == 2 and "Bad" not in p.sent


@pytest.mark.parametrize(
    "reason", ["MALFORMED_FUNCTION_CALL", "function_call_filter: MALFORMED_FUNCTION_CALL"]
)
async def test_a_malformed_call_is_retried_and_its_usage_counted(reason, tmp_path):
    malformed = [chat(reason)[0] | {"usage": {"prompt_tokens": 9}}]
    async with serving("chat", tmp_path, malformed, max_retries=1) as p:
        assert await p.ask("Hi") == ["Fine."]
        failed, answered = p.on("agent.usage")
        assert (failed.input_tokens, p.reply.usage.input_tokens) == (9, 9 + answered.input_tokens)


PHASES = items(message("I will check.", phase="commentary"), message("42", phase="final_answer"))


async def test_the_answer_is_the_final_phase(tmp_path):
    async with serving("responses", tmp_path, PHASES) as p:
        assert await p.ask("One") == ["42"]
        assert "".join(e.text for e in p.on("agent.message_delta")) == "I will check.\n\n42"
        await p.ask("Two")
        back = [(i["content"][0]["text"], i["phase"]) for i in p.bodies[-1]["input"][1:-1]]
        assert back == [("I will check.", "commentary"), ("42", "final_answer")]


async def test_commentary_does_not_get_past_after_turn(tmp_path):
    hooks = Hooks(after_turn=lambda context, text: None)
    async with serving("responses", tmp_path, PHASES, hooks=hooks) as p:
        assert await p.ask("One") == ["42"]
        assert "I will check" not in repr([p.events, await p.history()])


@pytest.mark.parametrize(
    ("status", "code", "why", "category"),
    [
        (429, "1113", "Insufficient balance or no resource package.", "quota_exceeded"),
        (429, None, "Your project has exceeded its monthly spending cap.", "quota_exceeded"),
        (403, None, "Your team has used all available credits", "quota_exceeded"),
        (400, None, "You have reached your specified API usage limits.", "quota_exceeded"),
        (429, "insufficient_quota", "You exceeded your current quota.", "quota_exceeded"),
        (429, "insufficient_quota", "Over quota. See error-code#token-limit", "rate_limit"),
        (429, "Throttling.AllocationQuota", "Allocated quota exceeded", "rate_limit"),
        (400, None, "The supported API model names are a or b", "model_unavailable"),
        (400, None, "The model `x` does not exist.", "model_unavailable"),
    ],
)
async def test_categories(status, code, why, category, tmp_path):
    def rule(body):
        raise Refused(why, status, code=code)

    async with serving("chat", tmp_path, rule=rule) as p:
        assert await p.ask("Hi") == [category]


@pytest.mark.parametrize(
    ("made", "thought", "total", "counted"),
    [(8, 300, 338, 308), (8, None, 338, 308), (8, 300, None, 308), (308, 300, 338, 308)],
)
async def test_reasoning_is_part_of_the_output(made, thought, total, counted, tmp_path):
    usage = {"prompt_tokens": 30, "completion_tokens": made, "total_tokens": total}
    usage["completion_tokens_details"] = {"reasoning_tokens": thought}
    async with serving("chat", tmp_path, [*chat(content="Yes."), {"usage": usage}]) as p:
        await p.ask("Hi")
        used = p.reply.usage
        assert (used.output_tokens, used.reasoning_tokens, used.total_tokens) == (counted, 300, 338)


async def test_hosted_tools(tmp_path):
    search = {"type": "web_search_call", "id": "ws_1", "action": {"query": "sky"}}
    unknown = {"type": "something_new", "data": [1]}
    note = {"type": "url_citation", "url": "https://example.invalid/", "title": "Sky"}
    answer = items(message("Searching."), search, unknown, message("Blue.", [note]))
    async with serving("responses", tmp_path, answer, hosted_tools=[{"type": "web_search"}]) as p:
        assert await p.ask("One") == ["Searching.\n\nBlue."]
        assert p.reply.citations == [Citation(note["url"], "Sky", data=note)]
        [use] = p.on("agent.tool.hosted")
        assert (use.tool_name, use.args) == ("web_search", {"action": {"query": "sky"}})
        await p.ask("Two")
        assert p.bodies[-1]["tools"][1:] == [{"type": "web_search"}]
        assert p.bodies[-1]["input"][2:4] == [search, unknown]
        p.api = "chat"
        del p.options["hosted_tools"]
        assert await p.ask("Three") == ["Fine."] and "ws_1" not in p.sent


@pytest.mark.parametrize(
    "options",
    [
        {"hosted_tools": [{"type": "web_search"}]},
        {"hosted_tools": ["web_search"], "api": "responses"},
        {"hosted_tools": {"type": "web_search"}, "api": "responses"},
        {"hosted_tools": [{"type": "function", "name": "f"}], "api": "responses"},
    ],
)
async def test_hosted_tools_that_cannot_work_are_refused(options):
    async with Bus() as bus:
        with pytest.raises(ValueError, match="hosted_tools"):
            OpenAIAdapter(bus, base_url="http://127.0.0.1:9/v1", **options)


@pytest.mark.parametrize(
    ("provider", "name"),
    [("azure", "azure.ai.openai"), ("mistral", "mistral_ai"), ("gemini", "gcp.gemini")],
)
async def test_spans_name_the_provider_as_the_conventions_do(provider, name, tmp_path):
    exporter, spans = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    spans.add_span_processor(SimpleSpanProcessor(exporter))
    async with serving("chat", tmp_path, provider=provider) as p:
        p.tracer = OpenTelemetry(spans)
        await p.ask("Hi")
    assert [s.attributes["gen_ai.provider.name"] for s in exporter.get_finished_spans()] == [
        name
    ] * 2


async def test_the_scripted_model_accepts_hosted_tools():
    hosted = [{"type": "web_search"}]
    async with scripted("Hi.", api="responses", tools=(), hosted_tools=hosted) as (model, rig):
        assert (await rig.ask()).message == "Hi." and model.requests[0].json["tools"] == hosted
