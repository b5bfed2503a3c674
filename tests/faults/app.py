"""The application under test: its model, tools and approver, and the processes that run them."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from makaio_adapters import Bus, BusError, ToolContext, Toolset, tool
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.stores import StoreError
from makaio_adapters.testing import Answer, Call, Hold
from makaio_contracts import Allow, Confirm, Deny, ToolApprove
from tests.faults.troubled_store import TroubledStore

ADAPTER = "shop"
LEASE_SECONDS = 1.5
# Far below the defaults, so that a short run sees many takeovers and reloads.
TIMES = {
    "lease_seconds": LEASE_SECONDS,
    "start_within": 1,
    "approval_timeout": 1,
    "recovery_wait": 2,
    "unload_after": 1.5,
    "retry_delay": 0.05,
}
DECISIONS = {
    "allow": Allow(),
    "confirm": Confirm("Really?"),
    "later": Confirm("Really?", background=True),
    "deny": Deny(),
}


@dataclass(frozen=True)
class Site:
    """What every process shares."""

    directory: Path
    bus_url: str
    model_url: str
    new_store: Callable


class Pause(Hold):
    async def wait(self):
        await asyncio.sleep(0.15)


def respond(request):
    """The model. The message `ID TOOL:RULE ...` makes it call those tools, then answer."""
    message_id, *calls = request.text.split()
    if request.system.startswith("You summarise"):
        return Answer("In ", Pause(), "short.")
    if message_id == "<background_result>":
        return Answer("Noted", Pause(), ".")
    if calls and request.messages[-1].text:
        pairs = enumerate(call.split(":") for call in calls)
        made = [Call(name, {"tag": f"{message_id}.{n}", "rule": rule}) for n, (name, rule) in pairs]
        return Answer(Pause(), *made)
    return Answer("Done with ", Pause(), message_id)


def approve(call):
    return DECISIONS[call.args["rule"]]


async def replica(site, name):
    store = TroubledStore(site.new_store(), site.directory / name)
    endpoint = {"base_url": site.model_url, "api_key": "none", "model": "scripted"}
    async with (
        Bus(site.bus_url) as bus,
        OpenAIAdapter(bus, adapter_id=ADAPTER, store=store, **endpoint, **TIMES),
    ):
        await _serve(site, name)


async def tool_host(site, name):
    async def take_effect(tool_name, tag, rule, ctx):
        effect = {"tool": tool_name, "tag": tag, "rule": rule, "call_id": ctx.idempotency_key}
        with (site.directory / "effects.jsonl").open("a") as file:
            file.write(json.dumps(effect | {"at": time.monotonic()}) + "\n")
        await asyncio.sleep(0.15)
        return f"did {tag}"

    @tool(timeout=1)
    async def pay(tag: str, rule: str, ctx: ToolContext[None]) -> str:
        """Must not happen twice."""
        return await take_effect("pay", tag, rule, ctx)

    @tool(timeout=1, idempotent=True)
    async def put(tag: str, rule: str, ctx: ToolContext[None]) -> str:
        """May happen twice."""
        return await take_effect("put", tag, rule, ctx)

    @tool(external=True)
    async def pick(tag: str, rule: str, ctx: ToolContext[None]) -> str:
        """A client gives its result, so this must never run."""
        return await take_effect("pick", tag, rule, ctx)

    async with Bus(site.bus_url) as bus, Toolset(bus, [pay, put, pick]):
        bus.handle(ToolApprove, approve, approver=ADAPTER)
        await bus.flush()
        await _serve(site, name)


async def _serve(site, name):
    (site.directory / name / "ready").touch()
    await asyncio.Event().wait()


def main(role, site, name):
    """A process's life. It starts again if NATS or the store is away, as a supervisor would."""
    layout = "%(asctime)s %(process)d %(levelname)s %(message)s"
    logging.basicConfig(filename=site.directory / name / "log", level="INFO", format=layout)
    logging.getLogger("httpx2").setLevel("WARNING")
    while True:
        with suppress(BusError, StoreError, ConnectionError):
            asyncio.run(role(site, name))
        time.sleep(0.1)
