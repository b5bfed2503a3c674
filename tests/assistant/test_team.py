"""Named agents that hold their tools, and a function for a handoff."""

import pytest

from makaio_adapters import AgentError, Assistant, Hooks, NamedAgent, Plan, ToolContext, tool
from makaio_adapters.testing import Answer, Call, ScriptedModel

TO_SEATS, TO_DESK = Call("transfer_to_seats"), Call("transfer_to_desk")


@tool(name="flight")
def read_flight(ctx: ToolContext) -> str:
    return ctx.context["flight"]


def clock() -> str:
    return "noon"


async def book(ctx):
    ctx.deps.append(ctx.active_agent)
    ctx.context["flight"] = f"F{len(ctx.deps)}"


def airline(model, on_handoff=book, tools=(read_flight, clock), **options):
    desk = NamedAgent(name="desk", instructions="Greet.", tools=[clock], on_handoff=on_handoff)
    seats = NamedAgent(name="seats", instructions="Seat.", tools=tools, on_handoff=on_handoff)
    return Assistant("m", agents=[desk, seats], base_url=model.url, **options)


async def test_an_agent_has_its_own_tools_and_is_told_of_each_handoff_once():
    script = Call("flight"), TO_SEATS, Call("flight"), "a", "b", TO_DESK, "c", "d"
    async with ScriptedModel(*script) as model:
        told = []
        chat = airline(model, deps=told).session("s")
        early, _, late = (await chat.ask("a")).tool_calls
        assert (early.success, late.result) == (False, "F1")
        await chat.ask("b")
        assert told == ["seats"]
        await chat.ask("c")
        await chat.ask("d", active_agent="seats")
        assert told == ["seats", "desk", "seats"]


async def test_the_instructions_and_the_plan_see_what_the_function_set():
    def plan(ctx):
        return Plan(context={"seen": ctx.context.get("flight")})

    async with ScriptedModel(TO_SEATS, "a") as model:
        options = {"hooks": Hooks(plan=plan), "system_prompt": lambda ctx: str(ctx.context)}
        chat = airline(model, **options).session("s")
        await chat.ask("a", deps=[])
        assert (await chat.history()).context.items() >= {"flight": "F1", "seen": "F1"}.items()
        assert "F1" in str(model.requests[1])


async def test_a_handoff_beside_another_call_is_refused_even_between_equal_tools():
    async with ScriptedModel(Answer(TO_SEATS, Call("clock")), "a") as model:
        chat = airline(model, tools=["clock"], deps=[]).session("s")
        await chat.ask("a")
        assert (await chat.history()).active_agent == "desk"


@pytest.mark.parametrize(
    ("on_handoff", "words"),
    [
        (lambda ctx: 1 / 0, "ZeroDivisionError"),
        (lambda ctx: {"a": 1}, "Set keys in ctx.context"),
        (lambda ctx: ctx.context.clear(), "cannot remove 'a'"),
    ],
)
async def test_a_faulty_function_fails_the_turn(on_handoff, words):
    async with ScriptedModel(TO_SEATS) as model:
        with pytest.raises(AgentError, match=words):
            await airline(model, on_handoff, context={"a": 0}).ask("a")


@pytest.mark.parametrize(
    ("options", "words"),
    [({"tools": clock}, "are a list"), ({"on_handoff": 1}, "is a function"), ({}, "`Assistant`")],
)
def test_a_mistake_is_named(options, words):
    with pytest.raises(TypeError, match=words):
        Assistant("m").session("s", agents=[NamedAgent(name="a", instructions="", **options)])
