"""`validate`, and a typed answer as it streams."""

import asyncio

import pytest
from pydantic import BaseModel

import makaio_contracts as c
from makaio_adapters import AgentError, Assistant
from makaio_adapters.testing import Answer, Call, Fail, ScriptedModel

BAD, GOOD = '{"sql": "DROP"}', '{"sql": "SELECT"}'


class Query(BaseModel):
    sql: str


async def runs(query):
    await asyncio.sleep(0)
    if query.sql == "DROP":
        raise ValueError("Only read.")


async def test_a_rejected_answer_is_corrected_in_its_turn_and_discarded_from_the_stream():
    async with ScriptedModel(BAD, GOOD) as model:
        chat = Assistant("m", base_url=model.url).session("s")
        async with chat.stream("a", output_type=Query, validate=runs) as events:
            seen = [e async for e in events if isinstance(e, c.MessageDelta | c.Retry)]
            assert (await events.reply()).output == Query(sql="SELECT")
        assert [getattr(e, "text", None) or e.discard for e in seen] == [BAD, True, GOOD]
        assert [m.kind for m in (await chat.history()).messages] == [None, None, "correction", None]
    assert "Only read." in model.requests[1].text


async def test_rejections_count_toward_max_output_retries():
    async with ScriptedModel(BAD, BAD) as model:
        support = Assistant("m", base_url=model.url, limits={"max_output_retries": 1})
        with pytest.raises(AgentError, match="Only read") as failure:
            await support.ask("a", output_type=Query, validate=runs)
    assert failure.value.category == "invalid_output"


async def test_wait_validates_and_takes_a_replacement():
    def lower(query):
        return Query(sql=query.sql.lower())

    async with ScriptedModel(GOOD) as model:
        chat = Assistant("m", base_url=model.url).session("s")
        sent = await chat.send("a", output_type=Query)
        assert (await chat.wait(sent, output_type=Query, validate=lower)).output.sql == "select"


@pytest.mark.parametrize(
    ("validate", "error"), [(lambda query: {}["x"], KeyError), (lambda query: False, TypeError)]
)
async def test_a_validators_own_bug_reaches_the_caller_and_not_the_model(validate, error):
    async with ScriptedModel(GOOD) as model:
        with pytest.raises(error):
            await Assistant("m", base_url=model.url).ask("a", output_type=Query, validate=validate)


async def test_validate_needs_a_type():
    async with ScriptedModel() as model:
        with pytest.raises(TypeError, match="output_type=str"):
            await Assistant("m", base_url=model.url).ask("a", validate=runs)


async def test_outputs_grow_and_start_again_after_a_rejection():
    steps = Answer('{"sql": "DR', 'OP"}'), Answer('```json\n{"sq', 'l": "SEL', 'ECT"}\n```')
    async with ScriptedModel(*steps) as model:
        support = Assistant("m", base_url=model.url)
        async with support.stream("a", output_type=Query, validate=runs) as events:
            seen = [each["sql"] async for each in events.outputs()]
    assert seen == ["DR", "DROP", "SEL", "SELECT"]


async def test_a_list_streams_through_the_answer_tool_to_code_that_is_not_async():
    def look() -> None: ...

    def read():
        with support.stream_sync("a", output_type=list[int]) as events:
            return list(events.outputs()), events.reply().output

    async with ScriptedModel(Call("final_answer", '{"value": [1, 2, 3, 4, 5, 6, 7]}')) as model:
        support = Assistant("m", [look], base_url=model.url)
        partials, output = await asyncio.to_thread(read)
    assert (partials, output) == ([[1, 2], [*range(1, 8)]], [*range(1, 8)])


async def test_text_gives_strings_and_does_not_hide_a_failure():
    async with ScriptedModel(Answer("a", "b"), Fail("auth")) as model:
        support = Assistant("m", base_url=model.url)
        async with support.stream("1") as events:
            assert [text async for text in events.text()] == ["a", "b"]
        with pytest.raises(AgentError):
            async with support.stream("2") as events:
                await anext(events.text())
