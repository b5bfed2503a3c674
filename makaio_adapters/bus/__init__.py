"""The typed bus: events and requests, in one process or between several."""

from .bus import Bus, Scope
from .errors import BusError, InvalidPayloadError, NoHandlerError, RequestTimeoutError
from .subscription import Gap, Subscription
from .transport import Envelope, Transport, TransportListener

__all__ = [
    "Bus",
    "BusError",
    "Envelope",
    "Gap",
    "InvalidPayloadError",
    "NoHandlerError",
    "RequestTimeoutError",
    "Scope",
    "Subscription",
    "Transport",
    "TransportListener",
]
