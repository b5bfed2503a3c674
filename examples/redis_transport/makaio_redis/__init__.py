"""The bus on the publish and subscribe commands of one Redis server, version 7 or later.

With the RESP3 protocol one connection can both publish and subscribe, which keeps everything in
order. It is a bare redis-py connection, because redis-py's clients reconnect by themselves.
"""

import asyncio
import logging
import random
import re
from collections import deque
from collections.abc import Callable, Sequence
from secrets import token_hex
from typing import Any, NamedTuple

import msgspec
from redis.asyncio import ConnectionPool

from makaio_adapters.bus import Envelope, Transport, TransportListener

__all__ = ["RedisTransport"]

# After this long without a message the server is pinged, and after as long again it is given up.
QUIET_SECONDS = 5

# Redis has no queue groups. Each subscriber to requests has a channel, "<id> <subject>", and this
# script publishes to one of them. If there is none, it answers with the request's reply subject.
_SEND_REQUEST = """
local pattern, own, choice, message, reply = unpack(ARGV)
local others = {}
for _, channel in ipairs(redis.call('PUBSUB', 'CHANNELS', pattern)) do
    if channel ~= own then table.insert(others, channel) end
end
if #others == 0 then return reply end
return redis.call('PUBLISH', others[choice % #others + 1], message)
"""
_DECODER = msgspec.msgpack.Decoder(tuple[str, Envelope])


class _Subscription(NamedTuple):
    subjects: re.Pattern[str]
    receive: Callable[[Envelope], None]


class RedisTransport(Transport):
    """The URL is redis-py's: `redis://user:password@host:6379`, or `rediss://` for TLS."""

    def __init__(self, url: str, *, max_payload: int = 8 * 1024 * 1024) -> None:
        self._pool = ConnectionPool.from_url(url, protocol=3, socket_timeout=2 * QUIET_SECONDS)
        self._id = token_hex(8)
        self.max_payload = max_payload
        where = self._pool.connection_kwargs
        self.name = f"Redis at {where.get('host', 'localhost')}:{where.get('port', 6379)}"
        self._connection = self._pool.make_connection()

    async def connect(self, listener: TransportListener) -> None:
        self._listener = listener
        self._subscriptions: dict[str, _Subscription] = {}
        self._pongs: deque[asyncio.Event] = deque()
        await self._connection.connect()

    async def run(self) -> None:
        pinged = False
        while True:
            answer = await self._connection.read_response(timeout=QUIET_SECONDS, push_request=True)
            if answer is not None:
                self._handle(answer)
            elif pinged:
                raise ConnectionError(f"{self.name} does not answer pings.")
            else:
                await self._ping()
            pinged = answer is None

    async def subscribe(
        self, pattern: str, receive: Callable[[Envelope], None], shared: bool
    ) -> None:
        name = self._channel(pattern) if shared else _glob(pattern)
        regex = re.escape(pattern).replace(r"\*", "[^.]+").replace(">", ".+")
        self._subscriptions[name] = _Subscription(re.compile(regex), receive)
        await self._write(("SUBSCRIBE" if shared else "PSUBSCRIBE", name))

    async def unsubscribe(self, pattern: str) -> None:
        if (channel := self._channel(pattern)) in self._subscriptions:
            await self._write(("UNSUBSCRIBE", channel))
            await self.flush()  # Requests may be on their way here.
            del self._subscriptions[channel]
        else:
            del self._subscriptions[_glob(pattern)]
            await self._write(("PUNSUBSCRIBE", _glob(pattern)))

    async def send(self, envelopes: Sequence[Envelope]) -> None:
        await self._write(*map(self._command, envelopes))

    async def flush(self) -> None:
        await (await self._ping()).wait()

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    def _channel(self, subject: str) -> str:
        return f"{self._id} {subject}"

    def _command(self, envelope: Envelope) -> tuple[Any, ...]:
        message = msgspec.msgpack.encode((self._id, envelope))
        if not envelope.reply:
            return "PUBLISH", envelope.subject, message
        channels = f"* {envelope.subject}", self._channel(envelope.subject)
        return "EVAL", _SEND_REQUEST, 0, *channels, random.getrandbits(30), message, envelope.reply

    async def _write(self, *commands: tuple[Any, ...]) -> None:
        if not self._connection.is_connected:  # redis-py would connect again, unsubscribed.
            raise ConnectionError(f"The connection to {self.name} has ended.")
        await self._connection.send_packed_command(self._connection.pack_commands(commands))

    async def _ping(self) -> asyncio.Event:
        self._pongs.append(pong := asyncio.Event())
        await self._write(("PING",))
        return pong

    def _handle(self, answer: object) -> None:
        match answer:
            case [b"message", bytes(name), bytes(data)] | [
                b"pmessage",
                bytes(name),
                _,
                bytes(data),
            ]:
                self._deliver(name.decode(), data)
            case b"PONG":
                self._pongs.popleft().set()
            case bytes(reply):
                self._listener.unserved(reply.decode())

    def _deliver(self, name: str, data: bytes) -> None:
        try:
            sender, envelope = _DECODER.decode(data)
        except (msgspec.DecodeError, UnicodeError):
            logging.getLogger(__name__).warning("Ignored a message on %r: it is no envelope", name)
            return
        found = self._subscriptions.get(name)
        # Redis echoes, and the `*` of its patterns also matches dots.
        if found and sender != self._id and found.subjects.fullmatch(envelope.subject):
            found.receive(envelope)


def _glob(pattern: str) -> str:
    # Not `*` for `>`, or two patterns would share one subscription.
    return pattern.replace(">", "?*")
