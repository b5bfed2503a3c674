"""Getting one whole response out of a connector: admission, timeouts, retries and fallbacks."""

import asyncio
import errno
import random
from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import count
from time import monotonic

from msgspec.structs import replace

from makaio_adapters.bus.tracing import Tracer
from makaio_adapters.log import logger
from makaio_contracts import ModelInfo

from ..config import Config
from ..errors import ProviderError, safe_text
from ..history import Response
from ..waiting import Deadline
from .base import Connector, ModelRequest
from .draft import Draft, Listener
from .limiter import RateLimiter

MAX_BACKOFF = 30
MAX_RETRY_AFTER = 300
LIST_TIMEOUT = 30
_WORTH_A_FALLBACK = ("model_unavailable", "quota_exceeded")

# Told the attempt that follows, what failed, the delay, and the model that is asked next.
OnRetry = Callable[[int, ProviderError, float, str], None]


class ModelClient:
    """An adapter's way to its provider."""

    def __init__(self, connector: Connector, config: Config, tracer: Tracer) -> None:
        self.connector = connector
        self._config = config
        self._tracer = tracer
        self._limiter = RateLimiter(config.max_concurrency, config.requests_per_minute)
        self._windows: dict[str, int | None] = {}
        self._listing: asyncio.Task[None] | None = None

    async def respond(
        self,
        request: ModelRequest,
        listener: Listener | None = None,
        on_retry: OnRetry | None = None,
        deadline: Deadline | None = None,
    ) -> Response:
        """A whole response, or the last `ProviderError`."""
        config = self._config
        fallbacks = [name for name in config.fallback_models if name != request.model]
        retries = 0
        for attempt in count(1):
            # Time in the queue counts toward no timeout.
            with deadline.paused() if deadline and deadline.scope.when() else nullcontext():
                await self._limiter.enter(request.model)
            try:
                return await self._attempt(request, Draft(listener))
            except ProviderError as error:
                if asked := error.retry_after:
                    self._limiter.hold(request.model, min(asked, MAX_RETRY_AFTER))
                if error.retry and retries < config.max_retries and (asked or 0) <= MAX_RETRY_AFTER:
                    backoff = min(config.retry_delay * 2**retries, MAX_BACKOFF)
                    pause = backoff * random.uniform(0.75, 1) if asked is None else 0
                    retries += 1
                elif fallbacks and (error.retry or error.category in _WORTH_A_FALLBACK):
                    request, retries = replace(request, model=fallbacks.pop(0)), 0
                    pause = asked = 0
                else:
                    raise
                if on_retry:
                    on_retry(attempt, error, asked or pause, request.model)
            finally:
                self._limiter.leave()
            await asyncio.sleep(pause)
        raise AssertionError

    async def _attempt(self, request: ModelRequest, draft: Draft) -> Response:
        with self._tracer.span(request) as note:
            watchdog = _Watchdog(draft, self._config)
            try:
                async with watchdog.scope:
                    await self.connector.stream(request, draft)
                response = draft.close(self.connector.origin, request.model, request.answer_tool)
            except Exception as error:
                failure = watchdog.error or self._explain(error)
                failure.began = bool(draft.steps)
                raise failure from None
            finally:
                watchdog.timer.cancel()
            note(response)
            return response

    def _explain(self, error: Exception) -> ProviderError:
        if _out_of_files(error):
            return ProviderError(
                "limit",
                "This process has run out of file descriptors, and each stream needs one. "
                "Raise `ulimit -n`, or lower the adapter's max_concurrency.",
            )
        known = error if isinstance(error, ProviderError) else self.connector.classify(error)
        message = str(known) if known else f"The connector failed: {error!r}"
        for secret in self.connector.secrets:
            # A placeholder such as "x" is no secret, and blanking it would garble the message.
            if len(secret) >= 6:
                message = message.replace(secret, "[redacted]")
        if known is None:
            logger().error("The connector raised what it cannot classify", error=message)
            return ProviderError("internal", safe_text(message))
        return ProviderError(
            known.category, safe_text(message), retry=known.retry, retry_after=known.retry_after
        )

    async def listed(self) -> list[ModelInfo]:
        """The endpoint's models, whose window sizes are remembered."""
        try:
            async with asyncio.timeout(LIST_TIMEOUT) as scope:
                models = await self.connector.list_models()
        except Exception as error:
            late = ProviderError("timeout", f"No list of models came within {LIST_TIMEOUT} s.")
            raise late if scope.expired() else self._explain(error) from None
        self._windows = {model.name: model.context_window_size for model in models}
        return models

    def learn_windows(self) -> None:
        """List the models once, in the background: a turn never waits for it."""

        async def learn() -> None:
            with suppress(ProviderError):
                await self.listed()

        if not (self._listing or self._windows or self._config.context_window):
            self._listing = asyncio.create_task(learn())

    def window(self, model: str) -> int | None:
        """A model's context size, if it is known."""
        return self._config.context_window or self._windows.get(model)

    async def close(self) -> None:
        """Stop listing."""
        if self._listing:
            self._listing.cancel()
            await asyncio.wait([self._listing])


class _Watchdog:
    """Cancels a silent stream. Its one timer looks now and then, so a read never moves it."""

    def __init__(self, draft: Draft, config: Config) -> None:
        self._draft = draft
        self._config = config
        self._began = monotonic()
        self.scope = asyncio.timeout(None)
        self.error: ProviderError | None = None
        self._sleep(config.first_byte_timeout)

    def _sleep(self, seconds: float) -> None:
        seconds = min(seconds, self._config.stall_timeout)
        self.timer = asyncio.get_running_loop().call_later(seconds, self._look)

    def _look(self) -> None:
        heard_at = self._draft.heard_at
        option = "first_byte_timeout" if heard_at is None else "stall_timeout"
        allowed = getattr(self._config, option)
        if (left := (heard_at or self._began) + allowed - monotonic()) > 0:
            return self._sleep(left)
        what = "sent nothing" if heard_at is None else "stalled"
        message = f"The provider {what} for {allowed:g} s. If it is just slow, raise {option}."
        self.error = ProviderError("timeout", message)
        self.scope.reschedule(0)


def _out_of_files(error: BaseException | None) -> bool:
    for _ in range(10):
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return True
        error = error and (error.__cause__ or error.__context__)
    return False
