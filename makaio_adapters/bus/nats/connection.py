"""Connections to NATS for the bus and the JetStream store, with nats-py's traps closed."""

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

INBOX = "_INBOX"

Receive = Callable[[Msg], None]

# A silent server is given up after 15 s, instead of six minutes.
_DEFAULTS = {"connect_timeout": 2, "ping_interval": 5, "max_outstanding_pings": 2}
# nats-py's own reconnection ends for good on any protocol error, and replays stale requests.
_FIXED = {
    "allow_reconnect": False,
    "max_reconnect_attempts": 1,
    "reconnect_time_wait": 0,
    "no_echo": True,
}
# A password may hold a comma, so one parts servers only before a scheme or after the last login.
_BETWEEN_SERVERS = re.compile(r",(?=\s*\w+://|[^@]*$)")


class _Inline:
    """Stands in for a subscription's future, which nats-py sets as it parses each message.

    Its callbacks have a task and a lossy queue each, so that subscriptions overtake one another
    and replies overtake events. This way all arrive in the server's order, and none is dropped.
    """

    def __init__(self, receive: Receive) -> None:
        self.set_result = receive

    def cancelled(self) -> bool:
        return False


class Connection(Client):
    """Connects once. `lost` is set when that ends."""

    def __init__(self) -> None:
        super().__init__()
        self.lost = asyncio.Event()

    @property
    def clustered(self) -> bool:
        return "cluster" in self._server_info

    async def listen(self, subject: str, queue: str, receive: Receive) -> Subscription:
        return await self.subscribe(subject, queue, future=cast(Any, _Inline(receive)))

    async def flush(self, timeout: int = 10) -> None:
        # The first PING overtakes the commands that are still queued.
        await super().flush(timeout)
        await super().flush(timeout)

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # nats-py would first write what is left, which fails on a broken socket and never ends
        # on a silent one. Whoever wants it sent has flushed.
        self._pending_data_size = 0
        with suppress(AttributeError):  # Not connected yet, or a websocket.
            cast(Any, self._transport)._io_writer.transport.abort()
        self.lost.set()
        await super()._close(status, do_cbs)
        await asyncio.sleep(0)  # It cancels its subscriptions' tasks, and does not wait for them.

    async def _process_msg(self, sid: int, subject: bytes, *message: Any, **named: Any) -> None:
        # Bytes that are not UTF-8 in a subject or a header would end the read loop silently.
        try:
            await super()._process_msg(sid, subject, *message, **named)
        except Exception:
            logger(subject=subject).exception("Ignored a NATS message that could not be read")


class Servers:
    """Where to connect, and as whom. `names` holds no credentials, so it can be shown."""

    def __init__(self, url: str | Sequence[str], options: Mapping[str, Any]) -> None:
        urls = _BETWEEN_SERVERS.split(url) if isinstance(url, str) else url
        servers = [_take_login(each.strip()) for each in urls if each.strip()]
        if not servers:
            raise ValueError("The NATS URL is empty. Give one such as nats://127.0.0.1:4222.")
        self.names = ", ".join(address for address, _ in servers)
        self.inbox_prefix = _inbox_prefix({**servers[0][1], **options})
        self._options = {**options, **_FIXED, "inbox_prefix": self.inbox_prefix}
        self._servers = deque(random.sample(servers, len(servers)))

    def __len__(self) -> int:
        return len(self._servers)

    async def connect(self, on_error: Callable[[Exception], None]) -> Connection:
        """Try each server once, or raise ConnectionError. The one that was just lost comes last."""
        cause: Exception | None = None

        async def note(error: Exception) -> None:
            nonlocal cause
            cause = error
            on_error(error)

        for _ in range(len(self._servers)):
            self._servers.rotate()
            (address, login), connection, cause = self._servers[0], Connection(), None
            settings: dict[str, Any] = {**_DEFAULTS, **login, **self._options, "error_cb": note}
            try:
                await connection.connect(address, **settings)
                return connection
            except (OSError, NatsError) as error:
                cause = cause or error  # After a failed dial it raises only "no servers".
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


def _take_login(url: str) -> tuple[str, dict[str, str]]:
    """A URL without its credentials, and those as options. nats-py would not unquote them."""
    scheme = found[0] if (found := re.match(r"\w+://", url)) else ""
    login, _, host = url.removeprefix(scheme).rpartition("@")
    name, colon, password = login.partition(":")
    if colon:
        return scheme + host, {"user": unquote(name), "password": unquote(password)}
    return scheme + host, {"token": unquote(name)} if name else {}


def _inbox_prefix(options: Mapping[str, Any]) -> str:
    """`_INBOX.<user>`, so that a server can keep each role's replies from the others."""
    user = options.get("user") or ""
    if (prefix := options.get("inbox_prefix")) is None:
        return f"{INBOX}.{user}" if key_of(user) else INBOX
    if not (isinstance(prefix, str) and prefix.startswith(INBOX) and is_subject(prefix)):
        raise ValueError(f"inbox_prefix must be a subject that starts with {INBOX}.")
    return prefix
