"""Arguments that a function's types accept, though its schema does not."""

import datetime as dt
import json
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr, StrictInt

from makaio_adapters import AgentClient, Bus, Tool, Toolset
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import Call, ScriptedModel
from makaio_contracts import (
    Allow,
    Confirm,
    MendedInput,
    MendInput,
    ToolApprove,
    ToolInfo,
    ToolRegistryChanged,
)
from tests.tools.helpers import run, serving


def unquote(value):
    return json.loads(value) if isinstance(value, str) else value


Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
Thousands = Annotated[
    int, BeforeValidator(lambda v: int(v[:-1]) * 1000 if isinstance(v, str) else v)
]
Colour = Annotated[Literal["red"], BeforeValidator(str.lower)]
Day = Annotated[dt.date, BeforeValidator(lambda v: dt.date(*v) if isinstance(v, list) else v)]


class Login(BaseModel):
    password: SecretStr
    port: int
    colour: Colour = "red"
    fee: Cents = 0
    token: str = "from the environment"


@dataclass
class Ticket:
    seats: int
    id: uuid.UUID = field(default_factory=uuid.uuid4)


async def mended(hint, value):
    def act(x): ...

    act.__annotations__["x"] = hint
    async with serving(act) as bus:
        return await bus.request(MendInput(tool_name="act", input={"x": value}))


@pytest.mark.parametrize(
    ("hint", "given", "shown"),
    [
        (int, "7", 7),
        (float | None, "1.5", 1.5),
        (bool, "yes", True),
        (bool, "1", True),
        (set[int], [1, "1"], [1]),
        (dict[str, list[int]], {"a": ["1", 2]}, {"a": [1, 2]}),
        (Annotated[list[int], BeforeValidator(unquote)], '["4", 5]', [4, 5]),
        (Thousands, "5k", 5000),
        (Day, [2030, 1, 2], "2030-01-02"),
        # Shown as 500, it would run as 50,000.
        (Cents, "5", 5),
        (Annotated[int, BeforeValidator(lambda v: int(v) * 2)], "5", 5),
        (
            Login | None,
            {"password": "12", "port": "22", "colour": "RED", "fee": "3"},
            {"password": "12", "port": 22, "colour": "red", "fee": 3},
        ),
        (
            Annotated[Login, BeforeValidator(unquote)],
            '{"password": "pw", "port": 22}',
            {"password": "pw", "port": 22},
        ),
        (Annotated[int, Field(serialization_alias="y")], "7", 7),
        (Ticket, {"seats": "2"}, {"seats": 2}),
        (Decimal, "500", 500),
        (Decimal | None, "500.00000000000000000", 500.0),
        (Annotated[Decimal, Field(multiple_of=Decimal("0.01"), strict=True)], "19.99", 19.99),
        (tuple[Decimal, Decimal, bool], ["7", ".5", "yes"], [7, 0.5, True]),
        (Decimal, "9999999999999.99", 9999999999999.99),
        # No JSON number holds these.
        (Decimal, "1.000000000000000001", "1.000000000000000001"),
        (Decimal, "-99999999999999.99", "-99999999999999.99"),
    ],
)
async def test_arguments_are_mended_to_what_they_meant(hint, given, shown):
    assert json.dumps((await mended(hint, given)).input) == json.dumps({"x": shown})


@pytest.mark.parametrize(
    ("hint", "given", "words"),
    [
        (int, "seven", "x: Input should be a valid integer"),
        (StrictInt, "7", "x: Input should be a valid integer"),
        (float, "nan", "not of type 'number'"),
        # No number means what this text does, since validating one would multiply it again.
        (Annotated[Thousands, AfterValidator(lambda n: n * 2)], "5k", "not of type 'integer'"),
        (Colour, 3, "lower"),
    ],
)
async def test_arguments_with_no_equal_form_are_refused(hint, given, words):
    answer = await mended(hint, given)
    assert answer.input is None and words in answer.fault


class And(BaseModel):
    of: list["And | Or | int"]


class Or(BaseModel):
    of: list["And | Or | int"]


class Tagged(BaseModel):
    op: Literal["and"]
    of: list[Annotated["Tagged | Other", Field(discriminator="op")]]


class Other(Tagged):
    op: Literal["or"]


