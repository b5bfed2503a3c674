"""Adds a turn's messages to the history: its own, and those that are merged or steer it."""

from makaio_contracts import Message, TextBlock

from ..events.publisher import EventPublisher
from ..history import Entry, Part, Response
from ..hooks import Respond
from ..session.hook_runner import HookRunner, Verdict
from ..session.journal import Journal
from ..session.runtime import Runtime
from ..state import records as r
from ..state.turn import Turn
from .responses import Responses, invalid_output


class TurnInputs:
    """Takes the inputs of one turn."""

    __slots__ = ("_events", "_journal", "_responses", "_runtime", "_state", "_turn")

    def __init__(
        self,
        runtime: Runtime,
        journal: Journal,
        events: EventPublisher,
        turn: Turn,
        responses: Responses,
    ) -> None:
        self._runtime = runtime
        self._journal = journal
        self._events = events
        self._state = journal.state
        self._turn = turn
        self._responses = responses

    async def add(self) -> r.Ending | None:
        """Add the turn's message, and those that join it, to the history if `before_turn` agrees.

        The turn is then planned, unless the hook has answered. If it has, there must be no await
        from the first record until the turn's end is written, or recovery would ask the model.
        """
        queue, turn = self._state.queue, self._turn
        if not (turn.inputs or queue or self._runtime.hooks.plan):
            return None
        hooks = HookRunner(self._runtime, self._journal, turn)
        earlier = [queue[each] for each in turn.earlier if each in queue]
        steering = [each for each in queue.values() if each.mode == "steer" and each not in earlier]
        messages = [*earlier, *turn.inputs, *steering]
        verdicts = [(each, await hooks.before_turn(each)) for each in messages]
        checked = {
            verdict: await self._responses.check(self._answer_of(verdict))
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
                answer = self._add_one(message, verdict)
        if answer is None:
            await hooks.plan()
            return None
        output, fault = checked[answer]
        return invalid_output(fault) if fault else r.Ending("completed", output=output)

    def _add_one(self, message: r.Accepted, verdict: Verdict) -> Respond | None:
        """Returns the hook's answer to the message, if it gave one."""
        self._journal.write(r.Heard(verdict if isinstance(verdict, Message) else None))
        active = self._state.definition
        if active and message.active_agent not in (None, active.name):
            self._journal.write(r.HandedOff(active.name, message.active_agent or ""))
        if not isinstance(verdict, Respond):
            return None
        self._events.text(verdict.text)
        self._responses.record(self._answer_of(verdict))
        return verdict

    def _answer_of(self, verdict: Respond) -> Response:
        entry = Entry("assistant", [Part(TextBlock(verdict.text))])
        return Response(entry, self._state.model, "stop")
