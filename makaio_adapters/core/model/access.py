"""The one way to a model.

A turn's step is not the only request that an owner pays for. So are a resend, a summary and
`adapter.infer`, and a budget or a redaction that held for only some of them would hold for none.
So `ModelAccess.ask` is the only caller of `ModelClient.respond`. It runs the `before_model` hooks,
checks the limits on cost and tokens before each attempt, and has every attempt's usage reported.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from makaio_adapters.log import logger
from makaio_contracts import TokenUsage

from ..connector.base import ModelRequest
from ..connector.client import OnRetry
from ..connector.draft import Listener
from ..connector.keys import KeyContext
from ..connector.secrets import id_of
from ..connector.table import Route
from ..errors import OwnershipLost, ProviderError, StorageError, TurnError
from ..history import Response
from ..session.caller_hooks import before_model_of_callers
from ..session.hook_runner import HookRunner
from ..session.journal import Journal
from ..session.runtime import Runtime
from ..state import records as r
from ..state.chain import Chain
from ..state.turn import Turn
from ..waiting import Deadline
from .fit import check_attachments, check_messages, fitted
from .settings import refused_settings, without_settings
from .timing import RequestTimes


class NoPrice(TurnError):
    """The model was not asked, since its cost could not be counted toward `maxCost`."""


class TurnStep(NamedTuple):
    """Marks a request as a step of a turn, and says who is told of its deltas and retries."""

    listener: Listener
    on_retry: OnRetry


class ModelAccess:
    """The requests of one turn or, without a turn, of one `agent.compact` or `adapter.infer`."""

    __slots__ = (
        "_deadline",
        "_journal",
        "_next_key",
        "_refused",
        "_runtime",
        "_turn",
        "chain",
        "chosen",
    )

    def __init__(
        self, runtime: Runtime, journal: Journal, turn: Turn | None, deadline: Deadline | None
    ) -> None:
        self._runtime = runtime
        self._journal = journal
        self._turn = turn
        self._deadline = deadline
        # A model's id, and the key that was fetched for its next request.
        self._next_key: tuple[str, str | None] | None = None
        # The settings that each fallback has refused, by its id.
        self._refused: dict[str, frozenset[str]] = {}
        # The id of the model that the caller wants. Any other that is asked is its fallback.
        self.chosen = journal.state.model
        # What counts toward the limits.
        self.chain = turn.chain if turn else Chain()

    async def ask(
        self,
        request: ModelRequest,
        step: TurnStep | None = None,
        rewrite: Callable[[ModelRequest], ModelRequest] | None = None,
    ) -> Response:
        """The response of the one model whose id is `request.model`.

        `rewrite` changes the request after the hooks have passed it.
        """
        runtime, journal, turn = self._runtime, self._journal, self._turn
        route, fetched, self._next_key = runtime.models.route(request.model), self._next_key, None
        request = await HookRunner(runtime, journal, turn).before_model(request)
        request = await before_model_of_callers(runtime, journal, turn, request)
        request = self._for_route(rewrite(request) if rewrite else request, route)
        times = RequestTimes(journal, route, step.on_retry) if step else None

        def send(request: ModelRequest) -> Awaitable[Response]:
            return route.client.respond(
                request,
                partial(self._count, route),
                step.listener if step else None,
                times.retrying if times else None,
                self._deadline,
                check=partial(self._check_limits, route),
                after_failure=self._store_usage,
                owner=self._owner,
                key=fetched[1] if fetched and fetched[0] == route.id else None,
            )

        try:
            if route.id == self.chosen:
                response = await send(request)
            else:
                response = await self._send_to_fallback(route, request, send)
        except BaseException as error:
            if times:
                times.failed(error)
            raise
        asked = None if route.id == response.model else route.id
        response = replace(response, provider=request.provider, asked=asked)
        # A step's usage is journalled with its response, unless the session was lost meanwhile.
        if times and not journal.closed_by:
            return times.answered(response)
        if response.usage:
            self._count(route, response.model, response.usage)
        return response

    async def next_key_id(self, route: Route) -> str:
        """The identity of the key that the next request has, if that goes to this model."""
        key = await route.client.key_for(self._owner)
        self._next_key = route.id, key
        return id_of(key)

    def report(self, used: r.Used) -> None:
        """Journal a request's usage, which is announced once it is stored."""
        self._journal.write(used)

    async def _send_to_fallback(
        self,
        route: Route,
        request: ModelRequest,
        send: Callable[[ModelRequest], Awaitable[Response]],
    ) -> Response:
        """A fallback's response, to the request without each setting that it refuses."""
        while True:
            refused = self._refused.get(route.id, frozenset())
            request = without_settings(request, refused)
            try:
                return await send(request)
            except ProviderError as error:
                if not (named := refused_settings(request, error)):
                    raise
                logger(model=route.id).warning("Omitted rejected settings", what=sorted(named))
                self._refused[route.id] = refused | named

    def _for_route(self, request: ModelRequest, route: Route) -> ModelRequest:
        """The request as this model's connector is given it. Raises `Unfit`."""
        models, connector = self._runtime.models, route.connector
        if models.declared:
            # A message is accepted if any model takes it, so this one may be unable to.
            check_messages(request, models.capabilities - connector.capabilities)
            chosen, *fallbacks = (each.connector for each in models.with_fallbacks(self.chosen))
            offered = chosen.capabilities.union(*(each.capabilities for each in fallbacks))
            request = fitted(request, offered - connector.capabilities)
            if chosen is not connector:
                check_attachments(request, connector, chosen)
        return replace(request, model=route.name, provider=connector.provider)

    def _count(self, route: Route, model: str, usage: TokenUsage) -> None:
        if self._turn is None:  # In a turn, writing the record adds to the chain.
            self.chain.usage = usage + self.chain.usage
            self.chain.unpriced = self.chain.unpriced or usage.cost is None
        asked = None if route.id == model else route.id
        self.report(r.Used(model, usage, self._turn is None, route.connector.provider, asked))

    async def _store_usage(self) -> None:
        """Retries can take minutes, and a kill meanwhile must not lose what was paid for."""
        with suppress(OwnershipLost, StorageError):  # The turn's next write meets these too.
            await self._journal.sync()

    def _owner(self) -> KeyContext:
        options = self._journal.state.options
        return KeyContext(deepcopy(options.principal), options.tenant)

    def _check_limits(self, route: Route, model: str) -> None:
        limits = self._turn.limits if self._turn else self._journal.state.session_limits
        what = "turn" if self._turn else "request"
        if limits.max_cost is not None:
            if not route.client.has_price(model):
                why = f"maxCost is set, and the model {route.id!r} has no price."
                raise NoPrice("limit", f"{why} Give it one in the adapter's `prices`.")
            if self.chain.unpriced:
                why = f"maxCost is set, and the {what}'s cost so far is unknown"
                raise TurnError("limit", f"{why}: a response, a tool or a sub-agent had no cost.")
        if limit := self.chain.spent(limits):
            raise TurnError("limit", f"The {what} reached {limit}. Raise it in `limits`.")
