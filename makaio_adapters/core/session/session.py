"""The loop: ask the model, run its calls, and repeat until the turn ends or pauses."""

import asyncio

from msgspec.structs import replace

from makaio_adapters.log import logger
from makaio_contracts import Message, ResolveApproval, TextBlock

from ..errors import REFUSALS, OwnershipLost, StorageError, TurnError, safe_text
from ..events.publisher import EventPublisher
from ..history import Entry, Part, Response
from ..hooks import Reject, Respond
from ..state import records as r
from ..state.calls import Call
from ..state.turn import Turn, TurnSpan
from ..waiting import Deadline, Notifier
from . import prompt
from .approvals import Approvals
from .background import BackgroundCalls
from .calls import CallRunner
from .hook_runner import HookRunner, Verdict
from .inputs import sendable
from .journal import Journal
from .responder import Responder
from .runtime import Runtime
from .structured import correction
from .toolsets import ToolsetWait


class Session:
    """Runs a session's turn from its current state, so a recovered turn needs no special code."""

    __slots__ = (
        "_approvals",
        "_deadline",
        "_events",
        "_journal",
        "_runtime",
        "_state",
        "_toolsets",
        "background",
        "changed",
    )

    # The class is exported as `OpenAIConnectorSession`, so its parameters keep their names.
    def __init__(self, runtime: Runtime, journal: Journal, voice: EventPublisher) -> None:
        self._runtime = runtime
        self._journal = journal
        self._events = voice
        self._state = journal.state
        self._approvals = approvals = Approvals(runtime, journal, self._events)
        self._toolsets = ToolsetWait(runtime, self._state)
        # Set while `run` is in progress.
        self._deadline: Deadline | None = None
        # Notified when there may be something new to do.
        self.changed = Notifier()
        self.background = BackgroundCalls(runtime, journal, approvals, self._toolsets, self.changed)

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
        tracer, limit = self._runtime.bus.tracer, self._state.limits.timeout_seconds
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
        return self._approvals.expire()

    async def resolve(self, request: ResolveApproval) -> Call:
        """Take a person's answer to a parked call, and return that call."""
        return await self._approvals.resolve(request)

    def signal(self, name: str) -> int:
        """Have the calls that wait for this signal checked again. Returns their number."""
        return self._approvals.signal(name)

    async def _loop(self, turn: Turn) -> r.Ending | None:
        while not turn.ending:
            if turn.calls:
                calls = CallRunner(self._runtime, self._journal, self._approvals)
                caller = self._runtime.bus.callers.of(self._journal.key, turn.message.message_id)
                await caller.run(calls.settle(turn, self.changed))
                self.background.advance()
                if turn.paused:
                    return None
                continue
            if limit := turn.exceeded(self._state.limits):
                raise TurnError("limit", f"The turn reached {limit}. Raise it in `limits`.")
            if ending := await self._add_inputs(turn):
                return ending
            model = Responder(self._runtime, self._journal, self._events, turn, self._deadline)
            response = await model.respond()
            if response.calls or response.finish_reason == "pause":
                # Only the last response passes `after_turn`, so the others' text is never shown.
                hidden = self._runtime.hooks.after_turn
                self._record(_without_text(response) if hidden else response)
            elif ending := await self._conclude(turn, response):
                return ending
        return turn.ending

    async def _add_inputs(self, turn: Turn) -> r.Ending | None:
        """Add the turn's message, and those that join it, to the history if `before_turn` agrees.

        There must be no await from the first record until the turn's end is written, or recovery
        would ask the model about a message that the hook has answered.
        """
        queue, hooks = self._state.queue, self._hooks(turn)
        earlier = [queue[each] for each in turn.earlier if each in queue]
        steering = [each for each in queue.values() if each.mode == "steer" and each not in earlier]
        messages = [*earlier, *turn.inputs, *steering]
        verdicts = [(each, await hooks.before_turn(each)) for each in messages]
        checked = {
            verdict: await self._check(turn, self._answer_of(verdict))
            for _, verdict in verdicts
            if isinstance(verdict, Respond)
        }
        answer = None
        for message, verdict in verdicts:
            if isinstance(verdict, r.Ending):
                if message in turn.inputs:
                    return verdict  # The others stay in the queue, for turns of their own.
                if message.message_id in queue:
                    self._journal.write(r.Dropped(message.message_id, verdict))
        for message, verdict in verdicts:
            if message.message_id in queue:
                self._journal.write(r.Steered(message.message_id))
            if message in turn.inputs:
                answer = self._add_input(message, verdict)
        if answer is None:
            return None
        output, fault = checked[answer]
        return _invalid(fault) if fault else r.Ending("completed", output=output)

    def _add_input(self, message: r.Accepted, verdict: Verdict) -> Respond | None:
        """Returns the hook's answer to the message, if it gave one."""
        self._journal.write(r.Heard(verdict if isinstance(verdict, Message) else None))
        active = self._state.definition
        if active and message.active_agent not in (None, active.name):
            self._journal.write(r.HandedOff(active.name, message.active_agent or ""))
        if not isinstance(verdict, Respond):
            return None
        self._events.text(verdict.text)
        self._record(self._answer_of(verdict))
        return verdict

    def _answer_of(self, verdict: Respond) -> Response:
        entry = Entry("assistant", [Part(TextBlock(verdict.text))])
        return Response(entry, self._state.model, "stop")

    def _discard(self, response: Response) -> None:
        """Count the usage of a response that is not kept."""
        if response.usage:
            self._journal.write(r.Used(response.model, response.usage))

    def _record(self, response: Response) -> None:
        """Journal a response. Tool names that a provider would refuse are replaced."""
        names = {}
        if calls := response.calls:
            tools = self._runtime.catalogs.of(self._state).tools
            for call in calls:
                name = tools[call.name].info.name if call.name in tools else call.name[:200]
                if name != call.name or sendable(call) != call:
                    names[call.tool_call_id] = name
            if names:
                parts = [replace(p, block=sendable(p.block)) for p in response.entry.parts]
                response = replace(response, entry=replace(response.entry, parts=parts))
        self._events.take_partial()
        self._journal.write(r.Responded(response, names))

    async def _conclude(self, turn: Turn, response: Response) -> r.Ending | None:
        """A response without calls ends the turn, unless it must be corrected."""
        if self._runtime.hooks.after_turn:
            try:
                verdict = await self._hooks(turn).after_turn(response.entry.text)
            except BaseException:
                self._discard(response)
                raise
            if isinstance(verdict, Reject):
                self._record(_with_parts(response, []))
                return r.Ending("rejected", verdict.reason, "content_filter")
            if verdict != response.entry.text:
                response = _with_parts(response, [Part(TextBlock(verdict))] if verdict else [])
            else:
                response = _without_commentary(response)
            if verdict:
                self._events.text(verdict)
        # The check comes first: a turn that is suspended during it must not end in an answer.
        try:
            output, fault = await self._check(turn, response)
        except asyncio.CancelledError:
            self._discard(response)
            raise
        except TurnError:
            self._record(response)
            raise
        self._record(response)
        if not fault:
            return r.Ending("completed", output=output)
        if turn.corrections >= (self._state.limits.max_output_retries or 0):
            return _invalid(fault)
        self._journal.write(r.Corrected(correction(fault)))
        return None

    async def _check(self, turn: Turn, response: Response) -> tuple[object, str | None]:
        """An answer's structured output, and what is wrong with it."""
        if (form := prompt.format_of(self._state, turn)) is None:
            return None, None
        ids = (self._runtime.adapter_id, self._state.agent_id, turn.message.message_id)
        return await form.check(response, self._runtime.bus, ids)

    def _failure(
        self, error: Exception, deadline: Deadline, limit: float | None
    ) -> r.Ending | None:
        if isinstance(error, TimeoutError) and deadline.expired:
            message = f"The turn reached timeoutSeconds ({limit}). Raise it in `limits`."
            return None if deadline.cancelled else r.Ending("error", message, "limit")
        if isinstance(error, TurnError):
            return r.Ending("error", safe_text(error), error.category)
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
        self._journal.write(*unanswered, r.Ended(ending, self._events.take_partial(), forget))
        self._events.current_turn = (None, None)

    def _hooks(self, turn: Turn) -> HookRunner:
        return HookRunner(self._runtime, self._journal, turn)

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


def _with_parts(response: Response, parts: list[Part]) -> Response:
    return replace(response, entry=Entry("assistant", parts, response.entry.origin), citations=[])


def _without_text(response: Response) -> Response:
    kept = [p for p in response.entry.parts if p.provider_only or type(p.block) is not TextBlock]
    return _with_parts(response, kept)


def _without_commentary(response: Response) -> Response:
    """`after_turn` saw only the answer. Commentary that stood in for one is kept."""
    entry = replace(response.entry, parts=[p for p in response.entry.parts if not p.commentary])
    return replace(response, entry=entry) if entry.text else response


def _invalid(fault: str) -> r.Ending:
    return r.Ending("error", f"The answer does not fit responseSchema: {fault}", "invalid_output")
