"""Why a request or an event did not go through."""

from makaio_contracts.errors import ErrorCode


class BusError(Exception):
    """A refusal or a failure. A handler raises it to refuse a request with a `code`."""

    # Set once it has left `request`: its code then speaks of that request and no other.
    raised_by_request = False

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class NoHandlerError(BusError):
    """Nobody took the request, so nothing was done (`no_handler`)."""


class RequestTimeoutError(BusError, TimeoutError):
    """No answer came in time (`timeout`). The handler may have acted."""


class InvalidPayloadError(BusError, ValueError):
    """A message, a reply or a subject is not what its contract says (`invalid_payload`)."""


_CLASSES = {
    "no_handler": NoHandlerError,
    "timeout": RequestTimeoutError,
    "invalid_payload": InvalidPayloadError,
}


def error_for(code: ErrorCode, message: str) -> BusError:
    """The error that a caller sees for a code, whichever process it came from."""
    return _CLASSES.get(code, BusError)(code, message)
