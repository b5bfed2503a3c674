"""The bus on NATS: subjects, headers, inboxes, deadlines and cancellation."""

import asyncio
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from time import monotonic
from typing import Any

from nats.aio.msg import Msg

from makaio_adapters.log import logger

from .. import codec
from ..errors import BusError
from ..subjects import is_subject
from ..tasks import Tasks
from ..transport import Answer, OnGap, Stop
from .connection import INBOX, Servers
from .outbox import PATIENCE, Link

QUEUE = "makaio"
TIMEOUT_HEADER = "Makaio-Timeout-Ms"
MAX_SERVING = 10_000
# A longer reply subject could overflow the protocol's line, which ends the connection.
_MAX_REPLY_SUBJECT = 512


class NatsTransport:
    def __init__(self, url: str | Sequence[str], prefix: str, options: Mapping[str, Any]) -> None:
        servers = Servers(url, options)
        if not is_subject(prefix):
            raise ValueError(f"The prefix {prefix!r} must be of A-Z a-z 0-9 _ - and dots.")
        self._prefix = prefix
        self._link = Link(servers, self)
        self._inbox = f"{servers.inbox_prefix}.{secrets.token_hex(8)}"
        self._on_gap: OnGap = lambda reason, namespace: None
        self._published: set[str] = set()
        self._reconnected_at = -math.inf
        self._inbox_refused = False
        # By reply subject: where each request went, and its answer.
        self._asked: dict[str, tuple[str, asyncio.Future[bytes | None]]] = {}
        self._services: set[_Service] = set()
        self._handlers = Tasks()

    @property
    def max_payload(self) -> int:
        return self._link.max_payload

    @property
    def connected(self) -> bool:
        return self._link.connected

    @property
    def behind(self) -> bool:
        return self._link.behind

    async def open(self, on_gap: OnGap) -> None:
        await self._link.open()
        self._on_gap = on_gap
        self._link.subscribe(f"{self._inbox}.>", self._take_reply)
        self._link.subscribe(f"{self._prefix}.gap.*", self._take_gap)
        try:
            await self._link.flush()
        except BaseException:
            await self._link.close()
            raise

    async def close(self, grace: float) -> None:
        try:
            for service in list(self._services):
                service.stop()
            await self._settle(grace)
            await self._handlers.close(grace)
            await self._settle(grace)
        finally:
            await self._link.close()
            await self._handlers.close()

    async def _settle(self, patience: float) -> None:
        if self._link.connected:
            with suppress(BusError, TimeoutError):
                async with asyncio.timeout(patience):
                    await self._link.flush()

    async def flush(self) -> None:
        await self._link.flush()

    def publish(self, key: str, subject: str, body: bytes, urgent: bool) -> None:
        self._published.add(subject)
        self._link.send((f"{self._prefix}.evt.{key}.{subject}", body, "", None), urgent)

    def listen(self, key: str | None, pattern: str, receive: Callable[[str, bytes], None]) -> Stop:
        subject = f"{self._prefix}.evt.{key or '*'}.{pattern.replace('*', '>')}"
        return self._link.subscribe(subject, lambda m: receive(self._split(m.subject)[1], m.data))

    def serve(self, key: str, subject: str, answer: Answer) -> Stop:
        return _Service(self, f"{key}.{subject}", answer).stop

    async def request(
        self, key: str, subject: str, body: bytes, headers: Mapping[str, str], timeout: float
    ) -> bytes | None:
        if self._inbox_refused:
            why = f"this user may not subscribe to {self._inbox}.>. Permit it, or set inbox_prefix."
            raise BusError("forbidden", f"{subject} was not sent: {why}")
        began = monotonic()
        deadline = began + timeout
        while True:
            if not self._link.connected:
                await self._link.ready(deadline - monotonic())
            reply = await self._ask(key, subject, body, dict(headers), deadline - monotonic())
            if reply is not None:
                return reply
            # "No responders" may be premature: after a restart the handler's process can be slower
            # to return than ours, and in a cluster it can be moving from a server that died.
            doubted_from = self._reconnected_at
            if self._link.clustered:
                doubted_from = max(doubted_from, began)
            if monotonic() + 0.1 > min(deadline, doubted_from + PATIENCE):
                return None
            await asyncio.sleep(0.05)

    async def _ask(
        self, key: str, subject: str, body: bytes, headers: dict[str, str], timeout: float
    ) -> bytes | None:
        if timeout <= 0:
            raise TimeoutError
        if timeout < math.inf:
            headers[TIMEOUT_HEADER] = str(math.ceil(timeout * 1000))
        # The server counts the headers, and hangs up on a client that does not.
        size = len(body) + 12 + sum(len(f"{k}: {v}\r\n".encode()) for k, v in headers.items())
        if size > self.max_payload:
            what = f"The {subject} request, with its headers,"
            raise codec.too_large("payload_too_large", what, size, self.max_payload)
        # Unguessable, and ending in the subject so that a server can limit who answers what.
        inbox = f"{self._inbox}.{secrets.token_hex(8)}.{subject}"
        target = f"{self._prefix}.rpc.{key}.{subject}"
        reply: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._asked[inbox] = target, reply
        self._link.send((target, body, inbox, headers or None))
        try:
            async with asyncio.timeout(timeout if timeout < math.inf else None):
                return await reply
        except (TimeoutError, asyncio.CancelledError):
            self._link.send((f"{self._prefix}.cancel.{key}.{subject}", inbox.encode(), "", None))
            raise
        finally:
            del self._asked[inbox]

    def _split(self, subject: str) -> tuple[str, str]:
        """A NATS subject's kind (`evt`, `rpc`, ...) and the bus's subject."""
        kind, _key, name = subject[len(self._prefix) + 1 :].split(".", 2)
        return kind, name

    def _take_reply(self, message: Msg) -> None:
        if (asked := self._asked.get(message.subject)) and not asked[1].done():
            nobody = message.headers and message.headers.get("Status") == "503"
            asked[1].set_result(None if nobody else message.data)

    def _take_gap(self, message: Msg) -> None:
        self._on_gap("publisher", message.subject.rpartition(".")[2])

    def _fail(self, inbox: str, code: str, why: str) -> None:
        if (asked := self._asked.get(inbox)) and not asked[1].done():
            asked[1].set_exception(BusError(code, f"{self._split(asked[0])[1]} {why}"))

    def _announce_gap(self, subject: str) -> None:
        self._link.announce(f"{self._prefix}.gap.{subject.partition('.')[0]}")

    def reconnected(self) -> None:
        self._reconnected_at, self._inbox_refused = monotonic(), False
        # What was written to the old connection in its last moments may never have arrived.
        for subject in self._published:
            self._announce_gap(subject)
        self._on_gap("reconnect", None)

    def disconnected(self) -> None:
        why = "was sent, but the connection to NATS ended. Its handler may have acted."
        for inbox in self._asked:
            self._fail(inbox, "connection_lost", why)

    def dropped(self, subject: str, reply: str) -> None:
        if subject.startswith(f"{self._prefix}.evt."):
            self._announce_gap(self._split(subject)[1])
        self._fail(reply, "disconnected", "was not sent: the connection to NATS is down or full.")

    def forbidden(self, subject: str) -> None:
        self._inbox_refused |= subject == f"{self._inbox}.>".lower()
        for inbox, (target, _) in self._asked.items():
            if target.lower() == subject:
                self._fail(inbox, "forbidden", f"was refused: this user may not publish {target}.")


