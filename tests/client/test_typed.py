"""Answers of an `output_type`."""

import pytest
from pydantic import BaseModel, field_validator

import makaio_contracts as c
from makaio_adapters import AgentError
from makaio_adapters.testing import Answer, Call
from tests.core.rig import recorder, rig

PAY = Call("pay", {"amount": 1})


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
        assert "Peru" in r.texts()[-1]


async def test_corrections_are_bounded():
    async with rig("no", "nope") as r, r.agent(limits={"maxOutputRetries": 1}) as agent:
        with pytest.raises(AgentError) as failure:
            await agent.ask("go", output_type=City)
    assert failure.value.category == "invalid_output"
