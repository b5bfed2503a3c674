"""The protocol between buses on any transport: subjects, inboxes, deadlines and cancellation.

A transport only carries envelopes to subjects. A bus also needs replies, timeouts, cancellation,
and to know when events were lost. With the default prefix, it builds them from these subjects:

    makaio.evt.KEY.SUBJECT      an event, for every subscriber
    makaio.rpc.KEY.SUBJECT      a request, for one of the processes that serve it
    makaio.cancel.KEY.SUBJECT   the caller gave up; the body is the request's reply subject
    makaio.gap.NAMESPACE        the sender may have lost events in this namespace
    _INBOX.(random).SUBJECT     the reply to one request

KEY is the message's address, such as an adapter's id. A request may run a tool, so it is sent again
only if nobody took it. If the connection ends after it was sent, it fails with `connection_lost`.
"""

import asyncio
import math
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from contextvars import Context
from functools import partial
from time import monotonic

from makaio_contracts.errors import ErrorCode

from ..log import logger
from . import codec
from .errors import BusError
from .outbox import RECONNECT_WAIT, Outbox, Stop
from .subjects import is_subject
from .tasks import Tasks
from .transport import INBOX, Envelope, Transport

TIMEOUT_HEADER = "Makaio-Timeout-Ms"
MAX_SERVING = 10_000
# A longer reply subject could overflow a line of the NATS protocol, which ends the connection.
_MAX_REPLY_SUBJECT = 512

# Takes the reason, and the namespace that it concerns or None for all.
OnGap = Callable[[str, str | None], None]
# Takes a request's body and headers, and returns the reply's body or raises BusError.
Answer = Callable[[bytes, Mapping[str, str]], Awaitable[bytes]]


