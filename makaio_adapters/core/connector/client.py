"""Sends a model request through a connector, with rate limits, timeouts, retries and prices.

A connector makes one attempt and names what went wrong. What follows is decided here, in the same
way for every provider. After a rate limit, say, the request is tried again up to `max_retries`
times, after the server's Retry-After or else a backoff.

Each attempt starts with an empty draft. The usage of one that fails or is cancelled is still
reported, as an estimate if need be, and the connector's secrets are removed from its error.
If the connector has a function for its key, that is asked before each attempt.
"""

import asyncio
import errno
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import count
from time import monotonic

import anyio
from msgspec.structs import replace

from makaio_adapters.backoff import backoff
from makaio_adapters.bus.tracing import Tracer
from makaio_adapters.log import logger
from makaio_contracts import ModelInfo, TokenUsage

from ..config import Config
from ..errors import ProviderError, causes, safe_text
from ..history import Response
from ..monitor import CANCELLED, Attempt, Recorder
from ..waiting import Deadline
from .base import Connector, ModelRequest
from .draft import Draft, Listener
from .estimate import usage_of
from .keys import KEY_TIMEOUT, KeyContext, KeySource, NoKey
from .limiter import RateLimiter
from .prices import Prices
from .secrets import id_of, redacted, sent_with

MAX_BACKOFF = 30
MAX_RETRY_AFTER = 300
LIST_TIMEOUT = 30
_NO_FILES = (errno.EMFILE, errno.ENFILE)

# Called with the failed attempt's number, its error, the delay, and the model to ask next.
OnRetry = Callable[[int, ProviderError, float, str], None]
# Called with the model and the usage of an attempt that failed or was cancelled.
OnUnused = Callable[[str, TokenUsage], None]
# Called with the model before each attempt. What it raises ends the request.
BeforeAttempt = Callable[[str], None]
# Awaited after each attempt that failed, before any wait for the next.
AfterFailure = Callable[[], Awaitable[None]]
# Says whose request it is. It is called only if a function gives the key.
Owner = Callable[[], KeyContext]


