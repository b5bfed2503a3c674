"""From the arguments of `Bus` to its link with other processes."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ..entry_points import load_scheme, scheme_of
from .remote import RemoteLink
from .transport import Transport

PREFIX = "makaio"
GROUP = "makaio.transports"
_NATS = dict.fromkeys(["nats", "tls", "ws", "wss"], f"{__package__}.nats.transport:NatsTransport")


def is_nats(url: str) -> bool:
    """Whether a URL names NATS, as a bare `host:port` does."""
    return (scheme_of(url) or "nats") in _NATS


def make_link(
    given: str | Sequence[str] | Transport | None, prefix: str, options: Mapping[str, Any]
) -> RemoteLink | None:
    """The link for a URL or a transport. A bus within one process has none."""
    if isinstance(given, str | Sequence):
        given = _make_transport(given, options)
    elif options:
        raise TypeError(f"Bus() takes {', '.join(options)} only with a URL.")
    if given is None:
        return None
    if not isinstance(given, Transport):
        raise TypeError(f"Bus() takes a URL or a Transport, and not {type(given).__name__}.")
    return RemoteLink(given, prefix)


def _make_transport(url: str | Sequence[str], options: Mapping[str, Any]) -> Transport:
    if isinstance(url, str):
        scheme = scheme_of(url) or "nats"
    elif all(map(is_nats, url)):
        scheme = "nats"
    else:
        raise ValueError("Only NATS takes a list of URLs. Give another transport one URL.")
    factory = load_scheme(GROUP, scheme, _NATS)
    try:
        inspect.signature(factory).bind(url, **options)
    except TypeError as error:
        raise TypeError(f"The {scheme} transport cannot take these options: {error}.") from None
    transport: Transport = factory(url, **options)
    return transport
