"""How a turn fails."""

from makaio_adapters.bus import BusError

_TRANSIENT = frozenset({"rate_limit", "timeout", "network", "provider"})


class TurnError(Exception):
    """Ends the turn. `message` names the cause and what to do about it."""

    def __init__(self, category: str, message: str) -> None:
        super().__init__(message)
        self.category = category


class ProviderError(TurnError):
    """A failed model request.

    `rate_limit`, `timeout`, `network` and `provider` are retried unless `retry` says otherwise.
    """

    def __init__(
        self,
        category: str,
        message: str,
        *,
        retry: bool | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(category, message)
        self.retry = category in _TRANSIENT if retry is None else retry
        self.retry_after = retry_after
        # Set by the core: whether any of the response had come.
        self.began = False


class StorageError(BusError):
    """A journal could not be written or read."""

    def __init__(self, message: str) -> None:
        super().__init__("storage", message)


class OwnershipLost(Exception):
    """This copy of a session is no longer the live one, and may write nothing more."""


def safe_text(text: object, most: int = 2000) -> str:
    """Foreign text, such as an exception's, made short and encodable."""
    return str(text)[:most].encode(errors="replace").decode()
