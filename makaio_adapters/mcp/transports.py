"""The ways to reach an MCP server: a child process, streamable HTTP, or the older SSE."""

import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, cast

import anyio
import httpx2
import mcp
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

MAX_EVENT_BYTES = 32 * 2**20

# A pair of streams: the messages from the server, and those to it.
Transport = AbstractAsyncContextManager[Any]
# Makes a transport. The argument is called when the server closes the connection.
OpenTransport = Callable[[Callable[[], None]], Transport]


def stdio(server: mcp.StdioServerParameters, on_close: Callable[[], None]) -> Transport:
    # A replaced `sys.stderr`, as in a notebook, has no descriptor to give a child.
    return _reporting_close(mcp.stdio_client(server, sys.__stderr__ or sys.stderr), on_close)


def sse(
    url: str, headers: Mapping[str, str], timeout: float, on_close: Callable[[], None]
) -> Transport:
    transport = sse_client(
        url,
        dict(headers),
        timeout,
        # An idle server sends nothing, for any length of time.
        sse_read_timeout=cast(float, None),
        max_sse_event_size=MAX_EVENT_BYTES,
    )
    return _reporting_close(transport, on_close)


@asynccontextmanager
async def streamable_http(
    url: str, headers: Mapping[str, str], timeout: float, on_close: Callable[[], None]
) -> AsyncIterator[Any]:
    """Each request has its own connection, so `on_close` is never called."""
    async with (
        httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(timeout, read=None)) as http,
        streamable_http_client(
            url,
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def _reporting_close(
    transport: Transport, on_close: Callable[[], None]
) -> AsyncIterator[Any]:
    """The SDK does not report the end of a connection, so relay its messages to see the end.

    Otherwise the next call would be lost to a server that died long before.
    """

    async def relay(read: Any, send: Any) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in read:
                await send.send(message)
        send.close()
        on_close()

    async with transport as (read, write), anyio.create_task_group() as tasks:
        send, receive = anyio.create_memory_object_stream[Any]()
        tasks.start_soon(relay, read, send)
        with send, receive:
            yield receive, write
        tasks.cancel_scope.cancel()
