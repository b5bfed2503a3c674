"""The loop: ask the model, run its calls, and repeat until the turn ends or pauses."""

from makaio_adapters.log import logger
from makaio_contracts import ResolveApproval

from ..calls.background import BackgroundCalls
from ..calls.gate import Gate
from ..calls.runner import CallRunner
from ..errors import REFUSALS, OwnershipLost, Rejected, StorageError, TurnError, safe_text
from ..events.publisher import EventPublisher
from ..model.compaction import Compactor
from ..model.request import Responder
from ..session.journal import Journal
from ..session.runtime import Runtime
from ..session.toolsets import ToolsetWait
from ..state import records as r
from ..state.calls import CallState
from ..state.turn import Turn, TurnSpan
from ..waiting import Deadline, Notifier
from .messages import TurnInputs
from .responses import Responses


class TurnRunner:
    """Runs a session's turn from its current state, so a recovered turn needs no special code."""

    __slots__ = (
        "_deadline",
        "_events",
        "_gate",
        "_journal",
        "_runtime",
        "_state",
        "_toolsets",
        "background",
        "changed",
        "compactor",
    )

    def __init__(self, runtime: Runtime, journal: Journal, events: EventPublisher) -> None:
        self._runtime = runtime
        self._journal = journal
        self._events = events
        self._state = journal.state
        self._gate = gate = Gate(runtime, journal, events)
        self._toolsets = ToolsetWait(runtime, self._state)
        # Set while `run` is in progress.
        self._deadline: Deadline | None = None
        # Notified when there may be something new to do.
        self.changed = Notifier()
        self.compactor = Compactor(runtime, journal)
        self.background = BackgroundCalls(runtime, journal, gate, self._toolsets, self.changed)

    @property
    def running(self) -> bool:
        """Whether `run` is in progress, which it may be for a moment after its turn has paused."""
        return self._deadline is not None

    def begin(self) -> None:
        """Start the next waiting message's turn."""
        # A message that a hook may still reject must not be reported as merged.
        self._journal.write(self._state.queue.begin(merge=not self._runtime.hooks.before_turn))

    async def run(self, turn: Turn) -> None:
        """Return once the turn's end is written, or the turn pauses, or `cancel` is called."""
        tracer, limit = self._runtime.bus.tracer, turn.limits.timeout_seconds
        self._events.current_turn = turn.about
        with tracer.attach(turn.message.trace), tracer.span(self._span(turn)) as note:
            deadline = self._deadline = Deadline(limit and limit - turn.seconds_used)
            try:
                async with deadline.scope:
                    if turn.message.message_id in self._state.delayed and not turn.ending:
                        with deadline.paused():
                            await self._toolsets.wait(turn.message.toolsets)
                    self._runtime.catalogs.warn_of_unknown_names(self._state.options)
                    ending = await self._loop(turn)
                if limit and turn.paused:
                    self._journal.write(r.Timed(limit - (deadline.left or 0)))
            except OwnershipLost:
                raise
            except Exception as error:
                ending = self._failure(error, deadline, limit)
            finally:
                self._deadline = None
            if ending := turn.ending or ending:
                self.end(turn, ending)
                note(ending)

    def cancel(self) -> None:
        """Make `run` return now. This alone does not end the turn."""
        if self._deadline:
            self._deadline.cancel()

    def expire(self) -> float | None:
        """Deny the parked calls that have expired. Returns the seconds until the next expiry."""
        return self._gate.expire()

    async def resolve(self, request: ResolveApproval) -> CallState:
        """Take a person's answer to a parked call, and return that call."""
        return await self._gate.resolve(request)

    def signal(self, name: str) -> int:
        """Have the calls that wait for this signal checked again. Returns their number."""
        return self._gate.signal(name)

    async def _loop(self, turn: Turn) -> r.Ending | None:
        runtime, journal, events = self._runtime, self._journal, self._events
        responses = Responses(runtime, journal, events, turn)
        inputs = TurnInputs(runtime, journal, events, turn, responses)
        model = Responder(runtime, journal, events, turn, self._deadline, self.compactor)
        while not turn.ending:
            if turn.calls:
                calls = CallRunner(runtime, journal, self._gate)
                caller = runtime.bus.callers.of(journal.key, turn.message.message_id)
                await caller.run(calls.settle(turn, self.changed))
                self.background.advance()
                if turn.paused:
                    return None
                continue
            turn.check(turn.limits)
            if ending := await inputs.add():
                return ending
            if not turn.steps:
                # After `add`, so that a turn that is stopped while it waits keeps its message.
                await runtime.turn_starts.wait()
            if ending := await responses.take(await model.respond()):
                return ending
        return turn.ending

    def _failure(
        self, error: Exception, deadline: Deadline, limit: float | None
    ) -> r.Ending | None:
        if isinstance(error, TimeoutError) and deadline.expired:
            message = f"The turn reached timeoutSeconds ({limit}). Raise it in `limits`."
            return None if deadline.cancelled else r.Ending("error", message, "limit")
        if isinstance(error, TurnError):
            outcome = "rejected" if isinstance(error, Rejected) else "error"
            return r.Ending(outcome, safe_text(error), error.category)
        if isinstance(error, StorageError):
            return r.Ending("error", safe_text(error), "storage")
        logger(**self._events.ids()).error("A turn failed unexpectedly", exc_info=error)
        return r.Ending(
            "error", f"Unexpected {type(error).__name__}: {safe_text(error)}", "internal"
        )

    def end(self, turn: Turn, ending: r.Ending) -> None:
        """Write a result for every call that has none, and then the turn's outcome."""
        why = f"The turn ended ({ending.category or ending.outcome}) before the call had a result."
        unanswered = [call.failed(why) for call in turn.calls.values() if not call.result]
        forget = _is_forgotten(turn, ending)
        partial, failed = self._events.take_partial(), self._journal.take_failed_requests()
        self._journal.write(*unanswered, r.Ended(ending, partial, forget, failed))
        self._events.current_turn = (None, None)

    def _span(self, turn: Turn) -> TurnSpan:
        state, runtime = self._state, self._runtime
        ids = (runtime.adapter_id, state.agent_id, self._events.session_id, turn.id)
        return TurnSpan(
            *ids, state.agent_name, runtime.connector.provider, state.model, turn.message.message
        )


def _is_forgotten(turn: Turn, ending: r.Ending) -> bool:
    """What a provider refused would fail later turns too, but a call that ran must stay known."""
    if ending.outcome != "error" or ending.category not in REFUSALS:
        return False
    return not (turn.dispatched if ending.category == "content_filter" else turn.steps)
