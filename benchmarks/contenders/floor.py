"""No framework: the least that a Python program can do, on aiohttp and msgspec."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec

from ..script import MODEL, add
from . import Converse, Hear


class _Delta(msgspec.Struct):
    content: str | None = None
    tool_calls: tuple[Any, ...] = ()


class _Choice(msgspec.Struct):
    delta: _Delta


class _Chunk(msgspec.Struct):
    choices: list[_Choice]


_CHUNKS = msgspec.json.Decoder(_Chunk)


async def _read(body: aiohttp.StreamReader, hear: Hear) -> dict[str, Any]:
    words: list[str] = []
    calls: list[Any] = []
    unread = b""
    while data := await body.readany():
        whole, _, unread = (unread + data).rpartition(b"\n\n")
        for chunk in _CHUNKS.decode_lines(whole.replace(b"data: ", b"").removesuffix(b"[DONE]")):
            for choice in chunk.choices:
                calls += choice.delta.tool_calls
                if word := choice.delta.content:
                    words.append(word)
                    hear(word)
    return {"role": "assistant", "content": "".join(words), "tool_calls": calls}


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Converse]:
    async def respond(messages: list[Any], hear: Hear) -> list[Any]:
        body = msgspec.json.encode({"model": MODEL, "messages": messages, "stream": True})
        async with http.post(f"{url}/chat/completions", data=body) as response:
            messages.append(answer := await _read(response.content, hear))
        return list(answer["tool_calls"])

    async def converse(prompts: Sequence[str], hear: Hear) -> None:
        messages: list[Any] = []
        for prompt in prompts:
            messages.append({"role": "user", "content": prompt})
            while calls := await respond(messages, hear):
                for call in calls:
                    total = await add(**msgspec.json.decode(call["function"]["arguments"]))
                    result = {"role": "tool", "tool_call_id": call["id"], "content": str(total)}
                    messages.append(result)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        yield converse


@asynccontextmanager
async def agui(url: str) -> AsyncIterator[Any]:
    """A bare ASGI app that answers a run's last message, with only the deltas and the ending."""

    async def app(scope: Any, receive: Any, send: Any) -> None:
        async def write(event: dict[str, str], more: bool = True) -> None:
            body = b"data: %b\n\n" % msgspec.json.encode(event)
            await send({"type": "http.response.body", "body": body, "more_body": more})

        request = await receive()
        body = request["body"]
        while request["more_body"]:
            body += (request := await receive())["body"]
        prompt = msgspec.json.decode(body)["messages"][-1]["content"]
        await send({"type": "http.response.start", "status": 200})
        words: asyncio.Queue[str] = asyncio.Queue()
        answering = asyncio.ensure_future(converse([prompt], words.put_nowait))
        answering.add_done_callback(lambda _: words.put_nowait(""))
        while word := await words.get():
            await write({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": word})
        await answering
        await write({"type": "RUN_FINISHED"}, more=False)

    async with connect(url) as converse:
        yield app
