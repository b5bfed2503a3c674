"""An ordered, bounded queue of messages for NATS, with a connection that reconnects itself.

`send` and `subscribe` are synchronous: they queue the work for one writer task.
"""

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
# Messages that are not urgent wait this long, so that one socket write carries many deltas.
BATCH_DELAY = 0.005
# How long a caller waits for a lost connection to return.
RECONNECT_WAIT = 2.0
_MAX_RETRY_DELAY = 1.0
_OVERHEAD = 256
_FORBIDDEN = re.compile(r'permissions violation for \w+ to "(.*?)"')

# Subject, body, reply subject and headers.
_Message = tuple[str, bytes, str, dict[str, str] | None]


class OutboxListener(Protocol):
    """Callbacks for an outbox's connection changes and failed messages."""

    def reconnected(self) -> None: ...
    def disconnected(self) -> None: ...
    def dropped(self, subject: str, reply: str) -> None:
        """This message will never be sent."""

    def forbidden(self, subject: str) -> None:
        """The server refused to publish or subscribe to this subject, given in lower case."""


class _Subscriber:
    def __init__(self, subject: str, queue: str, receive: Receive) -> None:
        self.arguments = (subject, queue, receive)
        self.queue = queue


class Outbox:
    def __init__(self, servers: Servers, listener: OutboxListener) -> None:
        self.max_payload = 1024 * 1024
        self.clustered = False
        self._servers, self._listener = servers, listener
        self._connection: Connection | None = None
        self._up = asyncio.Event()
        self._reconnector, self._tasks = Tasks(), Tasks()
        self._subscribers: set[_Subscriber] = set()
        self._subscribed = self._confirmed = 0
        self._flushes: set[asyncio.Future[None]] = set()
        # Work queued for the writer's next batch, in the order that the writer does it.
        self._changes: set[_Subscriber] = set()
        self._notices: set[str] = set()
        self._queue: deque[_Message] = deque()
        self._size = 0
        self._new_flushes: list[asyncio.Future[None]] = []
        self._wake_writer = asyncio.Event()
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
        self._start_writer(await self._connect())
        self._reconnector.spawn(self._stay_connected(), Context())

    async def close(self) -> None:
        await self._reconnector.close()
        await self._disconnect()
        if self._timer is not None:
            self._timer.cancel()
        self._queue.clear()

    def subscribe(self, subject: str, receive: Receive, queue: str = "") -> Stop:
        subscriber = _Subscriber(subject, queue, receive)
        self._subscribers.add(subscriber)
        self._changes.add(subscriber)
        self._subscribed += 1
        self._wake_writer.set()

        def stop() -> None:
            if subscriber in self._subscribers:
                self._subscribers.remove(subscriber)
                self._changes ^= {subscriber}
                self._wake_writer.set()

        return stop

    def send(self, message: _Message, urgent: bool = True) -> None:
        self._queue.append(message)
        self._size += len(message[1]) + _OVERHEAD
        if self._size > MAX_OUTBOX:
            self._drop_oldest()
        if urgent:
            self._wake_writer.set()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(BATCH_DELAY, self._wake_writer.set)

    def announce(self, subject: str) -> None:
        """Send an empty message ahead of the queued ones. It is never dropped."""
        self._notices.add(subject)
        self._wake_writer.set()

    async def ready(self, timeout: float = RECONNECT_WAIT) -> None:
        """Wait briefly for a connection, or raise `disconnected`."""
        if self._connection is None:
            raise BusError("disconnected", "The bus is not connected: use `async with Bus(url)`.")
        try:
            async with asyncio.timeout(min(timeout, RECONNECT_WAIT)):
                while not self.connected:
                    self._up.clear()
                    await self._up.wait()
        except TimeoutError:
            message = f"The connection to {self._servers.names} is down; the bus keeps trying."
            raise BusError("disconnected", message) from None

    async def flush(self) -> None:
        await self.ready()
        done = asyncio.get_running_loop().create_future()
        self._new_flushes.append(done)
        self._flushes.add(done)
        self._wake_writer.set()
        try:
            async with asyncio.timeout(10):
                await done
        except TimeoutError:
            message = f"{self._servers.names} is not answering."
            raise RequestTimeoutError("timeout", message) from None
        finally:
            self._flushes.discard(done)

    def _drop_oldest(self) -> None:
        logger(limit=MAX_OUTBOX).warning("The NATS send queue is full: dropping its oldest half")
        while self._size > MAX_OUTBOX // 2 and len(self._queue) > 1:
            subject, body, reply, _ = self._queue.popleft()
            self._size -= len(body) + _OVERHEAD
            self._listener.dropped(subject, reply)

    async def _connect(self) -> Connection:
        try:
            return await self._servers.connect(self._on_error)
        except ConnectionError as error:
            raise BusError("disconnected", str(error)) from None

    def _on_error(self, error: Exception) -> None:
        if "permissions violation" in str(error):
            logger(error=str(error)).error("The NATS server denied this bus a permission")
        if refused := _FORBIDDEN.search(str(error)):
            self._listener.forbidden(refused[1])

    def _start_writer(self, connection: Connection) -> None:
        self._connection, self.max_payload = connection, connection.max_payload
        self.clustered = connection.clustered
        self._changes = set(self._subscribers)
        self._tasks.spawn(self._write(connection), Context())
        self._wake_writer.set()
        self._up.set()

    async def _stay_connected(self) -> None:
        while self._connection is not None and not being_cancelled():
            await self._connection.lost.wait()
            logger(servers=self._servers.names).warning("Lost the connection to NATS")
            await self._disconnect()
            self._start_writer(await self._reconnect())
            logger(servers=self._servers.names).warning("Reconnected to NATS")
            self._listener.reconnected()

    async def _reconnect(self) -> Connection:
        delay, failures = 0.05, 0
        while not being_cancelled():  # nats-py can swallow a cancellation.
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(delay * 2, _MAX_RETRY_DELAY)
            try:
                return await self._connect()
            except Exception as error:  # Keep trying after any error.
                if (failures := failures + 1) % 60 == 5:  # After 1 s, then about every 45 s.
                    logger(error=str(error)).warning("Could not reconnect")
        raise asyncio.CancelledError

    async def _disconnect(self) -> None:
        """Close the connection and fail pending requests and flushes. The rest stays queued."""
        self._up.clear()
        waiting, self._queue, self._size = self._queue, deque(), 0
        for message in waiting:
            if message[2]:  # A request: fail it now, so that its caller does not wait.
                self._listener.dropped(message[0], message[2])
            else:
                self.send(message)
        self._listener.disconnected()
        for done in self._flushes:
            if not done.done():
                done.set_exception(BusError("disconnected", "The connection to NATS was lost."))
        if self._connection is not None:
            await self._connection.close()
        await self._tasks.close()

    async def _write(self, connection: Connection) -> None:
        subscriptions: dict[_Subscriber, Subscription] = {}
        with suppress(OSError, NatsError):
            # Not `while True`: nats-py can swallow this task's cancellation.
            while connection.is_connected:
                await self._wake_writer.wait()
                if self.connected:
                    await self._write_batch(connection, subscriptions)
                else:
                    break
        connection.lost.set()

    async def _write_batch(
        self, connection: Connection, subscriptions: dict[_Subscriber, Subscription]
    ) -> None:
        self._wake_writer.clear()
        if self._timer is not None:
            self._timer.cancel()
        changes, notices, queue = self._changes, self._notices, self._queue
        flushes, subscribed = self._new_flushes, self._subscribed
        self._changes, self._notices, self._queue = set(), set(), deque()
        self._new_flushes, self._size, self._timer = [], 0, None

        for subscriber in changes:
            if subscriber not in subscriptions:
                subscriptions[subscriber] = await connection.listen(*subscriber.arguments)
            elif subscriber.queue:
                # Requests that are already on their way here must still get an answer.
                self._tasks.spawn(_drain(subscriptions.pop(subscriber)))
            else:
                await subscriptions.pop(subscriber).unsubscribe()
        for subject in notices:
            await connection.publish(subject)
        for message in queue:
            if len(message[1]) <= self.max_payload:
                await connection.publish(*message)
            else:
                logger(subject=message[0]).error("Dropped a message over the server's max_payload")
                self._listener.dropped(message[0], message[2])
        if flushes:
            self._tasks.spawn(self._confirm(connection, flushes, subscribed))

    async def _confirm(
        self, connection: Connection, flushes: list[asyncio.Future[None]], subscribed: int
    ) -> None:
        with suppress(OSError, NatsError):
            await connection.flush()
            if connection.is_connected:  # flush() also returns when disconnected.
                self._confirmed = max(self._confirmed, subscribed)
                for done in flushes:
                    if not done.done():
                        done.set_result(None)


async def _drain(subscription: Subscription) -> None:
    with suppress(OSError, NatsError):
        await subscription.drain()  # type: ignore[no-untyped-call]
