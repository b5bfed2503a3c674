"""Asks one question. It knows an adapter's id and an approver's, and nothing of the model."""

import asyncio
import os

from makaio_adapters import AgentClient, Bus

URL = os.getenv("BUS_URL") or os.environ["NATS_URL"]


async def main() -> None:
    settings = {"temperature": 0, "maxTokens": 100}
    async with (
        Bus(URL) as bus,
        AgentClient(bus, "main", approver="desk", settings=settings) as agent,
    ):
        reply = await agent.ask("What is the weather in Paris?")
        print(f"application: {reply.text!r}")


asyncio.run(main())
