"""What mypy and pyright make of an application."""

import re
import subprocess
import sys

import pytest

from tests.wheel import ROOT

pytestmark = pytest.mark.processes

APP = """
from typing import assert_type

from makaio_adapters import AgentClient, Assistant, HookContext, Hooks, NamedAgent, ToolContext
from makaio_adapters import Session

class Db: ...
class Trip: ...

def orders(ctx: ToolContext[Db]) -> None:
    assert_type(ctx.deps, Db)

async def instructions(ctx: HookContext[Db]) -> str:
    assert_type(ctx.deps, Db)
    return ""

def untyped(ctx: HookContext, text: str) -> None:
    ctx.deps.anything()

async def check(trip: Trip) -> None: ...

def same(db: Db) -> Db:
    return db

async def main(agent: AgentClient) -> None:
    hooks = Hooks(after_turn=untyped)
    support = Assistant("m", [orders], system_prompt=instructions, hooks=hooks, deps=Db())
    chat = support.session("s", principal="ann")
    assert_type((await support.ask("a", output_type=Trip)).output, Trip)
    assert_type((await chat.ask("a", output_type=Trip, validate=check, deps=Db())).output, Trip)
    assert_type((await chat.wait("m", output_type=list[Trip])).output, list[Trip])
    assert_type(chat.ask_sync("a", output_type=Trip).output, Trip)
    async with chat.stream("a", output_type=Trip) as events:
        assert_type(await anext(events.text()), str)
        assert_type((await events.reply()).output, Trip)
    async with agent.stream("a", output_type=Db, validate=same) as others:
        assert_type((await others.reply()).output, Db)
    with chat.stream_sync("a", output_type=Trip) as blocking:
        assert_type(blocking.reply().output, Trip)
    assert_type((await support.sessions.list()).sessions[0].session_id, str)
    planner = Assistant("m", output_type=Trip, validate=check)
    assert_type((await planner.ask("a", deps=Db())).output, Trip)
    assert_type((await planner.session("s").wait("m")).output, Trip)
    assert_type(planner.session("s").ask_sync("a", output_type=Db).output, Db)
    async with planner.stream("a") as planned:
        assert_type((await planned.reply()).output, Trip)
    assert_type(Assistant("m", output_type=Trip | Db).ask_sync("a").output, Trip | Db)
    assert_type(Assistant("m", output_type=list[Db]).ask_sync("a").output, list[Db])
    support.ask_sync("a").output.anything()
    bare: list[Assistant] = [support, planner]
    seats = NamedAgent(name="a", instructions="", tools=[orders], on_handoff=instructions)
    Assistant("m", agents=[seats])
    assert_type(planner.session("s"), Session[Trip])
    assert_type((await chat.ask("a", output_type=Trip | Db)).output, Trip | Db)
    (await agent.ask("a")).output.anything()
    await chat.send("a", limits={"max_steps": 1}, output_type=Trip | Db)
    await chat.ask("a", max_steps=1)  # wrong
    await agent.send("a", deps=Db())  # wrong
    support.session("s", user="ann")  # wrong
    Assistant("m", stor="memory")  # wrong
    planner.ask_sync("a").output.price  # wrong
    chat.ask_sync("a", output_type=Trip).output.price  # wrong
    Assistant("m", system_prompt=check)  # wrong
"""


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_checker_follows_the_types(checker, tmp_path):
    (app := tmp_path / "app.py").write_text(APP)
    flags = ["--pythonpath", sys.executable] if checker == "pyright" else []
    command = [sys.executable, "-m", checker, *flags, app]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    found = {int(line) for line in re.findall(r"app\.py:(\d+)\S* (?:- )?error", done.stdout)}
    wrong = {at for at, line in enumerate(APP.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, done.stdout + done.stderr
