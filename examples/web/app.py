"""A support chat whose page can reload mid-answer, and whose refunds outlast a restart.

    pip install 'makaio-adapters[http]' fastapi
    export CUSTOMER_TOKEN=$(openssl rand -hex 16) MANAGER_TOKEN=$(openssl rand -hex 16)
    uvicorn --app-dir examples/web app:app --timeout-graceful-shutdown 1

The page asks for both tokens. The app uses OPENAI_API_KEY or OPENAI_BASE_URL with OPENAI_MODEL, or
else a scripted model, and keeps its sessions in ./support.db.
"""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.responses import FileResponse

from makaio_adapters import Assistant, tool
from makaio_adapters.gateway import Caller, Gateway, Tokens
from makaio_adapters.testing import Call, ScriptedModel

CALLERS = {
    "env:CUSTOMER_TOKEN": Caller("customer"),
    "env:MANAGER_TOKEN": Caller("manager", roles=["approver"]),
}


@tool(requires_approval=True)
async def refund(order: str, amount: int) -> str:
    """Pay a customer back."""
    return f"Refunded {amount} for order {order}."


async def endpoint(stack: AsyncExitStack) -> dict[str, Any]:
    if os.getenv("OPENAI_API_KEY") or os.getenv("OPENAI_BASE_URL"):
        return {}
    call = Call("refund", {"order": "A-17", "amount": 250})
    model = ScriptedModel(lambda asked: "".join(asked.results) or call)
    await stack.enter_async_context(model)
    return {"base_url": model.url, "model": "scripted"}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        support = Assistant(
            tools=[refund],
            system_prompt="You help a shop's customers.",
            store="sqlite:///support.db",
            **await endpoint(stack),
        )
        async with Gateway({"support": support}, auth=Tokens(CALLERS)) as gateway:
            app.mount("/ai", gateway)
            yield


app = FastAPI(lifespan=lifespan)


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))
