"""A NATS connection that outlives servers, behind a synchronous, ordered, bounded outbox."""

import asyncio
import random
import re
from collections import deque
from contextlib import suppress
from contextvars import Context
from typing import Protocol

from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from makaio_adapters.log import logger

from ..errors import BusError, RequestTimeoutError
from ..tasks import Tasks, being_cancelled
from ..transport import Stop
from .connection import Connection, Receive, Servers

MAX_OUTBOX = 64 * 1024 * 1024
# What is not urgent waits this long, so that one write to the socket carries many deltas.
LINGER = 0.005
# How long a caller waits for a lost connection to return.
PATIENCE = 2.0
_MAX_RETRY_DELAY = 1.0
_OVERHEAD = 256
_FORBIDDEN = re.compile(r'permissions violation for \w+ to "(.*?)"')

# Subject, body, reply subject and headers.
_Message = tuple[str, bytes, str, dict[str, str] | None]


class Watcher(Protocol):
    """Who is told what becomes of a link."""

    def reconnected(self) -> None: ...
    def disconnected(self) -> None: ...
    def dropped(self, subject: str, reply: str) -> None:
        """This message will never be sent."""

    def forbidden(self, subject: str) -> None:
        """The server refused to publish or subscribe to this subject, given in lower case."""


class _Interest:
    def __init__(self, subject: str, queue: str, receive: Receive) -> None:
        self.arguments = (subject, queue, receive)
        self.queue = queue


