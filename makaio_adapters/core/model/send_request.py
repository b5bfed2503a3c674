"""Sends a turn's next request, with less of the history if the whole is refused.

The connector's client retries a request that may succeed unchanged, as after a rate limit. This
module handles the failures that would come again. If the history overflows the window, it is
summarised where the limits allow that. Otherwise the smaller requests from `refusals.py` are tried
in order. All of that is done for one model at a time, and `fallback.py` says which.
"""

from msgspec.structs import replace

from makaio_contracts import ContextWindowUpdated, Retry

from ..attachments import decode_ahead
from ..connector.base import ModelRequest
from ..connector.estimate import tokens
from ..connector.table import Route
from ..errors import ProviderError, TurnError
from ..events.publisher import ReasoningOnly
from ..history import Response
from ..session.answer import withholds_text
from ..session.running_turn import RunningTurn
from ..waiting import Deadline
from .access import ModelAccess, TurnStep
from .build_request import build_request, conversation_id, room_for_history, size_of
from .compaction import Compactor
from .counts import as_estimated, with_count
from .fallback import Fallback, is_unavailable
from .frames import not_yet_sent
from .refusals import MAY_BE_AN_OUTAGE, Attempt, larger, smaller
from .timing import note_fallback
from .view import view_of

MAX_RESENDS = 24


