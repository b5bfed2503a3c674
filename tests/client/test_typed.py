"""Answers of an `output_type`."""

from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator, field_validator

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError
from makaio_adapters.testing import Answer, Call, Hold
from tests.core.rig import recorder, rig

PAY = Call("pay", {"amount": 1})
LOWER, TITLE = '{"name": "lima"}', '{"name": "Lima"}'


class City(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def capitalised(cls, name):
        assert name.istitle(), "capitalise it"
        return name


async def test_a_typed_answer_streams_beside_tools(where):
    final = Call("final_answer", {"value": [{"name": "Lima"}]})
    async with rig(PAY, final, tools=[recorder([])], **where) as r, r.agent() as agent:
        reply = await agent.ask("go", output_type=list[City])
    assert reply.output == [City(name="Lima")]
    assert "".join(event.text for event in r.of(c.MessageDelta)) == reply.text
    assert [call.tool_name for call in r.asked] == ["pay"]


async def test_faults_of_schema_and_of_type_both_go_back_to_the_model():
    async with rig("{}", '{"name": "lima"}', '```json\n{"name": "Lima"}\n```') as r:
        async with r.agent() as agent:
            assert (await agent.ask("go", output_type=City)).output == City(name="Lima")
        assert "required" in r.model.requests[1].text
        assert "capitalise it" in r.model.requests[2].text


async def test_a_correction_of_type_keeps_the_first_turns_usage_calls_and_context():
    usage = c.TokenUsage(input_tokens=5)
    steps = [Answer(part, usage=usage) for part in (PAY, '{"name": "lima"}', '{"name": "Lima"}')]
    async with rig(*steps, tools=[recorder([])]) as r:
        async with r.agent() as agent:
            given = {"turnContext": {"country": "Peru"}}
            reply = await agent.ask("go", output_type=City, session_context=given)
        assert reply.usage.input_tokens == 15
        assert [call.tool_name for call in reply.tool_calls] == ["pay"]
        assert "".join(r.texts()).count("Peru") == 1 and len(r.of(c.Complete)) == 1


async def test_corrections_are_bounded():
    async with rig("no", "nope") as r, r.agent(limits={"maxOutputRetries": 1}) as agent:
        with pytest.raises(AgentError) as failure:
            await agent.ask("go", output_type=City)
    assert failure.value.category == "invalid_output"


async def test_a_validator_runs_once_for_each_answer_and_counts_toward_the_retries():
    seen = []
    kind = Annotated[City, BeforeValidator(lambda value: seen.append(value["name"]) or value)]
    async with rig(LOWER, TITLE, LOWER) as r, r.agent() as agent:
        await agent.ask("go", output_type=kind)
        with pytest.raises(AgentError, match="capitalise it"):
            await agent.ask("go", output_type=kind, limits={"max_output_retries": 0})
    assert seen == ["lima", "Lima", "lima"]


async def test_wait_remembers_the_type_across_a_pause(where):
    tools = [recorder([], requires_approval=True)]
    async with rig(PAY, LOWER, TITLE, tools=tools, **where) as r, r.agent() as agent:
        paused = await agent.ask("go", output_type=City)
        await agent.resolve(paused.approvals[0].approval_id, c.Allow())
        for _ in range(2):
            assert (await agent.wait(paused.message_id)).output == City(name="Lima")


async def test_wait_corrects_an_answer_that_came_while_no_client_had_the_type(where):
    hold, usage = Hold(), c.TokenUsage(input_tokens=5)
    steps = [Answer(*parts, usage=usage) for parts in ([hold, "{}"], [LOWER], [PAY], [TITLE])]
    async with rig(*steps, tools=[recorder([], requires_approval=True)], **where) as r:
        async with r.open("s") as agent:
            message_id = await agent.send("go", output_type=City)
        hold.release()
        await r.until(c.Complete)
        async with r.open("s") as agent:
            paused = await agent.wait(message_id, output_type=City)
            await agent.resolve(paused.approvals[0].approval_id, c.Allow())
            reply = await agent.wait(paused.message_id)
    assert (reply.output, reply.usage.input_tokens) == (City(name="Lima"), 20)


async def test_waiting_for_a_plain_answer_as_a_type_sends_nothing():
    async with rig("Lima.") as r, r.agent() as agent:
        with pytest.raises(AgentError, match="does not fit its type"):
            await agent.wait(await agent.send("go"), output_type=City)


async def test_a_bug_in_a_validator_is_raised_to_the_caller():
    async with rig('{"value": 1}') as r, r.agent() as agent:
        with pytest.raises(TypeError, match="has no len"):
            await agent.ask("go", output_type=Annotated[int, BeforeValidator(len)])


async def test_a_client_that_was_never_entered_gets_a_typed_answer():
    async with rig(LOWER, TITLE) as r, r.open("s") as opened:
        agent = AgentClient.at(r.bus, r.id, session_id="s", agent_id=opened.agent_id)
        assert (await agent.ask("go", output_type=City)).output == City(name="Lima")
        assert "capitalise it" in r.model.requests[1].text
