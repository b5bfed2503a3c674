"""Decides the calls of every agent that was started with approver="desk"."""

import asyncio
import os
from contextlib import suppress

from makaio_adapters import Bus
from makaio_contracts import Allow, Decision, Deny, ToolApprove

URL = os.getenv("BUS_URL") or os.environ["NATS_URL"]


def decide(call: ToolApprove) -> Decision:
    decision = Allow() if call.tool_name == "get_weather" else Deny("Only the weather, please.")
    print(f"approver: {decision.action} {call.tool_name!r} with {call.args!r}", flush=True)
    return decision


async def main() -> None:
    async with Bus(URL) as bus:
        bus.handle(ToolApprove, decide, approver="desk")
        await bus.flush()
        print("approver: ready", flush=True)
        await asyncio.Event().wait()


with suppress(KeyboardInterrupt):
    asyncio.run(main())
