"""NATS connections for the bus and the JetStream store, with workarounds for nats-py."""

import asyncio
import random
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast
from urllib.parse import unquote

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from makaio_adapters.log import logger

from ..subjects import is_subject, key_of
from ..transport import INBOX

Receive = Callable[[Msg], None]

# Give up on an unresponsive server after 15 s, instead of nats-py's six minutes.
_DEFAULTS = {"connect_timeout": 2, "ping_interval": 5, "max_outstanding_pings": 2}
# Turn off nats-py's reconnection: it stops for good on any protocol error, and it resends stale
# requests.
_FIXED = {
    "allow_reconnect": False,
    "max_reconnect_attempts": 1,
    "reconnect_time_wait": 0,
    "no_echo": True,
}
# A password may contain a comma, so split only before a scheme or after the last `@`.
_BETWEEN_SERVERS = re.compile(r",(?=\s*\w+://|[^@]*$)")


class _InlineDelivery:
    """A fake subscription future, which nats-py sets as soon as it parses each message.

    Ordinary nats-py callbacks each have their own task and a queue that can drop messages, so
    subscriptions overtake one another and replies overtake events. With this class, all messages
    arrive in the server's order and none is dropped.
    """

    def __init__(self, receive: Receive) -> None:
        self.set_result = receive

    def cancelled(self) -> bool:
        return False


class Connection(Client):
    """A client that never reconnects. `lost` is set when its connection ends."""

    def __init__(self) -> None:
        super().__init__()
        self.lost = asyncio.Event()

    @property
    def clustered(self) -> bool:
        return "cluster" in self._server_info

    async def listen(self, subject: str, queue: str, receive: Receive) -> Subscription:
        return await self.subscribe(subject, queue, future=cast(Any, _InlineDelivery(receive)))

    async def flush(self, timeout: int = 10) -> None:
        # Flush twice, because the first PING overtakes the commands that are still queued.
        await super().flush(timeout)
        await super().flush(timeout)

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # Discard unsent data. nats-py would write it first, which fails on a broken socket and
        # hangs on an unresponsive one. Callers that need it sent have already flushed.
        self._pending_data_size = 0
        with suppress(AttributeError):  # Not connected yet, or a websocket.
            cast(Any, self._transport)._io_writer.transport.abort()  # noqa: SLF001
        self.lost.set()
        await super()._close(status, do_cbs)
        await asyncio.sleep(0)  # nats-py cancels its subscription tasks but does not await them.

    async def _process_msg(self, sid: int, subject: bytes, *message: Any, **named: Any) -> None:
        # Bytes that are not UTF-8 in a subject or a header would end the read loop silently.
        try:
            await super()._process_msg(sid, subject, *message, **named)
        except Exception:
            logger(subject=subject).exception("Ignored a NATS message that could not be read")


class Servers:
    """The servers' addresses and logins. `names` has no credentials, so it is safe to show."""

    def __init__(self, url: str | Sequence[str], options: Mapping[str, Any]) -> None:
        urls = _BETWEEN_SERVERS.split(url) if isinstance(url, str) else url
        servers = [_split_login(each.strip()) for each in urls if each.strip()]
        if not servers:
            raise ValueError("The NATS URL is empty. Give one such as nats://127.0.0.1:4222.")
        self.names = ", ".join(address for address, _ in servers)
        self.inbox_prefix = _inbox_prefix({**servers[0][1], **options})
        self._options = {**options, **_FIXED, "inbox_prefix": self.inbox_prefix}
        self._servers = deque(random.sample(servers, len(servers)))

    def __len__(self) -> int:
        return len(self._servers)

    async def connect(self, on_error: Callable[[Exception], None]) -> Connection:
        """Try each server once, the last one used last. Raise ConnectionError if all fail."""
        cause: Exception | None = None

        async def record(error: Exception) -> None:
            nonlocal cause
            cause = error
            on_error(error)

        for _ in range(len(self._servers)):
            self._servers.rotate()
            (address, login), connection, cause = self._servers[0], Connection(), None
            settings: dict[str, Any] = {**_DEFAULTS, **login, **self._options, "error_cb": record}
            try:
                await connection.connect(address, **settings)
                return connection
            except (OSError, NatsError) as error:
                cause = cause or error  # nats-py's own error says only "no servers".
            except ModuleNotFoundError as error:
                message = f"This NATS login or URL needs a package: pip install {error.name}"
                raise ImportError(message) from None
            finally:
                if not connection.is_connected:
                    await connection.close()
        raise ConnectionError(
            f"Cannot connect to NATS at {self.names}: {str(cause) or 'it did not answer'}. "
            "Check that the server is running, and the URL and credentials."
        )


def _split_login(url: str) -> tuple[str, dict[str, str]]:
    """Split a URL into its address and login options. nats-py would not unquote the login."""
    scheme = found[0] if (found := re.match(r"\w+://", url)) else ""
    login, _, host = url.removeprefix(scheme).rpartition("@")
    name, colon, password = login.partition(":")
    if colon:
        return scheme + host, {"user": unquote(name), "password": unquote(password)}
    return scheme + host, {"token": unquote(name)} if name else {}


def _inbox_prefix(options: Mapping[str, Any]) -> str:
    """Default to `_INBOX.<user>`, so that a server can hide one user's replies from the others."""
    user = options.get("user") or ""
    if (prefix := options.get("inbox_prefix")) is None:
        return f"{INBOX}.{user}" if key_of(user) else INBOX
    if not (isinstance(prefix, str) and prefix.startswith(INBOX) and is_subject(prefix)):
        raise ValueError(f"inbox_prefix must be a subject that starts with {INBOX}.")
    return prefix
