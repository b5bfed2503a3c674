"""`makaio demo`: a small support agent, served with the console."""

import asyncio
import os
from contextlib import AsyncExitStack

from makaio_adapters.demo.agent import support_agent
from makaio_adapters.demo.script import SUGGESTIONS, scripted_model
from makaio_adapters.gateway import Served
from makaio_adapters.manifest.load import DEFAULT_MODEL

from ..signals import on_stop
from ..terminal.text import say
from .config import HttpConfig
from .http import HttpServer

_ABOUT = "A shop's support agent. Its orders are made up, and no money moves."
_SCRIPTED = (
    "The model is scripted, and knows only a few things. "
    "For a real one, set OPENAI_API_KEY or give --base-url."
)


async def demo(
    port: int, model: str | None, base_url: str | None, key_variable: str | None
) -> None:
    """Serve the agent until a signal comes. Its threads are kept in memory."""
    server, stop = HttpServer(HttpConfig(address=port)), asyncio.Event()
    async with AsyncExitStack() as stack:
        stack.enter_context(on_stop(stop.set))
        if model or base_url or key_variable or os.environ.get("OPENAI_API_KEY"):
            model = model or os.environ.get("OPENAI_MODEL") or DEFAULT_MODEL
            about_model = f"The model is {model}."
        else:
            model, base_url = "scripted", await stack.enter_async_context(scripted_model())
            about_model = _SCRIPTED
        api_key = key_variable and f"env:{key_variable}"
        agent = support_agent(model, base_url=base_url, api_key=api_key, drain_timeout=0)
        description = f"{_ABOUT}\n{about_model}\n{SUGGESTIONS}"
        served = Served(agent, description=description, user_answers=["ask_user"])
        await stack.enter_async_context(server.serving({"support": served}))
        say(f"{_ABOUT}\n{about_model}\n\nOpen {server.console_url}\n")
        say(f"Things to type:\n{SUGGESTIONS}\n\nCtrl-C stops it.")
        await stop.wait()
