"""The transport for NATS, whose subjects, wildcards and queue groups are the bus's own."""

import asyncio
import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from makaio_adapters.log import logger

from ..errors import BusError
from ..subjects import suggest
from ..tasks import Tasks
from ..transport import Envelope, Transport, TransportListener
from .connection import Connection, Receive, Servers

QUEUE = "makaio"
# The bus has its own timeout for a flush, and pings decide when a silent server is given up.
_FLUSH_SECONDS = 3600
_FORBIDDEN = re.compile(r'permissions violation for \w+ to "(.*?)"')


class NatsTransport(Transport):
    def __init__(self, url: str | Sequence[str], /, **options: Any) -> None:
        if "max_payload" in options:
            raise TypeError("On NATS, set max_payload in the server's configuration.")
        known = inspect.signature(Connection.connect).parameters
        if unknown := min(options.keys() - known.keys(), default=None):
            raise TypeError(f"NATS has no option {unknown!r}.{suggest(unknown, known)}")
        self._servers = Servers(url, options)
        self.inbox_prefix = self._servers.inbox_prefix
        self.name = f"NATS at {self._servers.names}"
        self._connection: Connection | None = None
        self._subscriptions: dict[str, tuple[Subscription, bool]] = {}
        self._drains = Tasks()

    async def connect(self, listener: TransportListener) -> None:
        self._listener = listener
        try:
            self._connection = connection = await self._servers.connect(self._on_error)
        except ConnectionError as error:
            raise BusError("disconnected", str(error)) from None
        self.max_payload, self.clustered = connection.max_payload, connection.clustered

    async def run(self) -> None:
        assert self._connection
        try:
            await self._connection.lost.wait()
        except asyncio.CancelledError:
            # nats-py can swallow the cancellation of `send`, which then ends only with the socket.
            await self._connection.close()
            raise

    async def subscribe(
        self, pattern: str, receive: Callable[[Envelope], None], shared: bool
    ) -> None:
        assert self._connection
        # A Msg has an envelope's fields, and copying them would add to the cost of every delta.
        deliver = cast(Receive, receive)
        if pattern.startswith(f"{self.inbox_prefix}."):
            deliver = partial(self._on_reply, deliver)
        subscription = await self._connection.listen(pattern, QUEUE if shared else "", deliver)
        self._subscriptions[pattern] = subscription, shared

    async def unsubscribe(self, pattern: str) -> None:
        subscription, shared = self._subscriptions.pop(pattern)
        if shared:
            self._drains.spawn(_drain(subscription))
        else:
            await subscription.unsubscribe()

    async def send(self, envelopes: Sequence[Envelope]) -> None:
        assert self._connection
        publish = self._connection.publish
        for each in envelopes:
            await publish(each.subject, each.data, each.reply, each.headers)

    async def flush(self) -> None:
        assert self._connection
        await self._connection.flush(_FLUSH_SECONDS)
        if not self._connection.is_connected:  # nats-py's flush also returns when disconnected.
            raise ConnectionError("The connection ended during a flush.")

    async def close(self) -> None:
        self._subscriptions.clear()
        if self._connection is not None:
            await self._connection.close()
        await self._drains.close()

    def _on_reply(self, receive: Receive, message: Msg) -> None:
        if message.headers and message.headers.get("Status") == "503":
            self._listener.unserved(message.subject)
        else:
            receive(message)

    def _on_error(self, error: Exception) -> None:
        if "permissions violation" in str(error):
            logger(error=str(error)).error("The NATS server denied this bus a permission")
        if refused := _FORBIDDEN.search(str(error)):
            self._listener.forbidden(refused[1])


async def _drain(subscription: Subscription) -> None:
    with suppress(OSError, NatsError):
        await subscription.drain()  # type: ignore[no-untyped-call]