async def test_a_value_that_would_take_pydantic_too_long_is_refused():
    def plain(where: And | Or):
        return "ran"

    def tagged(where: Tagged):
        return "ran"

    where = {"op": "and", "of": []}
    for _ in range(30):
        where = {"op": "and", "of": [where]}
    assert "80,000 steps" in (await run(plain, {"where": where})).error.message
    assert (await run(tagged, {"where": where})).data == "ran"


@pytest.fixture(params=["one process", "nats"])
async def stack(request):
    """A bus with a payment tool, which on NATS is on a bus of its own; and an agent."""
    url = request.getfixturevalue("nats_url") if request.param == "nats" else None

    def pay(amount: Cents):
        return amount

    async with ScriptedModel() as model, Bus(url) as bus, Bus(url) as other:
        worker = other if url else bus
        async with (
            Toolset(worker, [pay]),
            OpenAIAdapter(bus, base_url=model.url, model="scripted") as adapter,
            AgentClient(bus, adapter.adapter_id) as agent,
        ):
            yield bus, model, agent


async def test_the_approver_and_the_person_see_the_mended_value(stack):
    bus, model, agent = stack
    seen = []
    bus.handle(ToolApprove, lambda call: seen.append(call.args) or Confirm("Pay?"))
    model.add(Call("pay", {"amount": "500"}), "Paid.")
    paused = await agent.ask("Pay.")
    (approval,) = paused.approvals
    assert approval.args == {"amount": 500}
    await agent.resolve(approval.approval_id, Allow())
    reply = await agent.wait(paused.message_id)
    assert (reply.tool_calls[0].result, seen) == ("50000", [{"amount": 500}] * 2)


async def test_a_persons_edit_is_mended_before_the_approver_sees_it(stack):
    bus, model, agent = stack
    seen = []
    bus.handle(ToolApprove, lambda call: seen.append(call.args) or Confirm("Pay?"))
    model.add(Call("pay", {"amount": 1}), "Paid.")
    paused = await agent.ask("Pay.")
    (approval,) = paused.approvals
    await agent.resolve(approval.approval_id, Allow(updated_input={"amount": "2"}))
    reply = await agent.wait(paused.message_id)
    assert seen == [{"amount": 1}, {"amount": 2}]
    assert reply.tool_calls[0].result == '[The approver changed the arguments to {"amount":2}]\n200'


async def test_an_approvers_edit_is_mended_before_a_person_sees_it(stack):
    bus, model, agent = stack
    bus.handle(ToolApprove, lambda call: Confirm("Pay?", updated_input={"amount": "3"}))
    model.add(Call("pay", {"amount": 1}), "Paid.")
    paused = await agent.ask("Pay.")
    (approval,) = paused.approvals
    assert approval.args == {"amount": 3}
    await agent.resolve(approval.approval_id, Allow())
    assert (await agent.wait(paused.message_id)).tool_calls[0].result.endswith("\n300")


async def test_only_arguments_that_do_not_fit_are_sent_and_the_answer_is_checked(stack):
    bus, model, agent = stack
    asked, seen = [], []

    def careless(request):
        asked.append(request.input)
        return MendedInput(input={"amount": "still text"})

    bus.handle(MendInput, careless, priority=1, toolset_name="default")
    bus.handle(ToolApprove, lambda call: seen.append(call.args) or Allow())
    model.add(Call("pay", {"amount": 1}), Call("pay", {"amount": "2"}), "Paid.")
    first, second = (await agent.ask("Pay.")).tool_calls
    assert (first.result, asked, seen) == ("100", [{"amount": "2"}], [{"amount": 1}])
    assert "'2' is not of type 'integer'" in second.result


@pytest.mark.parametrize(
    "mends", [False, True], ids=["a worker that does not mend", "one that has gone"]
)
async def test_without_a_worker_that_mends_the_schema_decides(stack, mends):
    def count(n: int): ...

    bus, model, agent = stack
    schema = Tool.of(count).input_schema
    info = ToolInfo(
        name="count", description="", toolset_name="other", input_schema=schema, mends=mends
    )
    bus.publish(
        ToolRegistryChanged(toolset_name="other", reason="entry", instance_id="1", tools=[info])
    )
    model.add(Call("count", {"n": "2"}), "No.")
    assert "'2' is not of type 'integer'" in (await agent.ask("Count.")).tool_calls[0].result
