"""What a model is sent: turn context and trimmed histories."""

import random

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError
from makaio_adapters.core.connector.estimate import tokens
from makaio_adapters.core.history import Entry, Part
from makaio_adapters.core.model.trimming import trim
from makaio_adapters.core.session.inputs import entries_of
from makaio_adapters.testing import Answer, Call, Fail, Hold
from tests.core.rig import recorder, rig

PAY = Call("pay", {"amount": 1})


async def test_a_steering_messages_turn_context_is_shown():
    hold = Hold()
    async with rig(Answer(hold, PAY), "ok", tools=[recorder([])]) as r, r.agent() as agent:
        first = await agent.send("one", session_context={"turnContext": {"a": 1}})
        await hold.reached()
        await agent.send("two", delivery_mode="steer", session_context={"turnContext": {"b": 2}})
        hold.release()
        await agent.wait(first)
        assert '{"a":1,"b":2}' in r.texts()[0]


async def test_max_messages_trims_the_request_and_not_the_journal(where):
    async with rig("1", "2", PAY, "3", tools=[recorder([])], **where) as r:
        async with r.agent(limits={"maxMessages": 3}) as agent:
            for text in ("a", "b"):
                await agent.ask(text)
            await agent.ask("c", limits={"maxMessages": 1})
            assert (await agent.history()).total == 8
        assert [len(each.messages) for each in r.model.requests] == [1, 3, 1, 3]


async def test_an_overflow_is_trimmed_and_tried_once_more():
    overflow = Fail("context_overflow")
    async with rig("1", "2", overflow, "3", overflow, overflow) as r, r.agent() as agent:
        for text in ("a" * 900, "b", "c"):
            await agent.ask(text)
        assert r.texts() == ["b", "2", "c"]
        with pytest.raises(AgentError) as failure:
            await agent.ask("d")
        assert failure.value.category == "context_overflow"


async def test_the_size_that_fitted_outlasts_the_agent():
    async with rig(lambda q: Fail("context_overflow") if len(q.messages) > 5 else "ok") as r:
        for _ in range(10):
            async with r.open("s") as agent:
                assert (await agent.ask("go")).text == "ok"
                await agent.stop()
        assert len(r.of(c.Retry)) == 1


@pytest.mark.parametrize("seed", range(200))
def test_a_trimmed_history_is_valid_and_fits(seed):
    rng, history = random.Random(seed), []
    for _ in range(rng.randint(1, 5)):
        anchor = len(history)
        history.append(Entry.user("u" * rng.randint(1, 200)))
        for _ in range(rng.randint(0, 3)):
            key = str(len(history))
            history.append(Entry("assistant", [Part(c.ToolCallBlock(key, "f", {}))]))
            history.append(Entry("tool", [Part(c.ToolOutputBlock(key, "o" * rng.randint(1, 200)))]))
    most, budget = rng.choice([None, 1, 4, 9]), rng.choice([None, 10, 150, 400])
    kept = trim(history, anchor, most, budget)
    assert entries_of([entry.message() for entry in kept]) == kept
    assert (kept[0].role, kept[-1], history[anchor] in kept) == ("user", history[-1], True)
    assert len(kept) <= max(most or len(history), len(history) - anchor)
    assert sum(map(tokens, kept)) <= (budget or 10**6) or len(kept) <= 3


async def test_a_fallbacks_overflow_does_not_shorten_the_primary_models_history():
    def respond(request):
        if request.model == "small":
            return Fail("context_overflow") if len(request.messages) > 7 else "short"
        return Fail("provider") if request.text == "down" else "ok"

    async with rig(respond, fallback_models=["small"], max_retries=0) as r, r.agent() as agent:
        for _ in range(5):
            await agent.ask("up")
        assert (await agent.ask("down")).text == "short"
        await agent.ask("up")
        assert [each.model for each in r.model.requests[5:]] == [
            "scripted",
            "small",
            "small",
            "scripted",
        ]
        assert len(r.texts()) == 13
