"""Runs the tools. More copies of this process share the calls."""

import asyncio
import os
from contextlib import suppress

from makaio_adapters import Bus, Toolset

URL = os.getenv("BUS_URL") or os.environ["NATS_URL"]


def get_weather(city: str) -> str:
    """Weather in a city"""
    print(f"worker: running get_weather for {city!r}", flush=True)
    return f"Sunny and 21 C in {city}"


async def main() -> None:
    async with Bus(URL) as bus, Toolset(bus, [get_weather], name="weather"):
        print("worker: ready", flush=True)
        await asyncio.Event().wait()


with suppress(KeyboardInterrupt):
    asyncio.run(main())
