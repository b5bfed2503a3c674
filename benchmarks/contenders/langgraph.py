"""LangChain's agent, which runs on LangGraph."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk, HumanMessage
from langchain_openai import ChatOpenAI
from langsmith import tracing_context
from openai import DefaultAioHttpClient

from ..script import MODEL, add
from . import Converse, Hear

_WITH_STATE = ["values", "messages"]


def _saver(store: str) -> Any:
    if store.startswith("sqlite:///"):
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        return AsyncSqliteSaver.from_conn_string(store.removeprefix("sqlite:///"))
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    return AsyncPostgresSaver.from_conn_string(store)


@asynccontextmanager
async def connect(url: str, store: str | None = None) -> AsyncIterator[Converse]:
    async def converse(prompts: Sequence[str], hear: Hear) -> None:
        history: list[Any] = []
        saved = {"config": {"configurable": {"thread_id": uuid4().hex}}, "durability": "sync"}
        # With a saver the graph keeps the history, so it need not stream its state.
        how = {"stream_mode": ["messages"], **saved} if store else {"stream_mode": _WITH_STATE}
        for prompt in prompts:
            state = {"messages": [*history, HumanMessage(prompt)]}
            async for kind, part in graph.astream(state, **how):
                if kind == "values":
                    history = part["messages"]
                elif isinstance(message := part[0], AIMessageChunk) and message.content:
                    hear(str(message.content))

    async with DefaultAioHttpClient() as http, AsyncExitStack() as stack:
        saver = None
        if store:
            saver = await stack.enter_async_context(_saver(store))
            await saver.setup()
        options: Any = {"api_key": "none", "http_async_client": http, "use_responses_api": False}
        model = ChatOpenAI(model=MODEL, base_url=url, **options)
        graph: Any = create_agent(model, [add], checkpointer=saver)
        with tracing_context(enabled=False):
            yield converse
