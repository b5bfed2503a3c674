"""This project, with a subscriber on every delta and an approval on every call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from makaio_adapters import Assistant

from ..report import check
from ..script import MODEL, add
from ..stack import ADAPTER, working
from . import TOKEN, Converse


@asynccontextmanager
async def connect(url: str, store: str = "memory") -> AsyncIterator[Converse]:
    async with working(url, store=store) as worker:
        yield worker.converse
    check("approvals", worker.approved, worker.called)


@asynccontextmanager
async def agui(url: str) -> AsyncIterator[Any]:
    from makaio_adapters.gateway import Caller, Gateway, Tokens

    assistant = Assistant(MODEL, [add], base_url=url, api_key="none")
    # One caller has all the streams.
    limits = {"max_turns": 1000, "max_streams": 1000}
    async with Gateway({ADAPTER: assistant}, auth=Tokens({TOKEN: Caller("ann")}), **limits) as app:
        yield app
