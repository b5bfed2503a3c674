"""An ordered, bounded queue of messages for a transport, which it keeps connected.

Publishing must never wait, but a transport's methods are async and its connection can drop. An
agent may, say, stream deltas while the NATS server restarts.

So `send` and `subscribe` only queue their work. One writer task does it in batches: first changes
of subscriptions, then messages in order, then flushes. When the connection is lost, queued events
wait for the next one, every subscription is made again, and queued requests fail at once. Nothing
is sent twice. A full queue drops its oldest half, and the listener is told of each message.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import partial
from typing import Protocol

from ..backoff import backoff
from ..log import logger
from .errors import BusError, RequestTimeoutError
from .tasks import Tasks, being_cancelled
from .transport import Envelope, Transport, TransportListener

MAX_OUTBOX = 64 * 1024 * 1024
# Messages that are not urgent wait this long, so that one socket write carries many deltas.
BATCH_DELAY = 0.005
# How long a caller waits for a lost connection to return.
RECONNECT_WAIT = 2.0
CONNECT_TIMEOUT = 30.0
CLOSE_TIMEOUT = 2.0
_MAX_RETRY_DELAY = 1.0
_OVERHEAD = 256

Receive = Callable[[Envelope], None]
Stop = Callable[[], None]


class OutboxListener(TransportListener, Protocol):
    """Callbacks for an outbox's connection changes and failed messages."""

    def reconnected(self) -> None: ...
    def disconnected(self) -> None: ...
    def dropped(self, subject: str, reply: str) -> None:
        """This message will never be sent."""


class _Subscriber:
    def __init__(self, pattern: str, receive: Receive, shared: bool) -> None:
        self.pattern, self.receive, self.shared = pattern, receive, shared


