"""Feeds a reader in the socket's own callback, so that a delta wakes no task."""

import asyncio
from contextvars import copy_context
from typing import Any, cast

import aiohttp

from .reader import Reader


async def feed_as_it_arrives(response: aiohttp.ClientResponse, reader: Reader[Any]) -> None:
    """Feed the reader until it is done, or the body ends or fails. Raises what the reader raises.

    The caller then reads the body as usual, which gives it the rest, the end or the failure.
    """
    transport = response.connection and response.connection.transport
    if transport and not transport.is_closing() and not response.content.is_eof():
        feeder = _Feeder(transport, response.content, reader)
        transport.set_protocol(feeder)
        try:
            feeder.context.run(feeder.feed)
            await feeder.stopped
        finally:
            feeder.stop()


class _Feeder(asyncio.Protocol):
    """Passes everything on to aiohttp's protocol, and then takes what that added to the body."""

    def __init__(
        self, transport: asyncio.Transport, body: aiohttp.StreamReader, reader: Reader[Any]
    ) -> None:
        self._transport = transport
        self._aiohttp = cast(asyncio.Protocol, transport.get_protocol())
        self._body = body
        self._reader = reader
        self._fed = 0
        # The socket's callback has the ContextVars of whichever request opened the connection.
        self.context = copy_context()
        self._loop = asyncio.get_running_loop()
        self._task = cast(asyncio.Task[Any], asyncio.current_task())
        self.stopped: asyncio.Future[None] = self._loop.create_future()

    def data_received(self, data: bytes) -> None:
        self._aiohttp.data_received(data)
        # A task that closes a TLS connection delivers its last bytes, and the caller reads those.
        if asyncio.current_task(self._loop):
            return
        # A subscriber may need a current task, as anyio does. "Extending asyncio" documents these.
        asyncio._enter_task(self._loop, self._task)
        try:
            self.context.run(self.feed)
        finally:
            asyncio._leave_task(self._loop, self._task)

    def feed(self) -> None:
        body, reader = self._body, self._reader
        try:
            # Taking bytes can make aiohttp decompress more of them.
            while self._fed < body.total_bytes and not (reader.done or self.stopped.done()):
                data = body.read_nowait()
                self._fed += len(data)
                reader.feed(data)
        except Exception as error:
            if not (error is body.exception() or self.stopped.done()):
                self.stopped.set_exception(error)
        # At the body's end, aiohttp may give the connection to another request.
        if reader.done or self.stopped.done() or body.is_eof() or body.exception():
            self.stop()

    def stop(self) -> None:
        if not self._transport.is_closing() and self._transport.get_protocol() is self:
            self._transport.set_protocol(self._aiohttp)
        if not self.stopped.done():
            self.stopped.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._aiohttp.connection_lost(exc)
        self.stop()

    def eof_received(self) -> bool | None:
        return self._aiohttp.eof_received()

    def pause_writing(self) -> None:
        self._aiohttp.pause_writing()

    def resume_writing(self) -> None:
        self._aiohttp.resume_writing()
