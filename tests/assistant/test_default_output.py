"""An assistant's own `output_type` and `validate`."""

import pytest

from makaio_adapters import AgentError, Assistant
from makaio_adapters.stores import MemoryStore
from makaio_adapters.testing import Call, ScriptedModel

from .test_outputs import BAD, GOOD, Query, runs
from .test_usage import costing

SELECT = Query(sql="SELECT")


def analyst(model, **options):
    return Assistant("m", output_type=Query, validate=runs, base_url=model.url, **options)


async def test_they_hold_for_every_way_to_ask():
    async with ScriptedModel(*[BAD, GOOD] * 3) as model, analyst(model) as assistant:
        chat = assistant.session("s")
        assert (await assistant.ask("a")).output == SELECT
        assert (await chat.wait(await chat.send("a"))).output == SELECT
        async with chat.stream("a", output_type=Query) as events:
            assert (await events.reply()).output == SELECT


async def test_a_message_may_have_its_own():
    async with ScriptedModel(BAD, '{"value": 3}') as model, analyst(model) as assistant:
        chat = assistant.session("s")
        assert (await chat.ask("a", validate=lambda query: None)).output == Query(sql="DROP")
        assert (await chat.wait(await chat.send("a", output_type=int))).output == 3


async def test_a_later_assistant_reads_the_type_and_one_without_it_gets_text():
    store = MemoryStore()
    async with ScriptedModel(GOOD, "Hello.") as model:
        first = await analyst(model, store=store).session("s").ask("a")
        later = analyst(model, store=store).session("s")
        assert (await later.wait(first.message_id)).output == SELECT
        plain = Assistant("m", base_url=model.url, store=store).session("s")
        assert (await plain.ask("a")).text == "Hello."


async def test_a_typed_sub_agent_is_corrected_and_counts_toward_its_callers_limit():
    script = [costing(each, 10) for each in (Call("writer", {"task": "a"}), '{"sql": 1}', GOOD)]
    async with ScriptedModel(*script, costing("Done.", 1), *script) as model:
        writer = Assistant("m", output_type=Query, base_url=model.url)
        tools = [writer.as_tool(name="writer", description="Writes SQL.")]
        boss = Assistant("m", tools, base_url=model.url)
        reply = await boss.session("a").ask("a")
        assert "SELECT" in str(reply.tool_calls[0].result)
        assert reply.usage.input_tokens == 31
        with pytest.raises(AgentError) as caught:
            await boss.session("b").ask("a", limits={"max_total_tokens": 25})
        assert (caught.value.category, len(model.requests)) == ("limit", 7)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda _: Assistant("m", validate=runs), "needs an output_type"),
        (lambda typed: typed.session("s", response_schema={}), "takes no response_schema"),
        (lambda typed: typed.ask_sync("a", response_schema={}), "takes no response_schema"),
        (lambda typed: typed.as_tool(name="a", description="b", response_schema={}), "takes no"),
    ],
)
def test_what_would_have_no_effect_is_refused(make, words):
    with pytest.raises(TypeError, match=words):
        make(Assistant("m", output_type=Query, validate=runs, base_url="http://127.0.0.1:1"))