class ModelClient:
    """Sends the requests for one endpoint."""

    def __init__(
        self,
        connector: Connector,
        config: Config,
        tracer: Tracer,
        recorder: Recorder,
        prices: Prices | None,
    ) -> None:
        self._prices = prices
        self._connector = connector
        self.provider = connector.provider
        self._config = config
        self._tracer = tracer
        self._recorder = recorder
        self._limiter = RateLimiter(config.max_concurrency, config.requests_per_minute)
        function, seconds = connector.key_function, min(KEY_TIMEOUT, config.first_byte_timeout)
        self._keys = None if function is None else KeySource(function, seconds)
        self._windows: dict[str, int | None] = {}
        self._windows_wanted = asyncio.Event()
        # Why the connector could not be opened, for an agent that started without a model.
        self.why_closed: str | None = None

    def check_open(self) -> None:
        """Refuse to use a connector that could not be opened."""
        if self.why_closed:
            raise ProviderError("auth", self.why_closed)

    async def key_for(self, owner: Owner) -> str | None:
        """The key for the owner's next request, or `None` if the key is fixed. Raises `NoKey`.

        `id_of(key)` identifies it. Pass the key to `respond`, so that it is not asked for twice.
        """
        self.check_open()
        return await self._keys.key_for(owner()) if self._keys else None

    def is_held(self, model: str, key_id: str) -> bool:
        """Whether a request would first have to wait for a Retry-After to pass."""
        return self._limiter.is_held(model, key_id)

    async def respond(
        self,
        request: ModelRequest,
        on_unused: OnUnused,
        listener: Listener | None = None,
        on_retry: OnRetry | None = None,
        deadline: Deadline | None = None,
        *,
        check: BeforeAttempt,
        after_failure: AfterFailure,
        owner: Owner,
        key: str | None = None,
    ) -> Response:
        """A complete response. If every attempt fails, the last `ProviderError` is raised.

        `key` is for the first attempt, if the caller already has it from `key_for`.
        """
        config = self._config
        retries, delays = 0, self._delays()
        for attempt in count(1):
            check(request.model)
            key = key or await self.key_for(owner)
            key_id = id_of(key)
            # Time in the queue counts toward no timeout.
            with _paused(deadline):
                await self._limiter.enter(request.model, key_id)
            try:
                return await self._attempt(request, key, Draft(listener), on_unused)
            except ProviderError as error:
                error.key_id = key_id
                if retry_after := error.retry_after:
                    self._limiter.hold(request.model, key_id, min(retry_after, MAX_RETRY_AFTER))
                await after_failure()
                if (
                    error.retry
                    and retries < config.max_retries
                    and (retry_after or 0) <= MAX_RETRY_AFTER
                ):
                    retries, delay = retries + 1, next(delays)
                    # A fixed key waits in the limiter. A function's next key may be another one.
                    pause = delay if retry_after is None else retry_after if key else 0
                else:
                    raise
                if on_retry:
                    on_retry(attempt, error, retry_after or pause, request.model)
            finally:
                self._limiter.leave()
            key = None
            # Like the queue, a Retry-After counts toward no timeout.
            with _paused(deadline if retry_after else None):
                await asyncio.sleep(pause)
        raise AssertionError

    def _delays(self) -> Iterator[float]:
        return backoff(self._config.retry_delay, MAX_BACKOFF, jitter=0.25)

    async def _attempt(
        self, request: ModelRequest, key: str | None, draft: Draft, on_unused: OnUnused
    ) -> Response:
        if key and draft.raw:
            draft.raw = _without_key(draft.raw, key)
        began_at = monotonic()

        def record(usage: TokenUsage | None, error: str | None = None) -> None:
            first = draft.began_at and draft.began_at - began_at
            seconds = monotonic() - began_at
            self._recorder.request(
                Attempt(self.provider, request.model, draft.model, seconds, first, usage, error)
            )

        with self._tracer.span(request) as note:
            watchdog = _Watchdog(draft, self._config)
            try:
                with watchdog.scope:
                    await self._connector.stream(
                        replace(request, api_key=key) if key else request, draft
                    )
                if watchdog.error and watchdog.scope.cancelled_caught:
                    raise watchdog.error
                response = draft.close(self._connector.origin, request.model, request.answer_tool)
            except Exception as error:
                failure = watchdog.error or self._classify(error, key)
                failure.began = bool(draft.steps)
                began = failure.began or draft.usage is not None
                broke = failure.category == "network" and (began or draft.heard_at is not None)
                usage = None
                # Otherwise it was refused or never arrived, which costs nothing.
                if (cut := broke or watchdog.error is not None) or began:
                    usage = self._usage(request, draft, cut=cut)
                record(usage, failure.category)
                if usage:
                    on_unused(draft.model or request.model, usage)
                raise failure from None
            except asyncio.CancelledError:
                record(usage := self._usage(request, draft, cut=True), CANCELLED)
                on_unused(draft.model or request.model, usage)
                raise
            finally:
                watchdog.stop()
            response = replace(response, usage=self._usage(request, draft))
            record(response.usage)
            note(response)
            return response

    def _usage(self, request: ModelRequest, draft: Draft, *, cut: bool = False) -> TokenUsage:
        usage = usage_of(request, draft, cut=cut)
        return self._prices.priced(usage, draft.model, request.model) if self._prices else usage

    def has_price(self, model: str) -> bool:
        """Whether a request to this model can be priced."""
        return self._prices is not None and self._prices.knows(model)

    def _classify(self, error: Exception, key: str | None) -> ProviderError:
        if any(isinstance(each, OSError) and each.errno in _NO_FILES for each in causes(error)):
            return ProviderError(
                "limit",
                "This process has run out of file descriptors, and each stream needs one. "
                "Raise `ulimit -n`, or lower the adapter's max_concurrency.",
            )
        known = error if isinstance(error, ProviderError) else self._connector.classify(error)
        message = str(known) if known else f"The connector failed: {error!r}"
        # OpenAI's error has no credentials in its request, but the error that led to it has.
        sent = [secret for each in causes(error) for secret in sent_with(each)]
        message = redacted(message, [key or "", *self._connector.secrets, *sent])
        if known is None:
            logger().error("The connector raised an error that it cannot classify", error=message)
            return ProviderError("internal", safe_text(message))
        return ProviderError(
            known.category,
            safe_text(message),
            retry=known.retry,
            retry_after=known.retry_after,
            suspect=known.suspect,
        )

    async def listed(self) -> list[ModelInfo]:
        """The endpoint's models. Their context sizes are remembered."""
        connector, key = self._connector, await self.key_for(KeyContext)
        try:
            async with asyncio.timeout(LIST_TIMEOUT) as scope:
                models = await (connector.list_models_with(key) if key else connector.list_models())
        except Exception as error:
            late = ProviderError("timeout", f"No list of models came within {LIST_TIMEOUT} s.")
            raise late if scope.expired() else self._classify(error, key) from None
        self._windows = {model.name: model.context_window_size for model in models}
        return models

    async def learn_windows(self) -> None:
        """A background job, so that no turn waits for it: list the models once, when asked to."""
        await self._windows_wanted.wait()
        if not (self._windows or self._config.context_window):
            with suppress(ProviderError, NoKey):
                await self.listed()

    def want_windows(self) -> None:
        """Start `learn_windows`."""
        self._windows_wanted.set()

    def window(self, model: str) -> int | None:
        """A model's context size, if it is known."""
        return self._config.context_window or self._windows.get(model)


def _paused(deadline: Deadline | None) -> AbstractContextManager[None]:
    return deadline.paused() if deadline and deadline.left is not None else nullcontext()


def _without_key(tap: Callable[[bytes], None], key: str) -> Callable[[bytes], None]:
    """A tap for raw events, among which an error may echo the key."""
    return lambda event: tap(redacted(event.decode("latin-1"), [key]).encode("latin-1"))


class _Watchdog:
    """Cancels a silent stream. It checks periodically, so that a read need not reset a timer."""

    def __init__(self, draft: Draft, config: Config) -> None:
        self._draft = draft
        self._config = config
        self._began = monotonic()
        self.scope = anyio.CancelScope()
        self.error: ProviderError | None = None
        self._check_in(config.first_byte_timeout)

    def stop(self) -> None:
        self._timer.cancel()

    def _check_in(self, seconds: float) -> None:
        seconds = min(seconds, self._config.stall_timeout)
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def _check(self) -> None:
        heard_at = self._draft.heard_at
        option = "first_byte_timeout" if heard_at is None else "stall_timeout"
        allowed = getattr(self._config, option)
        if (left := (heard_at or self._began) + allowed - monotonic()) > 0:
            return self._check_in(left)
        what = "sent nothing" if heard_at is None else "stalled"
        message = f"The provider {what} for {allowed:g} s. If it is just slow, raise {option}."
        self.error = ProviderError("timeout", message)
        self.scope.cancel()
