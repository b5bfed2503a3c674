"""Notes when each model request began and ended, for `session.timeline`."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from makaio_adapters.ids import now

from ..connector.client import OnRetry
from ..errors import ProviderError
from ..history import Response
from ..state import records as r
from .journal import Journal


async def timed(
    journal: Journal, model: str, on_retry: OnRetry, ask: Callable[[OnRetry], Awaitable[Response]]
) -> Response:
    """`ask`'s response, with its times. The requests that fail are noted too."""
    started_at = now()

    def retrying(attempt: int, error: ProviderError, delay: float, next_model: str) -> None:
        nonlocal model, started_at
        at, delay_ms = now(), int(delay * 1000)
        failed = r.FailedRequest(model, started_at, at, error.category, next_model, delay_ms)
        journal.failed_requests.append(failed)
        model, started_at = next_model, at + delay_ms
        on_retry(attempt, error, delay, next_model)

    try:
        response = await ask(retrying)
    except BaseException as error:
        # If it is cancelled during a retry's delay, no request is under way.
        if started_at <= now():
            category = error.category if isinstance(error, ProviderError) else "cancelled"
            journal.failed_requests.append(r.FailedRequest(model, started_at, now(), category))
        raise
    ended_at = now()
    return replace(response, started_at=min(started_at, ended_at), ended_at=ended_at)