class Outbox:
    def __init__(self, transport: Transport, listener: OutboxListener) -> None:
        self.max_payload = transport.max_payload
        self.connected = False
        self._transport, self._listener = transport, listener
        self._opened = self._needs_closing = False
        self._lost = asyncio.Event()
        self._up = asyncio.Event()
        self._reconnector, self._tasks = Tasks(), Tasks()
        self._subscribers: set[_Subscriber] = set()
        self._subscribed = self._confirmed = 0
        self._flushes: set[asyncio.Future[None]] = set()
        # Work queued for the writer's next batch, in the order that the writer does it.
        self._changes: set[_Subscriber] = set()
        self._notices: set[str] = set()
        self._queue: deque[Envelope] = deque()
        self._size = 0
        self._new_flushes: list[asyncio.Future[None]] = []
        self._wake_writer = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def behind(self) -> bool:
        """Whether a flush is due: there are new subscriptions, or much is waiting to go out."""
        due = self._confirmed < self._subscribed or self._size > MAX_OUTBOX // 8
        return due and self.connected

    async def open(self) -> None:
        if self._opened:
            raise RuntimeError("This bus has already been entered.")
        await self._connect()
        self._opened = True
        self._reconnector.spawn(self._stay_connected(), Context())

    async def close(self) -> None:
        await self._reconnector.close()
        await self._disconnect()
        if self._timer is not None:
            self._timer.cancel()
        self._queue.clear()

    def subscribe(self, pattern: str, receive: Receive, shared: bool = False) -> Stop:
        """Subscribe until the result is called. A pattern may have one subscriber at a time."""
        subscriber = _Subscriber(pattern, receive, shared)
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

    def send(self, message: Envelope, urgent: bool = True) -> None:
        self._queue.append(message)
        self._size += len(message.data) + _OVERHEAD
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
        if not self._opened:
            raise BusError("disconnected", "The bus is not connected: use `async with Bus(url)`.")
        try:
            async with asyncio.timeout(min(timeout, RECONNECT_WAIT)):
                while not self.connected:
                    await self._up.wait()
        except TimeoutError:
            message = f"The connection to {self._transport.name} is down; the bus keeps trying."
            raise BusError("disconnected", message) from None

    async def flush(self) -> None:
        """Wait until everything queued so far has taken effect, or raise BusError."""
        await self.ready()
        done = asyncio.get_running_loop().create_future()
        self._new_flushes.append(done)
        self._flushes.add(done)
        self._wake_writer.set()
        try:
            async with asyncio.timeout(10):
                await done
        except TimeoutError:
            message = f"{self._transport.name} is not answering."
            raise RequestTimeoutError("timeout", message) from None
        finally:
            self._flushes.discard(done)

    def _drop_oldest(self) -> None:
        logger(limit=MAX_OUTBOX).warning("The bus's send queue is full: dropping its oldest half")
        while self._size > MAX_OUTBOX // 2 and len(self._queue) > 1:
            message = self._queue.popleft()
            self._size -= len(message.data) + _OVERHEAD
            self._listener.dropped(message.subject, message.reply)

    async def _connect(self) -> None:
        transport, self._needs_closing = self._transport, True
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                await transport.connect(self._listener)
        except BaseException as error:
            await self._close_transport()
            # These say what to fix as they are.
            worded = isinstance(error, BusError | ImportError | TypeError | ValueError)
            if worded or not isinstance(error, Exception):
                raise
            why = str(error) or type(error).__name__
            raise BusError("disconnected", f"Cannot connect to {transport.name}: {why}") from error
        self.max_payload, self.connected = transport.max_payload, True
        self._changes = set(self._subscribers)
        self._lost.clear()
        self._up.set()
        self._wake_writer.set()
        self._spawn(self._read)
        self._spawn(self._write)

    def _spawn(self, job: Callable[[], Awaitable[None]]) -> None:
        """Run a job that uses the connection. If it fails, log why and connect again."""

        async def run() -> None:
            try:
                await job()
            except (Exception, asyncio.CancelledError):
                if self.connected and not being_cancelled():
                    logger(server=self._transport.name).warning(
                        "The bus's transport failed", exc_info=True
                    )
                self._mark_lost()

        self._tasks.spawn(run(), Context())

    def _mark_lost(self) -> None:
        self.connected = False
        self._up.clear()
        self._lost.set()

    async def _stay_connected(self) -> None:
        while not being_cancelled():
            await self._lost.wait()
            logger(server=self._transport.name).warning("The bus lost its connection")
            await self._disconnect()
            await self._reconnect()
            logger(server=self._transport.name).warning("The bus reconnected")
            self._listener.reconnected()

    async def _reconnect(self) -> None:
        delays, failures = backoff(0.05, _MAX_RETRY_DELAY, jitter=0.5), 0
        while not being_cancelled():  # nats-py can swallow a cancellation.
            await asyncio.sleep(next(delays))
            try:
                return await self._connect()
            except Exception as error:  # Keep trying after any error.
                if (failures := failures + 1) % 60 == 5:  # After 1 s, then about every 45 s.
                    logger(error=str(error)).warning("Could not reconnect")
        raise asyncio.CancelledError

    async def _disconnect(self) -> None:
        """Close the connection and fail pending requests and flushes. The rest stays queued."""
        self._mark_lost()
        waiting, self._queue, self._size = self._queue, deque(), 0
        for message in waiting:
            if message.reply:  # A request: fail it now, so that its caller does not wait.
                self._listener.dropped(message.subject, message.reply)
            else:
                self.send(message)
        self._listener.disconnected()
        for done in self._flushes:
            if not done.done():
                why = f"The connection to {self._transport.name} was lost."
                done.set_exception(BusError("disconnected", why))
        await self._tasks.close()
        if self._needs_closing:
            await self._close_transport()

    async def _close_transport(self) -> None:
        try:
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self._transport.close()
        except Exception:
            logger(server=self._transport.name).exception("The bus's transport did not close")
        self._needs_closing = False

    async def _read(self) -> None:
        await self._transport.run()
        self._mark_lost()

    async def _write(self) -> None:
        active: set[_Subscriber] = set()
        # Not `while True`: a transport's library may swallow this task's cancellation.
        while self.connected:
            await self._wake_writer.wait()
            if self.connected:
                await self._write_batch(active)

    async def _write_batch(self, active: set[_Subscriber]) -> None:
        self._wake_writer.clear()
        if self._timer is not None:
            self._timer.cancel()
        changes, notices, queue = self._changes, self._notices, self._queue
        flushes, subscribed = self._new_flushes, self._subscribed
        self._changes, self._notices, self._queue = set(), set(), deque()
        self._new_flushes, self._size, self._timer = [], 0, None

        # Old subscriptions end first, so that the transport never has two to one pattern.
        for subscriber in changes & active:
            await self._transport.unsubscribe(subscriber.pattern)
        for subscriber in changes - active:
            await self._transport.subscribe(
                subscriber.pattern, subscriber.receive, subscriber.shared
            )
        active ^= changes
        batch = [Envelope(subject, b"") for subject in notices]
        for message in queue:
            if len(message.data) <= self.max_payload:
                batch.append(message)
            else:
                logger(subject=message.subject).error("Dropped a message over the max_payload")
                self._listener.dropped(message.subject, message.reply)
        if batch:
            await self._transport.send(batch)
        if flushes and self.connected:
            self._spawn(partial(self._confirm, flushes, subscribed))

    async def _confirm(self, flushes: list[asyncio.Future[None]], subscribed: int) -> None:
        await self._transport.flush()
        self._confirmed = max(self._confirmed, subscribed)
        for done in flushes:
            if not done.done():
                done.set_result(None)
