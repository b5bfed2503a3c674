"""Admission, hold-back, fallbacks and timeouts."""

import asyncio
import time

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError
from makaio_adapters.testing import Answer, Call, Cut, Fail, Hold
from tests.core.rig import recorder, refusal, rig


async def ask_many(r, count, **start):
    async def one():
        async with r.agent(**start) as agent:
            return (await agent.ask("go")).text

    return await asyncio.gather(*(one() for _ in range(count)))


async def test_fallbacks_follow_spent_retries_and_no_tool_runs_again():
    ran, steps = (
        [],
        [Call("pay", {"amount": 1}), Answer("x", Cut()), Fail(), Fail("model_unavailable")],
    )
    options = {"max_retries": 1, "fallback_models": ["second", "third"], "tools": [recorder(ran)]}
    async with rig(*steps, "ok", **options) as r, r.agent(model="first") as agent:
        assert ((await agent.ask("go")).text, ran) == ("ok", [1])
    assert [each.model for each in r.model.requests] == ["first"] * 3 + ["second", "third"]
    retries = [(e.attempt, e.discard, e.model) for e in r.of(c.Retry)]
    assert retries == [(1, True, "first"), (2, False, "second"), (3, False, "third")]


async def test_queueing_is_bounded_and_counts_toward_no_timeout():
    most = 0

    async def respond(request):
        nonlocal most
        most = max(most, r.model.open_streams)
        await asyncio.sleep(0.05)
        return "ok"

    async with rig(respond, max_concurrency=2, first_byte_timeout=1, max_retries=0) as r:
        assert await ask_many(r, 50, limits={"timeoutSeconds": 1}) == ["ok"] * 50
    assert most == 2


async def test_requests_are_paced():
    async with rig(lambda request: "ok", requests_per_minute=1200) as r:
        began = time.monotonic()
        await ask_many(r, 6)
        assert time.monotonic() - began >= 5 * 0.05


async def test_one_retry_after_holds_back_that_model_and_no_other():
    limited = Fail("rate_limit", headers={"Retry-After": "100"})
    async with rig(limited, "other") as r, r.agent() as first, r.agent() as second:
        await first.send("go")
        assert (await r.until(c.Retry)).delay_ms == 100_000
        await second.send("go")
        assert await ask_many(r, 1, model="another") == ["other"]
        assert [each.model for each in r.model.requests] == ["scripted", "another"]


async def test_a_retry_after_too_long_to_wait_for_fails_the_turn():
    async with rig(Fail("rate_limit", headers={"Retry-After": "86400"})) as r:
        assert (await refusal(r.request("adapter.infer", prompt="go"))).code == "rate_limit"


async def test_a_long_healthy_answer_outlasts_both_timeouts():
    holds = [Hold() for _ in range(8)]
    step = Answer(*(part for hold in holds for part in ("x", hold)))
    async with rig(step, first_byte_timeout=0.6, stall_timeout=0.6) as r, r.agent() as agent:
        message_id = await agent.send("go")
        for hold in holds:
            await hold.reached()
            await asyncio.sleep(0.1)
            hold.release()
        assert (await agent.wait(message_id)).text == "x" * 8


async def test_a_failed_turn_has_its_partial_text_and_history_does_not():
    async with rig(Answer("part", Hold()), "ok", stall_timeout=0.05, max_retries=0) as r:
        async with r.agent() as agent:
            with pytest.raises(AgentError, match="stall_timeout") as failure:
                await agent.ask("one")
            await agent.ask("two")
        assert (failure.value.category, failure.value.reply.text) == ("timeout", "part")
        assert "part" not in r.texts()


@pytest.mark.parametrize(("used", "level"), [(59, "ok"), (60, "warn"), (80, "critical")])
async def test_the_context_window_is_reported(used, level):
    step = Answer("ok", usage=c.TokenUsage(input_tokens=used - 1, output_tokens=1))
    async with rig(step) as r:
        r.model.models = [c.ModelInfo(name="scripted", context_window_size=100)]
        await r.request("adapter.listModels")
        await ask_many(r, 1)
        assert [(e.percentage, e.level) for e in r.of(c.ContextWindowUpdated)] == [(used, level)]
