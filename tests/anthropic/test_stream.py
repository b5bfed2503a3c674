"""What a Messages stream may hold, and how it may end."""

import pytest

from makaio_adapters import AgentError
from makaio_adapters.testing import Cut, Fail, Hold, Raw, sse
from makaio_contracts import Complete, TokenUsage


def event(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def start(index, kind, **fields):
    return event("content_block_start", index=index, content_block={"type": kind, **fields})


def delta(index, kind, **fields):
    return event("content_block_delta", index=index, delta={"type": kind, **fields})


def ending(reason="end_turn", **fields):
    return event("message_delta", delta={"stop_reason": reason}, **fields)


HEAD = event("message_start", message={"model": "m", "content": []})
HI = start(0, "text", text="") + delta(0, "text_delta", text="Hi.")
STOP = event("message_stop")


async def failure(rig, step, **options):
    agent = await rig.agent(step, adapter=await rig.adapter(**options))
    with pytest.raises(AgentError) as caught:
        await agent.ask("Hello")
    return caught.value


async def test_usage_is_cumulative_and_counts_the_cache_as_input(rig):
    first = {"input_tokens": 3, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 100}
    head = event("message_start", message={"usage": first | {"output_tokens": 1}})
    last = {"input_tokens": None, "output_tokens": 9}
    last["output_tokens_details"] = {"thinking_tokens": 4}
    stream = Raw(head, HI, ending(None, usage={"output_tokens": 5}), ending(usage=last), STOP)
    assert (await (await rig.agent(stream)).ask("Hi")).usage == TokenUsage(
        123, 100, 9, 4, 132, input_cache_write_tokens=20
    )


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("stop_sequence", "stop"),
        ("tool_use", "stop"),
        (None, "stop"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
    ],
)
async def test_stop_reasons(rig, reason, expected):
    agent = await rig.agent(Raw(HEAD, HI, ending(reason), STOP))
    async with rig.bus.subscribe(Complete) as ends:
        await agent.send("Hi")
        end = await anext(ends)
    assert (end.finish_reason, end.message, end.usage.estimated) == (expected, "Hi.", True)


async def test_calls_however_they_come(rig):
    stream = Raw(
        HEAD,
        event("something_new", index=0),
        start(1, "tool_use", id="a", name="get_weather"),
        start(2, "tool_use", id="a", name="get_weather", input={"city": "Lima"}),
        start(3, "tool_use", name="get_weather", input={}),
        delta(1, "input_json_delta", partial_json='{"city":'),
        delta(3, "input_json_delta", partial_json='{"city": "Bern"}'),
        delta(1, "input_json_delta", partial_json='"Oslo"}'),
        ending("end_turn"),
        STOP,
    )
    await (await rig.agent(stream, "Done.")).ask("Hi")
    assert rig.model.requests[-1].results == [f"Sunny in {c}" for c in ("Oslo", "Lima", "Bern")]


async def test_a_stream_split_anywhere(rig):
    pieces = [delta(0, "text_delta", text=text) for text in ("é\u2028", "\ud83d", "\ude00")]
    body = b"".join([HEAD, HI, *pieces, ending(), STOP]).replace(b"\n", b"\r\n")
    reply = await (await rig.agent(Raw(*(body[i : i + 1] for i in range(len(body)))))).ask("Hi")
    assert reply.text == "Hi.é\u2028😀"


async def test_message_stop_makes_a_response_whole(rig):
    assert (await (await rig.agent(Raw(HEAD, HI, ending(), STOP, Cut()))).ask("Hi")).text == "Hi."


def error(kind, message="Reference 7Q"):
    return {"type": "error", "error": {"type": kind, "message": message}}


@pytest.mark.parametrize(
    ("tail", "category"),
    [
        ([ending()], "network"),
        ([ending(), Cut()], "network"),
        ([ending(), STOP[:-10]], "network"),
        ([ending(), b"data: [DONE]\n\n"], "network"),
        ([ending("schema_enforcement_failed"), STOP], "provider"),
        ([b"data: {broken\n\n", STOP], "provider"),
        ([sse(error("overloaded_error"), "error")], "provider"),
        ([ending(), sse(error("rate_limit_error"), "error")], "rate_limit"),
        ([sse(error("invalid_request_error"))], "invalid_request"),
        ([sse({"error": {"code": 500, "message": "llama.cpp's way"}})], "provider"),
    ],
)
async def test_a_response_that_is_not_whole(rig, tail, category):
    assert (await failure(rig, Raw(HEAD, HI, *tail))).category == category


@pytest.mark.parametrize(
    ("status", "kind", "message", "category"),
    [
        (400, "invalid_request_error", "Your credit balance is too low", "quota_exceeded"),
        (400, "invalid_request_error", "prompt is too long: 9 tokens > 8", "context_overflow"),
        (402, "billing_error", "Pay up", "quota_exceeded"),
        (403, "permission_error", "Not yours", "auth"),
        (404, "not_found_error", "model: claude-0", "model_unavailable"),
        (413, "request_too_large", "Too big", "invalid_request"),
        (529, "overloaded_error", "Overloaded", "provider"),
    ],
)
async def test_http_errors(rig, status, kind, message, category):
    failed = await failure(rig, Fail(status=status, body=error(kind, message)))
    assert failed.category == category and message in str(failed)


async def test_a_ping_is_not_an_answer(rig):
    failed = await failure(rig, Raw(event("ping"), Hold()), first_byte_timeout=0.2)
    assert "first_byte_timeout" in str(failed)