class RemoteLink:
    """One bus's events and requests, to and from the other processes."""

    def __init__(self, transport: Transport, prefix: str) -> None:
        if not is_subject(prefix):
            raise ValueError(f"The prefix {prefix!r} may contain only A-Z a-z 0-9 _ - and dots.")
        self._prefix = prefix
        self._transport = transport
        self._outbox = Outbox(transport, self)
        self._inbox = f"{transport.inbox_prefix}.{secrets.token_hex(8)}"
        self._on_gap: OnGap = lambda reason, namespace: None
        self._published: set[str] = set()
        self._reconnected_at = -math.inf
        self._inbox_refused = False
        # The subject and the future reply of each pending request, by reply subject.
        self._pending: dict[str, tuple[str, asyncio.Future[bytes | None]]] = {}
        self._responders: dict[str, _Responder] = {}
        self._handlers = Tasks()

    @property
    def max_payload(self) -> int:
        return self._outbox.max_payload

    @property
    def connected(self) -> bool:
        return self._outbox.connected

    @property
    def behind(self) -> bool:
        return self._outbox.behind

    async def open(self, on_gap: OnGap) -> None:
        await self._outbox.open()
        self._on_gap = on_gap
        self._outbox.subscribe(f"{self._inbox}.>", self._on_reply)
        self._outbox.subscribe(f"{self._prefix}.gap.*", self._on_gap_notice)
        try:
            await self._outbox.flush()
        except BaseException:
            await self._outbox.close()
            raise

    async def close(self, grace: float) -> None:
        """Stop serving, give running handlers `grace` seconds, send what is left, disconnect."""
        try:
            for responder in list(self._responders.values()):
                responder.stop()
            await self._try_flush(grace)
            await self._handlers.close(grace)
            await self._try_flush(grace)
        finally:
            await self._outbox.close()
            await self._handlers.close()

    async def _try_flush(self, timeout: float) -> None:
        if self._outbox.connected:
            with suppress(BusError, TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._outbox.flush()

    async def flush(self) -> None:
        await self._outbox.flush()

    def publish(self, key: str, subject: str, body: bytes, urgent: bool) -> None:
        """Send an event, without raising. One that is not urgent may wait to be batched."""
        self._published.add(subject)
        self._outbox.send(Envelope(f"{self._prefix}.evt.{key}.{subject}", body), urgent)

    def listen(self, key: str | None, pattern: str, receive: Callable[[str, bytes], None]) -> Stop:
        """Call `receive` with the subject and body of the events at one key, or at any."""
        subject = f"{self._prefix}.evt.{key or '*'}.{pattern.replace('*', '>')}"
        return self._outbox.subscribe(subject, lambda m: receive(self._split(m.subject)[1], m.data))

    def serve(self, key: str, subject: str, answer: Answer) -> Stop:
        """Take a share of the requests at one key."""
        route = f"{key}.{subject}"
        # A stopped responder lasts while it has running requests, and is then started again.
        if (responder := self._responders.get(route)) is None:
            cancels, forget = f"{self._prefix}.cancel.{route}", partial(self._responders.pop, route)
            responder = _Responder(self._outbox, self._handlers, answer, cancels, forget)
            self._responders[route] = responder
        responder.start(f"{self._prefix}.rpc.{route}")
        return responder.stop

    async def request(
        self, key: str, subject: str, body: bytes, headers: Mapping[str, str], timeout: float
    ) -> bytes | None:
        """The reply's body, or None if nobody serves the key. Cancelling cancels the handler."""
        if self._inbox_refused:
            why = f"this user may not subscribe to {self._inbox}.>. Permit it, or set inbox_prefix."
            raise BusError("forbidden", f"{subject} was not sent: {why}")
        began = monotonic()
        deadline = began + timeout
        while True:
            if not self._outbox.connected:
                await self._outbox.ready(deadline - monotonic())
            reply = await self._attempt(key, subject, body, dict(headers), deadline - monotonic())
            if reply is not None:
                return reply
            # "No responders" may be temporary, so retry briefly. After a server restart, the
            # handler's process may reconnect later than ours. In a cluster, it may be moving from a
            # server that died.
            retry_from = self._reconnected_at
            if self._transport.clustered:
                retry_from = max(retry_from, began)
            if monotonic() + 0.1 > min(deadline, retry_from + RECONNECT_WAIT):
                return None
            await asyncio.sleep(0.05)

    async def _attempt(
        self, key: str, subject: str, body: bytes, headers: dict[str, str], timeout: float
    ) -> bytes | None:
        if timeout <= 0:
            raise TimeoutError
        if timeout < math.inf:
            headers[TIMEOUT_HEADER] = str(math.ceil(timeout * 1000))
        # NATS counts headers towards max_payload, and disconnects a client that exceeds it.
        size = len(body) + 12 + sum(len(f"{k}: {v}\r\n".encode()) for k, v in headers.items())
        if size > self.max_payload:
            what = f"The {subject} request, with its headers,"
            raise codec.too_large("payload_too_large", what, size, self.max_payload)
        # The reply subject is random, so it cannot be guessed. It ends in the request's subject, so
        # that server permissions can limit who answers which requests.
        inbox = f"{self._inbox}.{secrets.token_hex(8)}.{subject}"
        target = f"{self._prefix}.rpc.{key}.{subject}"
        reply: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._pending[inbox] = target, reply
        self._outbox.send(Envelope(target, body, inbox, headers or None))
        try:
            async with asyncio.timeout(timeout if timeout < math.inf else None):
                return await reply
        except (TimeoutError, asyncio.CancelledError):
            self._outbox.send(Envelope(f"{self._prefix}.cancel.{key}.{subject}", inbox.encode()))
            raise
        finally:
            del self._pending[inbox]

    def _split(self, subject: str) -> tuple[str, str]:
        """Split an envelope's subject into its kind (`evt`, `rpc`, ...) and the bus's subject."""
        kind, _key, name = subject[len(self._prefix) + 1 :].split(".", 2)
        return kind, name

    def _on_reply(self, message: Envelope) -> None:
        self._resolve(message.subject, message.data)

    def _resolve(self, inbox: str, reply: bytes | None) -> None:
        if (pending := self._pending.get(inbox)) and not pending[1].done():
            pending[1].set_result(reply)

    def _on_gap_notice(self, message: Envelope) -> None:
        self._on_gap("publisher", message.subject.rpartition(".")[2])

    def _fail(self, inbox: str, code: ErrorCode, why: str) -> None:
        if (pending := self._pending.get(inbox)) and not pending[1].done():
            pending[1].set_exception(BusError(code, f"{self._split(pending[0])[1]} {why}"))

    def _announce_gap(self, subject: str) -> None:
        self._outbox.announce(f"{self._prefix}.gap.{subject.partition('.')[0]}")

    def reconnected(self) -> None:
        self._reconnected_at, self._inbox_refused = monotonic(), False
        # The last messages written to the old connection may never have arrived.
        for subject in self._published:
            self._announce_gap(subject)
        self._on_gap("reconnect", None)

    def disconnected(self) -> None:
        why = f"was sent, but the connection to {self._transport.name} ended."
        for inbox in self._pending:
            self._fail(inbox, "connection_lost", f"{why} Its handler may have acted.")

    def dropped(self, subject: str, reply: str) -> None:
        if subject.startswith(f"{self._prefix}.evt."):
            self._announce_gap(self._split(subject)[1])
        self._fail(reply, "disconnected", f"was not sent: {self._transport.name} is down or slow.")

    def unserved(self, reply: str) -> None:
        self._resolve(reply, None)

    def forbidden(self, subject: str) -> None:
        subject = subject.lower()  # nats-py reports it in lower case.
        self._inbox_refused |= subject == f"{self._inbox}.>".lower()
        for inbox, (target, _) in self._pending.items():
            if target.lower() == subject:
                self._fail(inbox, "forbidden", f"was refused: this user may not publish {target}.")


class _Responder:
    """Answers the requests to one key and subject. Once stopped and idle, it calls `on_end`."""

    def __init__(
        self,
        outbox: Outbox,
        handlers: Tasks,
        answer: Answer,
        cancel_subject: str,
        on_end: Callable[[], object],
    ) -> None:
        self._outbox, self._handlers, self._answer = outbox, handlers, answer
        self._running: dict[str, asyncio.Task[bytes]] = {}
        self._stop_requests: Stop | None = None
        self._cleanup = ExitStack()
        self._cleanup.callback(outbox.subscribe(cancel_subject, self._cancel))
        self._cleanup.callback(on_end)

    def start(self, subject: str) -> None:
        self._stop_requests = self._outbox.subscribe(subject, self._accept, shared=True)

    def stop(self) -> None:
        if self._stop_requests is not None:
            self._stop_requests()
            self._stop_requests = None
        if not self._running:
            self._cleanup.close()

    def _accept(self, message: Envelope) -> None:
        inbox = message.reply
        # Reply only to inboxes. Otherwise a caller could make this process publish to any subject,
        # with this process's permissions.
        if not (inbox.startswith(INBOX) and _is_literal(inbox)) or inbox in self._running:
            logger(subject=message.subject, reply=inbox[:100]).warning(
                f"Ignored a request: its reply subject must be unique and start with {INBOX}"
            )
        elif len(self._running) >= MAX_SERVING:
            self._refuse(inbox, "busy", f"The handler already has {MAX_SERVING:,} requests.")
        else:
            task = self._handlers.spawn(self._run(message), Context())
            task.add_done_callback(partial(self._reply, inbox))
            self._running[inbox] = task

    def _cancel(self, message: Envelope) -> None:
        if task := self._running.get(message.data.decode(errors="replace")):
            task.cancel()

    async def _run(self, message: Envelope) -> bytes:
        headers = message.headers or {}
        millis = headers.get(TIMEOUT_HEADER, "")
        timeout = float(millis) / 1000 if millis.isdecimal() else None
        try:
            async with asyncio.timeout(timeout):
                return await self._answer(message.data, headers)
        except BusError as error:
            return codec.pack_error(error)
        except TimeoutError:
            return codec.pack_error(BusError("timeout", f"No answer within {timeout:g} s."))

    def _reply(self, inbox: str, task: asyncio.Task[bytes]) -> None:
        del self._running[inbox]
        if task.cancelled():
            self._refuse(inbox, "connection_lost", "The handler was stopped. It may have acted.")
        elif fault := task.exception():
            self._refuse(inbox, "handler_error", f"The handler raised {type(fault).__name__}.")
        else:
            self._outbox.send(Envelope(inbox, task.result()))
        if self._stop_requests is None:
            self.stop()

    def _refuse(self, inbox: str, code: ErrorCode, message: str) -> None:
        self._outbox.send(Envelope(inbox, codec.pack_error(BusError(code, message))))


def _is_literal(subject: str) -> bool:
    plain = subject.isascii() and subject.isprintable() and len(subject) <= _MAX_REPLY_SUBJECT
    return plain and {"", "*", ">"}.isdisjoint(subject.split("."))
