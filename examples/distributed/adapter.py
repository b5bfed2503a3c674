"""Hosts the agents. Only this process knows the model's endpoint and key."""

import asyncio
import os
from contextlib import suppress

from makaio_adapters import Bus
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import Answer, Call, ScriptedModel

URL = os.getenv("BUS_URL") or os.environ["NATS_URL"]


async def main() -> None:
    async with Bus(URL) as bus:
        endpoint = {}
        if not (os.getenv("OPENAI_API_KEY") or os.getenv("OPENAI_BASE_URL")):
            call, answer = Call("get_weather", {"city": "Paris"}), Answer("It is ", "sunny.")
            model = await bus.enter(ScriptedModel(lambda asked: answer if asked.results else call))
            endpoint = {"base_url": model.url, "model": "scripted"}
        # With the journal in a shared store, more copies of this process are replicas.
        store = os.getenv("STORE_URL") or os.getenv("NATS_URL")
        async with OpenAIAdapter(bus, adapter_id="main", store=store, **endpoint):
            print("adapter: ready" + (", using the scripted model" if endpoint else ""), flush=True)
            await asyncio.Event().wait()


with suppress(KeyboardInterrupt):
    asyncio.run(main())
