"""A support chat whose page can reload mid-answer, and whose refunds outlast a restart.

    pip install fastapi uvicorn
    uvicorn --app-dir examples/web app:app --timeout-graceful-shutdown 1

It uses OPENAI_API_KEY or OPENAI_BASE_URL with OPENAI_MODEL, or else a scripted model, and keeps
its sessions in ./support.db. It has no login: put yours before both the chats and the approvals,
and give the user as `principal`.
"""

import os
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import Body, Depends, FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from makaio_adapters import AgentClient, Bus, BusError, Policy, Toolset, tool
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import Call, ScriptedModel
from makaio_contracts import Allow, Deny, ListApprovals, ResolveApproval, ToolApprove

ADAPTER = "support"
bus = Bus()


@tool(requires_approval=True)
async def refund(order: str, amount: int) -> str:
    """Pay a customer back."""
    return f"Refunded {amount} for order {order}."


async def endpoint() -> dict[str, str]:
    if os.getenv("OPENAI_API_KEY") or os.getenv("OPENAI_BASE_URL"):
        return {}
    call = Call("refund", {"order": "A-17", "amount": 250})
    model = await bus.enter(ScriptedModel(lambda asked: "".join(asked.results) or call))
    return {"base_url": model.url, "model": "scripted"}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with bus, Toolset(bus, [refund]):
        bus.handle(ToolApprove, Policy())
        store = "sqlite:///support.db"
        async with OpenAIAdapter(bus, adapter_id=ADAPTER, store=store, **await endpoint()):
            yield


async def open_chat(chat: str) -> AsyncIterator[AgentClient]:
    prompt = "You help a shop's customers."
    async with AgentClient.open(bus, ADAPTER, session_id=chat, system_prompt=prompt) as agent:
        yield agent


app = FastAPI(lifespan=lifespan)
Chat = Annotated[AgentClient, Depends(open_chat)]


@app.exception_handler(BusError)
async def refused(request: Request, error: BusError) -> JSONResponse:
    return JSONResponse({"code": error.code, "message": error.message}, status_code=409)


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/chats/{chat}/messages")
async def send(agent: Chat, text: Annotated[str, Body(embed=True)]) -> str:
    return await agent.send(text)


@app.get("/chats/{chat}/events", response_class=EventSourceResponse)
async def events(agent: Chat) -> AsyncIterable[ServerSentEvent]:
    async with agent.watch() as feed:
        async for event in feed:
            yield ServerSentEvent(event=event.subject, data=msgspec.to_builtins(event))


@app.get("/approvals")
async def approvals() -> Any:
    listed = await bus.request(ListApprovals(adapter_id=ADAPTER))
    waiting = listed.approvals
    while listed.next:
        listed = await bus.request(ListApprovals(adapter_id=ADAPTER, after=listed.next))
        waiting += listed.approvals
    return msgspec.to_builtins(waiting)


@app.post("/approvals/{approval_id}")
async def answer(approval_id: str, allow: Annotated[bool, Body(embed=True)]) -> None:
    decision = Allow() if allow else Deny("The manager said no.")
    await bus.request(
        ResolveApproval(
            adapter_id=ADAPTER, approval_id=approval_id, decision=decision, by="manager"
        )
    )
