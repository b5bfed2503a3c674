"""The seam between a bus and the other processes."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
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
    # Private to NATS: where replies arrive, and whether subscriptions spread between servers.
    _inbox_prefix = INBOX
    _clustered = False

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


Stop = Callable[[], None]
# Takes the reason, and the namespace that it concerns or None for all.
OnGap = Callable[[str, str | None], None]
# Takes a request's body and headers, and returns the reply's body or raises BusError.
Answer = Callable[[bytes, Mapping[str, str]], Awaitable[bytes]]


class Link(Protocol):
    """Events and requests between buses. `RemoteLink` makes one from a `Transport`.

    Programs pass their own to `Bus`, so this interface must not change.
    """

    @property
    def max_payload(self) -> int:
        """The most bytes in one message."""

    @property
    def connected(self) -> bool:
        """Whether other processes can be reached now."""

    @property
    def behind(self) -> bool:
        """Whether a flush is due: there are new subscriptions, or much is waiting to go out."""

    async def open(self, on_gap: OnGap) -> None:
        """Connect, or raise BusError."""

    async def close(self, grace: float) -> None:
        """Stop serving, give running handlers `grace` seconds, send what is left, disconnect."""

    async def flush(self) -> None:
        """Wait until everything so far has taken effect, or raise BusError."""

    def publish(self, key: str, subject: str, body: bytes, urgent: bool) -> None:
        """Send an event, without raising. One that is not urgent may wait for company."""

    def listen(self, key: str | None, pattern: str, receive: Callable[[str, bytes], None]) -> Stop:
        """Call `receive` with the subject and body of the events at one key, or at any."""

    async def request(
        self, key: str, subject: str, body: bytes, headers: Mapping[str, str], timeout: float
    ) -> bytes | None:
        """The reply's body, or None if nobody serves the key. Cancelling cancels the handler."""

    def serve(self, key: str, subject: str, answer: Answer) -> Stop:
        """Take a share of the requests at one key."""
