"""Which answers a Python type accepts."""

import json
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, RootModel
from typing_extensions import TypedDict

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Bus, Hooks, Respond
from makaio_adapters.core.session import answer as judging
from makaio_adapters.testing import Answer
from tests.bus.shop import Stuck
from tests.core.rig import rig


class Flight(BaseModel):
    number: str
    price: int


class NoFlight(BaseModel):
    pass


@dataclass
class NoTrain:
    reason: str = ""


class NoBus(TypedDict, total=False):
    reason: str


class Trip(BaseModel):
    legs: list[Flight | NoFlight]
    spare: NoFlight | None = None


class Booked(BaseModel):
    item: Flight


class Unbooked(BaseModel):
    item: NoFlight


class NoBoat(BaseModel):
    reason: str = ""

    def __init__(self, why="", **fields):
        super().__init__(**{"reason": why} | fields)


class NoLeg(RootModel[NoBoat]):
    def __init__(self, **fields):
        super().__init__(**fields)


class Tour(BaseModel):
    leg: Flight | NoFlight
    next: "Tour | None" = None

    def __init__(self, **fields):
        super().__init__(**fields)


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Tree(BaseModel):
    type: Literal["tree"] = "tree"
    default: "Tree | Flight | NoFlight"


class Dated(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date = Field(alias="Day")


GOOD, BAD = {"number": "LA1", "price": 5}, {"number": "LA1", "price": "cheap"}
FLIGHT = Flight(**GOOD)
Words = Annotated[list[str], BeforeValidator(str.split)]


async def output_of(kind, answer):
    async with rig(json.dumps(answer)) as r, r.agent(limits={"max_output_retries": 0}) as agent:
        return (await agent.ask("go", output_type=kind)).output


@pytest.mark.parametrize(
    ("kind", "answer", "output"),
    [
        (Flight, GOOD | {"price": "5"}, FLIGHT),
        (Flight, GOOD | {"note": 1}, FLIGHT),
        (Words, {"value": "a b"}, ["a", "b"]),
        (bool, {"value": "true"}, True),
        (Flight | NoFlight, {}, NoFlight()),
        (Flight | NoLeg, {"reason": "none"}, NoLeg(reason="none")),
        (Flight | NoFlight, GOOD | {"price": "5"}, FLIGHT),
        (Flight | NoFlight, GOOD | {"note": 1}, FLIGHT),
        (Flight | Open, {"note": 1}, Open(note=1)),
        (Dated | NoFlight, {"Day": "2020-01-02"}, Dated(Day=date(2020, 1, 2))),
        (Trip, {"legs": [GOOD, {}], "spare": {"a": 1}}, Trip(legs=[FLIGHT, {}], spare={})),
        (Tree, {"default": {"default": GOOD}}, Tree(default=Tree(default=FLIGHT))),
    ],
)
async def test_the_type_decides_what_it_accepts(kind, answer, output):
    assert await output_of(kind, answer) == output


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (Flight | NoFlight, BAD),
        (Flight | NoFlight, {"number": "LA1"}),
        (Flight | NoFlight, {"flight": "LA1", "cost": 5}),
        (Flight | NoFlight | None, BAD),
        (Flight | NoTrain, BAD),
        (Flight | NoTrain, BAD | {"reason": "none"}),
        (Flight | NoBus, BAD),
        (Flight | NoBoat, BAD),
        (Flight | NoLeg, BAD),
        (list[Flight | NoBoat], [{"why": "storm"}, BAD]),
        (Tour, {"leg": BAD}),
        (Tour, {"leg": GOOD, "next": {"leg": BAD}}),
        (Annotated[NoFlight | Flight, Field(union_mode="left_to_right")], BAD),
        (dict[str, Flight | NoFlight], {"a": BAD}),
        (list[Flight] | list[NoFlight], [BAD]),
        (Trip, {"legs": [GOOD, BAD]}),
        (Booked | Unbooked, {"item": BAD}),
        (Tree, {"default": {"default": BAD}}),
    ],
)
async def test_an_answer_does_not_fit_a_member_by_having_its_fields_ignored(kind, answer):
    with pytest.raises(AgentError, match=r"price|cost") as failure:
        await output_of(kind, answer)
    assert failure.value.category == "invalid_output"


@pytest.mark.parametrize(
    ("kind", "text", "output"),
    [
        (str, "{name} is filled in later.", "{name} is filled in later."),
        (str, f"```json\n{json.dumps(GOOD)}\n```", f"```json\n{json.dumps(GOOD)}\n```"),
        (Flight | str, f"```json\n{json.dumps(GOOD)}\n```", FLIGHT),
        (Flight, f"As {list(range(20))} say: {json.dumps(GOOD)}", FLIGHT),
    ],
)
async def test_words_and_json_are_told_apart(kind, text, output):
    async with rig(text) as r, r.agent() as agent:
        assert (await agent.ask("go", output_type=kind)).output == output


async def test_a_members_own_init_still_runs():
    assert await output_of(Flight | NoBoat, {"why": "storm"}) == NoBoat(reason="storm")
    assert await output_of(Flight | NoBoat, GOOD) == FLIGHT
    tour = await output_of(Tour, {"leg": GOOD, "next": {"leg": {}}})
    assert vars(tour) == {"leg": FLIGHT, "next": Tour(leg=NoFlight())}


async def test_a_type_in_another_process_decides_within_the_turn(nats_url):
    answers = [json.dumps(each) for each in (BAD, GOOD | {"price": "5"})]
    async with rig(*answers, url=nats_url) as r, Bus(nats_url) as bus:
        async with AgentClient(bus, r.id) as agent:
            assert (await agent.ask("go", output_type=Flight | NoFlight)).output == FLIGHT
        assert len(r.of(c.Complete)) == 1
    assert "askSender" not in json.dumps(r.model.requests[0].json)


async def test_the_type_decides_on_a_hooks_answer_too():
    hooks = Hooks(before_turn=lambda ctx, message: Respond('{"value": "7"}'))
    async with rig(hooks=hooks) as r, r.agent() as agent:
        assert (await agent.ask("go", output_type=int)).output == 7


async def test_a_schema_without_a_type_stays_strict():
    async with rig('{"value": "7"}', '{"value": 7}', "Hi.", '"Hi."') as r, r.agent() as agent:
        assert (await agent.ask("go", response_schema={"type": "integer"})).output == 7
        assert (await agent.ask("go", response_schema={"type": "string"})).output == "Hi."


async def test_the_schema_decides_if_the_sender_does_not_answer(monkeypatch):
    monkeypatch.setattr(judging, "SENDER_SECONDS", 0.01)
    async with rig('{"value": "7"}', '{"value": 8}') as r, r.agent() as agent:
        r.bus.handle(c.CheckOutput, Stuck(), priority=1)
        assert (await agent.ask("go", output_type=int)).output == 8


async def test_a_turn_that_is_suspended_during_a_check_is_asked_again_and_counted(tmp_path):
    options = {"store": f"sqlite:///{tmp_path}/s.db", "adapter_id": "a"}
    usage, checking = c.TokenUsage(input_tokens=5), Stuck()
    async with rig(Answer("1", usage=usage), **options) as r, r.open("s") as agent:
        r.bus.handle(c.CheckOutput, checking, priority=1)
        message_id = await agent.send("go", output_type=int)
        await checking.started.wait()
    async with rig(Answer("2", usage=usage), **options) as r, r.open("s") as agent:
        reply = await agent.wait(message_id, output_type=int)
        assert (reply.output, reply.usage.input_tokens, r.texts()) == (2, 10, ["go"])
