"""A connection to an MCP server that is made again when a call needs it."""

import asyncio
import math
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError

from makaio_adapters.log import logger
from makaio_adapters.tools.results import reason

MAX_PAGES = 100
MAX_EVENT_BYTES = 32 * 2**20
RELISTEN_SECONDS = 5


class Link:
    """One task enters and leaves the SDK's client, as it demands, so a failure stays in that task.

    Listing the tools is also the health check: it follows each change and each failed call, and
    if it fails the connection is dropped.
    """

    def __init__(
        self,
        server: str | mcp.StdioServerParameters,
        headers: Mapping[str, str] | None,
        timeout: float,
        on_tools: Callable[[list[mcp.Tool]], None],
    ) -> None:
        self._server, self._headers = server, headers
        self._timeout, self._on_tools = timeout, on_tools
        self._client: mcp.Client | None = None
        self._waiters: list[asyncio.Future[mcp.Client | str]] = []
        self._wake = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None

    def open(self) -> None:
        """Be ready to connect."""
        # Not `task.cancel()`, which would cut through the SDK's shielded clean-up of its process.
        self._life = anyio.CancelScope()
        self._keeper = asyncio.create_task(self._keep())

    async def close(self) -> None:
        """Disconnect, and stop the server if it is our child."""
        keeper, self._keeper, self._client = self._keeper, None, None
        self._settle("its toolset has closed")
        if keeper:
            self._life.cancel()
            await asyncio.shield(keeper)

    async def client(self) -> mcp.Client:
        """A connected client. Raises `ConnectionError` with the cause if there can be none."""
        if self._keeper is None:
            raise ConnectionError("its toolset has closed")
        if self._client:
            return self._client
        waiter: asyncio.Future[mcp.Client | str] = asyncio.Future()
        self._waiters.append(waiter)
        self._wake.set()
        if isinstance(outcome := await waiter, str):
            raise ConnectionError(outcome)
        return outcome

    def doubt(self) -> None:
        """Hold new calls back until the connection is shown to work, or is replaced."""
        self._client = None
        self._wake.set()

    def _settle(self, outcome: mcp.Client | str) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(outcome)

    async def _keep(self) -> None:
        with self._life:
            while True:
                while not self._waiters:
                    self._wake.clear()
                    await self._wake.wait()
                await self._connect()

    async def _connect(self) -> None:
        """One connection, from its start to its loss."""
        worked = False
        try:
            with anyio.move_on_after(self._timeout) as limit:
                async with self._session() as client:
                    while True:
                        self._wake.clear()
                        self._on_tools(await _all_tools(client))
                        worked, self._client, limit.deadline = True, client, math.inf
                        self._settle(client)
                        await self._wake.wait()
                        limit.deadline = anyio.current_time() + self._timeout
            cause = f"it did not answer within {self._timeout:g} s"
        except Exception as error:
            cause = reason(error)
        self._client = None
        if worked:
            # Whoever waits has not had an attempt of their own yet.
            logger(cause=cause).warning("lost the connection to an MCP server")
        else:
            self._settle(cause)

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[mcp.Client]:
        server = self._server
        client = mcp.Client(
            self._http(server) if isinstance(server, str) else self._stdio(server),
            message_handler=self._hear,
            cache=None,
            # The tool has run by then, and its result is of more use than a complaint.
            validate_tool_results=False,
        )
        async with client, anyio.create_task_group() as tasks:
            if (offer := client.server_capabilities.tools) and offer.list_changed:
                tasks.start_soon(self._listen, client)
            try:
                yield client
            finally:
                self._client = None

    @asynccontextmanager
    async def _http(self, url: str) -> AsyncIterator[Any]:
        async with (
            httpx2.AsyncClient(
                headers=self._headers, timeout=httpx2.Timeout(self._timeout, read=None)
            ) as http,
            streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _stdio(self, server: mcp.StdioServerParameters) -> AsyncIterator[Any]:
        # The SDK does not say when its process ends, so we pass the messages on and see for
        # ourselves. Otherwise the next call would be lost to a server that died long before.
        async def relay(read: Any, send: Any) -> None:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in read:
                    await send.send(message)
            send.close()
            self.doubt()

        # A replaced `sys.stderr`, as in a notebook, has no descriptor to give a child.
        async with (
            mcp.stdio_client(server, sys.__stderr__ or sys.stderr) as (read, write),
            anyio.create_task_group() as tasks,
        ):
            send, receive = anyio.create_memory_object_stream[Any]()
            tasks.start_soon(relay, read, send)
            with send, receive:
                yield receive, write
            tasks.cancel_scope.cancel()

    async def _hear(self, message: object) -> None:
        if isinstance(message, mcp.types.ToolListChangedNotification):
            self._wake.set()

    async def _listen(self, client: mcp.Client) -> None:
        """Since 2026 a server tells of changes only on request. An older one tells `_hear`."""
        while True:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    self._wake.set()
                    async for _ in changes:
                        self._wake.set()
            except ListenNotSupportedError:
                return
            except Exception as error:
                logger(cause=reason(error)).debug("could not watch an MCP server's tool list")
            await asyncio.sleep(RELISTEN_SECONDS)


async def _all_tools(client: mcp.Client) -> list[mcp.Tool]:
    tools, cursor = [], None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if (cursor := page.next_cursor) is None:
            return tools
    raise ValueError(f"its list of tools has over {MAX_PAGES} pages")
