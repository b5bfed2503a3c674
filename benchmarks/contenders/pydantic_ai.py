"""Pydantic AI."""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from ..script import MODEL, add
from . import AGUI_PATH, Converse, Hear


@asynccontextmanager
async def _agent(url: str) -> AsyncIterator[Agent]:
    async with AsyncOpenAI(base_url=url, api_key="none", http_client=DefaultAioHttpClient()) as sdk:
        yield Agent(OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=sdk)), tools=[add])


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Converse]:
    async def converse(prompts: Sequence[str], hear: Hear) -> None:
        async def listen(context: object, events: AsyncIterable[object]) -> None:
            async for event in events:
                match event:
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)) if text:
                        hear(text)
                    case PartStartEvent(part=TextPart(content=text)) if text:
                        hear(text)

        messages: list[Any] = []
        for prompt in prompts:
            result = await agent.run(prompt, message_history=messages, event_stream_handler=listen)
            messages = result.all_messages()

    async with _agent(url) as agent:
        yield converse


@asynccontextmanager
async def agui(url: str) -> AsyncIterator[Any]:
    from pydantic_ai.ui.ag_ui import AGUIAdapter
    from starlette.applications import Starlette
    from starlette.routing import Route

    async def run(request: Any) -> Any:
        return await AGUIAdapter.dispatch_request(request, agent=agent)

    async with _agent(url) as agent:
        yield Starlette(routes=[Route(AGUI_PATH, run, methods=["POST"])])