class Link:
    def __init__(self, servers: Servers, watcher: Watcher) -> None:
        self.max_payload = 1024 * 1024
        self.clustered = False
        self._servers, self._watcher = servers, watcher
        self._connection: Connection | None = None
        self._up = asyncio.Event()
        self._keeper, self._tasks = Tasks(), Tasks()
        self._interests: set[_Interest] = set()
        self._subscribed = self._confirmed = 0
        self._flushes: set[asyncio.Future[None]] = set()
        # The writer's next round, in the order that it is done.
        self._changes: set[_Interest] = set()
        self._notices: set[str] = set()
        self._outbox: deque[_Message] = deque()
        self._size = 0
        self._barriers: list[asyncio.Future[None]] = []
        self._work = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def connected(self) -> bool:
        return self._up.is_set() and self._connection is not None and self._connection.is_connected

    @property
    def behind(self) -> bool:
        due = self._confirmed < self._subscribed or self._size > MAX_OUTBOX // 8
        return due and self.connected

    async def open(self) -> None:
        if self._connection is not None:
            raise RuntimeError("This bus has already been entered.")
        self._use(await self._connect())
        self._keeper.spawn(self._keep(), Context())

    async def close(self) -> None:
        await self._keeper.close()
        await self._let_go()
        if self._timer is not None:
            self._timer.cancel()
        self._outbox.clear()

    def subscribe(self, subject: str, receive: Receive, queue: str = "") -> Stop:
        interest = _Interest(subject, queue, receive)
        self._interests.add(interest)
        self._changes.add(interest)
        self._subscribed += 1
        self._work.set()

        def stop() -> None:
            if interest in self._interests:
                self._interests.remove(interest)
                self._changes ^= {interest}
                self._work.set()

        return stop

    def send(self, message: _Message, urgent: bool = True) -> None:
        self._outbox.append(message)
        self._size += len(message[1]) + _OVERHEAD
        if self._size > MAX_OUTBOX:
            self._shed()
        if urgent:
            self._work.set()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(LINGER, self._work.set)

    def announce(self, subject: str) -> None:
        """Send an empty message ahead of the outbox. It is never dropped."""
        self._notices.add(subject)
        self._work.set()

    async def ready(self, patience: float = PATIENCE) -> None:
        """Wait briefly for a connection, or raise `disconnected`."""
        if self._connection is None:
            raise BusError("disconnected", "The bus is not connected: use `async with Bus(url)`.")
        try:
            async with asyncio.timeout(min(patience, PATIENCE)):
                while not self.connected:
                    self._up.clear()
                    await self._up.wait()
        except TimeoutError:
            message = f"The connection to {self._servers.names} is down; the bus keeps trying."
            raise BusError("disconnected", message) from None

    async def flush(self) -> None:
        await self.ready()
        done = asyncio.get_running_loop().create_future()
        self._barriers.append(done)
        self._flushes.add(done)
        self._work.set()
        try:
            async with asyncio.timeout(10):
                await done
        except TimeoutError:
            message = f"{self._servers.names} is not answering."
            raise RequestTimeoutError("timeout", message) from None
        finally:
            self._flushes.discard(done)

    def _shed(self) -> None:
        logger(limit=MAX_OUTBOX).warning("Too much is waiting for NATS: dropping the oldest half")
        while self._size > MAX_OUTBOX // 2 and len(self._outbox) > 1:
            subject, body, reply, _ = self._outbox.popleft()
            self._size -= len(body) + _OVERHEAD
            self._watcher.dropped(subject, reply)

    async def _connect(self) -> Connection:
        try:
            return await self._servers.connect(self._on_error)
        except ConnectionError as error:
            raise BusError("disconnected", str(error)) from None

    def _on_error(self, error: Exception) -> None:
        if "permissions violation" in str(error):
            logger(error=str(error)).error("The NATS server's permissions refused this bus")
        if refused := _FORBIDDEN.search(str(error)):
            self._watcher.forbidden(refused[1])

    def _use(self, connection: Connection) -> None:
        self._connection, self.max_payload = connection, connection.max_payload
        self.clustered = connection.clustered
        self._changes = set(self._interests)
        self._tasks.spawn(self._write(connection), Context())
        self._work.set()
        self._up.set()

    async def _keep(self) -> None:
        while self._connection is not None and not being_cancelled():
            await self._connection.lost.wait()
            logger(servers=self._servers.names).warning("Lost the connection to NATS")
            await self._let_go()
            self._use(await self._reconnect())
            logger(servers=self._servers.names).warning("Reconnected to NATS")
            self._watcher.reconnected()

    async def _reconnect(self) -> Connection:
        delay, failures = 0.05, 0
        while not being_cancelled():  # nats-py can swallow a cancellation.
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(delay * 2, _MAX_RETRY_DELAY)
            try:
                return await self._connect()
            except Exception as error:  # Whatever it was, never stop trying.
                if (failures := failures + 1) % 60 == 5:  # After a second, then about every 45.
                    logger(error=str(error)).warning("Could not reconnect")
        raise asyncio.CancelledError

    async def _let_go(self) -> None:
        """End the connection, and everything that cannot carry over to another."""
        self._up.clear()
        waiting, self._outbox, self._size = self._outbox, deque(), 0
        for message in waiting:
            if message[2]:  # A request, whose caller must not be kept waiting.
                self._watcher.dropped(message[0], message[2])
            else:
                self.send(message)
        self._watcher.disconnected()
        for done in self._flushes:
            if not done.done():
                done.set_exception(BusError("disconnected", "The connection to NATS was lost."))
        if self._connection is not None:
            await self._connection.close()
        await self._tasks.close()

    async def _write(self, connection: Connection) -> None:
        subscriptions: dict[_Interest, Subscription] = {}
        with suppress(OSError, NatsError):
            # Not `while True`: nats-py can swallow this task's cancellation.
            while connection.is_connected:
                await self._work.wait()
                if self.connected:
                    await self._write_round(connection, subscriptions)
                else:
                    break
        connection.lost.set()

    async def _write_round(
        self, connection: Connection, subscriptions: dict[_Interest, Subscription]
    ) -> None:
        self._work.clear()
        if self._timer is not None:
            self._timer.cancel()
        changes, notices, outbox = self._changes, self._notices, self._outbox
        barriers, subscribed = self._barriers, self._subscribed
        self._changes, self._notices, self._outbox = set(), set(), deque()
        self._barriers, self._size, self._timer = [], 0, None

        for interest in changes:
            if interest not in subscriptions:
                subscriptions[interest] = await connection.listen(*interest.arguments)
            elif interest.queue:
                # Requests that are already on their way here must still get an answer.
                self._tasks.spawn(_drain(subscriptions.pop(interest)))
            else:
                await subscriptions.pop(interest).unsubscribe()
        for subject in notices:
            await connection.publish(subject)
        for message in outbox:
            if len(message[1]) <= self.max_payload:
                await connection.publish(*message)
            else:
                logger(subject=message[0]).error("Dropped a message over the server's max_payload")
                self._watcher.dropped(message[0], message[2])
        if barriers:
            self._tasks.spawn(self._confirm(connection, barriers, subscribed))

    async def _confirm(
        self, connection: Connection, barriers: list[asyncio.Future[None]], subscribed: int
    ) -> None:
        with suppress(OSError, NatsError):
            await connection.flush()
            if connection.is_connected:  # It also returns when there is no connection.
                self._confirmed = max(self._confirmed, subscribed)
                for done in barriers:
                    if not done.done():
                        done.set_result(None)


async def _drain(subscription: Subscription) -> None:
    with suppress(OSError, NatsError):
        await subscription.drain()  # type: ignore[no-untyped-call]