class _Service:
    """This process's share of the requests at one key and subject."""

    def __init__(self, transport: NatsTransport, place: str, answer: Answer) -> None:
        self._transport, self._link, self._answer = transport, transport._link, answer
        self._running: dict[str, asyncio.Task[bytes]] = {}
        prefix = transport._prefix
        self._stop_requests = self._link.subscribe(f"{prefix}.rpc.{place}", self._take, QUEUE)
        self._stop_cancels = self._link.subscribe(f"{prefix}.cancel.{place}", self._cancel)
        transport._services.add(self)

    def stop(self) -> None:
        self._transport._services.discard(self)
        self._stop_requests()
        if not self._running:
            self._stop_cancels()

    def _take(self, message: Msg) -> None:
        inbox = message.reply
        # Or a caller could have this process publish, with its permissions, to any subject.
        if not (inbox.startswith(INBOX) and _is_literal(inbox)) or inbox in self._running:
            logger(subject=message.subject, reply=inbox[:100]).warning(
                f"Ignored a request without a reply subject of its own that starts with {INBOX}"
            )
        elif len(self._running) >= MAX_SERVING:
            self._refuse(inbox, "busy", f"The handler already has {MAX_SERVING:,} requests.")
        else:
            task = self._transport._handlers.spawn(self._run(message), Context())
            task.add_done_callback(partial(self._reply, inbox))
            self._running[inbox] = task

    def _cancel(self, message: Msg) -> None:
        if task := self._running.get(message.data.decode(errors="replace")):
            task.cancel()

    async def _run(self, message: Msg) -> bytes:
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
            logger().error("Could not serve a request", exc_info=fault)
            self._refuse(inbox, "handler_error", f"Serving it raised {type(fault).__name__}.")
        else:
            self._link.send((inbox, task.result(), "", None))
        if self not in self._transport._services:
            self.stop()

    def _refuse(self, inbox: str, code: str, message: str) -> None:
        self._link.send((inbox, codec.pack_error(BusError(code, message)), "", None))


def _is_literal(subject: str) -> bool:
    plain = subject.isascii() and subject.isprintable() and len(subject) <= _MAX_REPLY_SUBJECT
    return plain and {"", "*", ">"}.isdisjoint(subject.split("."))
