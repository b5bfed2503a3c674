"""The interface that a transport implements, to carry a bus's messages between processes."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

INBOX = "_INBOX"


class Envelope(Struct, gc=False):
    """One message between processes. A request has a `reply` subject, and may have `headers`."""

    subject: str
    data: bytes
    reply: str = ""
    headers: dict[str, str] | None = None


class TransportListener(Protocol):
    """How a transport tells its bus of a message that went nowhere."""

    def unserved(self, reply: str) -> None:
        """No other process subscribes to the request that has this reply subject."""

    def forbidden(self, subject: str) -> None:
        """The server's permissions refused to publish or subscribe to this subject."""


class Transport:
    """A connection that carries envelopes between processes, in order and never to their sender.

    Subclass it. The bus does the rest: queues, reconnection, replies, timeouts and errors. If a
    method raises, the bus logs the error, calls `close`, and connects again.
    """

    # For errors and logs, so it must hold no password.
    name = "the bus's server"
    # The most bytes of data and headers in one envelope. It is read after each `connect`.
    max_payload = 1024 * 1024
    # Only NATS changes these two: how reply subjects start, and whether a subscription may take a
    # moment to reach the other servers.
    inbox_prefix = INBOX
    clustered = False

    async def connect(self, listener: TransportListener) -> None:
        """Connect, with no subscriptions, or raise. Try only once."""
        raise NotImplementedError(f"{type(self).__name__} must define connect.")

    async def run(self) -> None:
        """Deliver what arrives. Return or raise when the connection is lost, and only then."""
        raise NotImplementedError(f"{type(self).__name__} must define run.")

    async def subscribe(
        self, pattern: str, receive: Callable[[Envelope], None], shared: bool
    ) -> None:
        """Call `receive` with each envelope whose subject matches.

        In a pattern, `*` is one word and a final `>` is one or more. A `shared` pattern has
        neither, and each request to it goes to just one of the processes that subscribe.
        """
        raise NotImplementedError(f"{type(self).__name__} must define subscribe.")

    async def unsubscribe(self, pattern: str) -> None:
        """End a subscription. Requests that are already on their way must still be delivered."""
        raise NotImplementedError(f"{type(self).__name__} must define unsubscribe.")

    async def send(self, envelopes: Sequence[Envelope]) -> None:
        """Send each envelope at most once. Report requests that nobody takes as `unserved`."""
        raise NotImplementedError(f"{type(self).__name__} must define send.")

    async def flush(self) -> None:
        """Wait until the earlier calls have taken effect, if they return before they have."""

    async def close(self) -> None:
        """Drop the connection at once. It follows every `connect`, even one that failed."""
        raise NotImplementedError(f"{type(self).__name__} must define close.")
