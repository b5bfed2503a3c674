"""Chooses which model is asked next, and what to say when none has answered.

A fallback may be at another provider, which has another window, takes other attachments and knows
none of the first one's signatures. So no request is handed from one model to the next. The caller
gives a function that builds and sends its request for a route, and that is called for each model.

The next model is asked when one is unavailable or cannot take the history. If the chosen model
refuses a request, that is final, but a fallback's refusal only passes the request on. A model that
has failed in this turn is asked last. So is one that has failed in the last few turns on this key,
or that has failed and said to wait.
"""

from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from ..connector.keys import NoKey
from ..connector.table import ModelTable, Route
from ..errors import ProviderError, TurnError, safe_text
from .access import ModelAccess, NoPrice
from .fit import Unfit

T = TypeVar("T")

# Called with the model that failed, its error, and the model that is asked next.
OnFallback = Callable[[Route, TurnError, Route], None]

_MAX_ERROR_CHARS = 1800


def is_unavailable(error: TurnError) -> bool:
    """Whether another model might answer the very same request."""
    if not isinstance(error, ProviderError):
        return False
    named = error.category in ("model_unavailable", "quota_exceeded")
    return named or error.retry or isinstance(error, Unfit)


class _Errors:
    """How each model has failed at one request, in the order in which they were asked."""

    def __init__(self, chosen: Route) -> None:
        self._chosen = chosen
        self.by_route: dict[Route, TurnError] = {}

    def allow(self, route: Route) -> bool:
        """Whether this model may still be asked."""
        return route == self._chosen or self.final() is None

    def final(self) -> TurnError | None:
        """The error after which no fallback is asked, if there is one."""
        own = self.by_route.get(self._chosen)
        if own and not is_unavailable(own):
            return own
        return next((e for route, e in self.by_route.items() if _ends_fallbacks(route, e)), None)

    def combined(self) -> TurnError:
        """One error that lists them all."""
        if len(self.by_route) == 1:
            return self.by_route[self._chosen]
        # The chosen model's category comes first. If the turn had that of a fallback's refusal,
        # a good message would be taken out of the history.
        own = self.by_route[self._chosen]
        asked = (e for e in (own, *self.by_route.values()) if not isinstance(e, Unfit))
        cause = self.final() or next(asked, own)
        share = _MAX_ERROR_CHARS // len(self.by_route)
        lines = [
            safe_text(f"{route.id} ({route.connector.provider}, {error.category}): {error}", share)
            for route, error in self.by_route.items()
        ]
        retry_after = cause.retry_after if isinstance(cause, ProviderError) else None
        message = "\n".join(["No model answered.", *lines])
        return ProviderError(cause.category, message, retry_after=retry_after)


class Fallback:
    """The order of the models in one turn, one `agent.compact` or one `adapter.infer`."""

    __slots__ = ("_failed", "_models", "access")

    def __init__(self, models: ModelTable, access: ModelAccess) -> None:
        self._models = models
        self.access = access
        self._failed: tuple[str, ...] = ()

    async def first_answer(
        self,
        model: str,
        ask: Callable[[Route], Awaitable[T]],
        on_fallback: OnFallback | None = None,
        last_resort: Callable[[], Awaitable[T | None]] | None = None,
    ) -> T:
        """What `ask` returns for this model or a fallback.

        `last_resort` tries the chosen model once more, if it was unavailable and no other answered.
        """
        routes = self._models.with_fallbacks(model)
        chosen, errors = routes[0], _Errors(routes[0])
        self.access.chosen = model
        async with aclosing(self._in_order(routes, errors)) as order:
            async for route, key_id in order:
                if errors.by_route and on_fallback:
                    on_fallback(*next(reversed(errors.by_route.items())), route)
                try:
                    answer = await ask(route)
                except (ProviderError, NoKey, NoPrice) as error:
                    errors.by_route[route] = error
                    if len(routes) > 1:
                        self._note_failure(route, error)
                else:
                    if key_id is not None:
                        self._models.outages.answered(route.id, key_id)
                    return answer
        if last_resort and errors.final() is None:
            try:
                if (late := await last_resort()) is not None:
                    return late
            except ProviderError as error:
                errors.by_route[chosen] = error
        raise errors.combined()

    async def _in_order(
        self, routes: list[Route], errors: _Errors
    ) -> AsyncGenerator[tuple[Route, str | None], None]:
        """Each model to ask. One that has failed lately comes with the id of its next key."""
        outages = self._models.outages
        waiting = deque(sorted(routes, key=lambda each: each.id in self._failed))
        put_last: set[Route] = set()
        while waiting:
            route = waiting.popleft()
            if not errors.allow(route):
                continue
            if len(routes) == 1 or not outages.has_failed(route.id):
                yield route, None
                continue
            try:
                key_id = await self.access.next_key_id(route)
            except NoKey as error:
                errors.by_route[route] = error
                continue
            is_down = outages.is_down(route.id, key_id) or route.client.is_held(route.name, key_id)
            if is_down and route not in put_last:
                put_last.add(route)
                waiting.append(route)
            else:
                yield route, key_id

    def _note_failure(self, route: Route, error: TurnError) -> None:
        if route.id in self._failed or not is_unavailable(error):
            return
        assert isinstance(error, ProviderError)
        # An error about this session's history says nothing of other requests.
        if not (error.suspect or isinstance(error, Unfit)):
            self._failed += (route.id,)
            self._models.outages.failed(route.id, error.key_id)


def _ends_fallbacks(route: Route, error: TurnError) -> bool:
    """No other provider is tried to get around a filter, and no other key for a tenant's own."""
    own_key = route.connector.key_function is not None
    return error.category == "content_filter" or (error.category == "auth" and own_key)
