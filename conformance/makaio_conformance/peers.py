"""What a transport's cases run in: connected transports, and a record of what each was given."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from secrets import token_hex
from typing import TypeVar

from makaio_adapters.bus import Bus, Envelope, Transport
from makaio_adapters.bus.tasks import Tasks

from .checks import Broken, check

T = TypeVar("T")


class Network:
    """Makes one case's transports and buses. A wait fails after `patience` seconds."""

    def __init__(
        self, new_transport: Callable[[], Transport], patience: float, stack: AsyncExitStack
    ) -> None:
        # Starts every subject, so that cases on one broker stay apart.
        self.prefix = f"suite-{token_hex(6)}"
        self.changed = asyncio.Event()
        self._new_transport, self._patience, self._stack = new_transport, patience, stack
        self._peers: list[Peer] = []

    async def peer(self) -> "Peer":
        """A connected transport."""
        peer = Peer(self, self._new_transport())
        self._peers.append(peer)
        self._stack.push_async_callback(peer.close)
        await peer.connect()
        return peer

    async def bus(self) -> Bus:
        """A bus on a transport of its own."""
        bus = Bus(self._new_transport(), prefix=self.prefix)
        entering = self._stack.enter_async_context(bus)
        return await self.within(entering, "`connect`, `subscribe` and `flush` must return.")

    async def within(self, work: Awaitable[T], fix: str) -> T:
        """The result of `work`. If it takes too long, fail with the advice in `fix`."""
        limit = asyncio.timeout(self._patience)
        try:
            async with limit:
                return await work
        except TimeoutError:
            if not limit.expired():
                raise
        endings = [peer.ending for peer in self._peers if peer.ending]
        raise Broken(" ".join([f"Waited {self._patience:g} s.", *endings, fix]))

    async def until(self, condition: Callable[[], object], fix: str) -> None:
        """Wait until the peers have been given what makes `condition` true."""

        async def wait() -> None:
            while not condition():
                self.changed.clear()
                await self.changed.wait()

        await self.within(wait(), fix)


class Peer:
    """A transport, called as the bus calls it. Subjects are relative to the network's prefix."""

    def __init__(self, network: Network, transport: Transport) -> None:
        check(isinstance(transport, Transport), "`new_transport` must make a Transport.")
        self.transport = transport
        self._inbox = f"{transport.inbox_prefix}.{token_hex(8)}"
        self.unserved_replies: list[str] = []
        # What all of its subscriptions were given.
        self.order: list[Envelope] = []
        # How `run` ended, if it has.
        self.ending = ""
        self._network = network
        # The subject on which other peers `reach` this one, and what has arrived there.
        self.marker_subject = f"marker.{token_hex(4)}"
        self._markers: list[Envelope] = []
        self._reader = Tasks()
        self._open = False

    def unserved(self, reply: str) -> None:
        self.unserved_replies.append(reply)
        self._network.changed.set()

    def forbidden(self, subject: str) -> None:
        self.ending = f"The broker refused {subject}: give the suite a user who may do anything."

    async def connect(self) -> None:
        self._open, self.ending = True, ""
        await self._call("connect", self.transport.connect(self))
        self._reader.spawn(self._run())
        await self._subscribe(f"{self._inbox}.>", shared=False)
        self._markers = await self.subscribe(self.marker_subject)

    async def close(self) -> None:
        if self._open:
            self._open = False
            await self._reader.close()
            await self._call("close", self.transport.close())

    async def subscribe(self, pattern: str, shared: bool = False) -> list[Envelope]:
        """Subscribe and flush. The list fills with what arrives."""
        return await self._subscribe(self.subject(pattern), shared)

    async def unsubscribe(self, pattern: str) -> None:
        await self._call("unsubscribe", self.transport.unsubscribe(self.subject(pattern)))
        await self.flush()

    async def send(self, *envelopes: Envelope) -> None:
        await self._call("send", self.transport.send(envelopes))

    async def flush(self) -> None:
        await self._call("flush", self.transport.flush())

    async def reach(self, *others: "Peer") -> None:
        """Return once the others have had all that this peer sent, given that order holds."""
        for other in others:
            await self.send(marker := self.event(other.marker_subject, token_hex(8).encode()))
            await self._network.until(
                partial(other.has_marker, marker.data),
                "An envelope did not arrive. `run` must call `receive` until the connection is "
                "lost, and a subscription must be in force once `flush` has returned.",
            )

    def has_marker(self, marker: bytes) -> bool:
        return any(each.data == marker for each in self._markers)

    async def ask_until_unserved(self, name: str) -> None:
        """Repeat a request, since a broker may learn late that a subscriber has gone."""
        replies: set[str] = set()
        while replies.isdisjoint(self.unserved_replies):
            await self.send(request := self.request(name))
            replies.add(request.reply)
            await asyncio.sleep(0.01)

    def subject(self, name: str) -> str:
        return f"{self._network.prefix}.{name}"

    def event(self, name: str, data: bytes = b"") -> Envelope:
        return Envelope(self.subject(name), data)

    def request(self, name: str, data: bytes = b"") -> Envelope:
        return Envelope(self.subject(name), data, f"{self._inbox}.{token_hex(8)}")

    async def _subscribe(self, pattern: str, shared: bool) -> list[Envelope]:
        arrived: list[Envelope] = []

        def receive(got: Envelope) -> None:
            arrived.append(Envelope(got.subject, got.data, got.reply, got.headers or None))
            self.order.append(arrived[-1])
            self._network.changed.set()

        await self._call("subscribe", self.transport.subscribe(pattern, receive, shared))
        await self.flush()
        return arrived

    async def _call(self, name: str, call: Awaitable[None]) -> None:
        await self._network.within(call, f"`{name}` did not return.")

    async def _run(self) -> None:
        try:
            await self.transport.run()
            self.ending = "`run` has returned."
        except Exception as error:
            self.ending = f"`run` has raised {error!r}."
        self._network.changed.set()