class RequestSender:
    """Sends one turn's requests."""

    __slots__ = (
        "_attempts",
        "_compactor",
        "_earlier_attempts",
        "_events",
        "_fallback",
        "_half_shown",
        "_journal",
        "_running",
        "_runtime",
        "_turn",
        "_unavailable",
    )

    def __init__(self, running: RunningTurn, deadline: Deadline, compactor: Compactor) -> None:
        self._runtime, self._journal, self._events, self._turn = self._running = running
        access = ModelAccess(self._runtime, self._journal, self._turn, deadline)
        self._fallback = Fallback(self._runtime.models, access)
        # `None` once it has failed, so that the turn does not pay for that at every step.
        self._compactor: Compactor | None = compactor
        # This step's failed attempts: all of them, and those at the models before this one.
        self._attempts = self._earlier_attempts = 0
        # Whether clients have the start of a response that failed.
        self._half_shown = False
        # How the session's own model failed in this step, if the fallbacks were asked next.
        self._unavailable: tuple[Attempt, ModelRequest, ProviderError] | None = None

    async def next_response(self) -> Response:
        """The next response. What had to be left out to get it is journalled."""
        conversation = self._journal.state.conversation
        await decode_ahead(not_yet_sent(conversation.entries[conversation.summarised :]))
        await self._journal.sync()
        self._attempts = self._earlier_attempts = 0
        try:
            return await self._fallback.first_answer(
                self._journal.state.model, self._response_of, self._falling_back, self._last_resort
            )
        finally:
            self._unavailable = None

    async def _response_of(self, route: Route) -> Response:
        """One model's response, with as much of the history as it takes."""
        attempt = await self._next_attempt(route.id)
        if whole := larger(self._journal.state, self._turn, attempt):
            try:
                response = await self._stream(await self._request(whole))
            except ProviderError as error:
                self._retrying(1, error, 0, route.id)
            else:
                self._journal.write(*whole.records)
                return response
        while True:
            request = await self._request(attempt)
            try:
                return await self._stream(request)
            except ProviderError as error:
                if is_unavailable(error):
                    # Another model may take the whole history, so nothing is left out yet.
                    if route.id == self._journal.state.model:
                        self._unavailable = attempt, request, error
                    raise
                if not (shorter := await self._after_overflow(attempt, request, error)):
                    return await self._resend(attempt, request, error)
                self._retrying(1, error, 0, shorter.model)
                attempt = shorter

    async def _last_resort(self) -> Response | None:
        """No model answered, so the session's own is tried with less of the history."""
        return await self._resend(*self._unavailable) if self._unavailable else None

    async def _after_overflow(
        self, failed: Attempt, sent: ModelRequest, error: ProviderError
    ) -> Attempt | None:
        """The attempt with more of the history summarised, if there is more to summarise."""
        if error.category != "context_overflow" or not self._compact_at(failed.model):
            return None
        shorter = await self._next_attempt(failed.model, sum(map(tokens, sent.history)) // 2)
        return None if shorter.view == failed.view else shorter

    def _compact_at(self, model: str) -> int | None:
        """The estimated size at which to compact, which is never more than that for a trim."""
        limits, state = self._turn.limits, self._journal.state
        if not limits.compact_at_tokens:
            return None
        limit = min(limits.compact_at_tokens, limits.max_input_tokens or limits.compact_at_tokens)
        limit = as_estimated(limit, state.conversation, model)
        return min(limit, limits.max_input_tokens or limit)

    async def _next_attempt(self, model: str, most: int | None = None) -> Attempt:
        """What to send, compacted first if it passes `compactAtTokens`, or `most` tokens."""
        state, turn = self._journal.state, self._turn
        view, budget = view_of(state.conversation, turn), state.history_limits.get(model)
        if limit := self._compact_at(model):
            own = room_for_history(self._runtime, state, turn, model, limit)
            room = min(filter(None, [own, budget, most]))
            if sum(map(tokens, view.entries)) > room:
                if self._compactor and await self._compactor.make_room(turn, room, self._fallback):
                    await self._journal.sync()
                    view = view_of(state.conversation, turn)
                else:
                    self._compactor, budget = None, room
                turn.check(state.limits)
        return Attempt(model, view, budget)

    async def _resend(self, failed: Attempt, sent: ModelRequest, error: ProviderError) -> Response:
        """The response to the first smaller request that is accepted, or else the last error."""
        state, resends, first = self._journal.state, 0, sent
        attempts = smaller(state, self._turn, failed, sent, error)
        while resends < MAX_RESENDS and (attempt := next(attempts, None)):
            request = await self._request(attempt)
            if request.history == sent.history:
                continue
            resends += 1
            self._retrying(resends, error, 0, request.model)
            try:
                maybe_outage = error.category in MAY_BE_AN_OUTAGE
                if maybe_outage and (whole := await self._outage_ended(request, first)):
                    return whole
                response = await self._stream(request)
            except ProviderError as latest:
                if (latest.category, latest.suspect) != (error.category, error.suspect):
                    # The first complaint is gone, so keep this change and answer the new one.
                    attempts = smaller(state, self._turn, attempt, request, latest)
                    first = first if maybe_outage else request
                error, sent = latest, request
            else:
                self._journal.write(*attempt.records)
                return response
        raise error

    async def _outage_ended(self, reduced: ModelRequest, whole: ModelRequest) -> Response | None:
        """The response to the whole request, if the smaller one passed only as an outage ended.

        A 5xx does not say which it was. So nobody is shown the smaller request's response, and the
        whole one is sent again. If the smaller one fails, its error is raised.
        """
        await self._fallback.access.ask(reduced)
        try:
            return await self._stream(whole)
        except ProviderError as error:
            if error.category not in MAY_BE_AN_OUTAGE or error.began:
                # It says nothing against the history, so no smaller request may follow.
                raise TurnError(error.category, str(error)) from None
            self._retrying(1, error, 0, reduced.model)
            return None

    async def _request(self, attempt: Attempt) -> ModelRequest:
        runtime, journal, turn = self._runtime, self._journal, self._turn
        await runtime.catalogs.prepare(journal.state)
        request = build_request(
            runtime, journal.state, turn, attempt.model, attempt.view, attempt.budget
        )
        return replace(request, conversation_id=conversation_id(journal.key))

    async def _stream(self, request: ModelRequest) -> Response:
        runtime, events = self._runtime, self._events
        if runtime.bus.outlet(ContextWindowUpdated).heard:
            runtime.models.route(request.model).client.want_windows()
        events.answer_tool = request.answer_tool
        listener = ReasoningOnly(events) if withholds_text(self._running) else events
        summarised = self._journal.state.conversation.summarised
        try:
            response = await self._fallback.access.ask(request, TurnStep(listener, self._retrying))
        except ProviderError as error:
            self._half_shown = error.began
            raise
        if not self._turn.limits.compact_at_tokens:
            return response
        return with_count(response, request.model, size_of(request), summarised)

    def _falling_back(self, failed: Route, error: TurnError, following: Route) -> None:
        note_fallback(self._journal, failed, following)
        self._retrying(self._attempts - self._earlier_attempts + 1, error, 0, following.id)
        self._earlier_attempts = self._attempts

    def _retrying(self, attempt: int, error: TurnError, delay: float, model: str) -> None:
        discard = self._half_shown or (isinstance(error, ProviderError) and error.began)
        self._attempts, self._half_shown = self._earlier_attempts + attempt, False
        self._events.take_partial()
        why = {"error_category": error.category, "delay_ms": int(delay * 1000)}
        self._events.publish(Retry, attempt=self._attempts, discard=discard, model=model, **why)
