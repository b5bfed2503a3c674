"""Adds a turn's messages to the history: its own, and those that are merged or steer it.

The hook `before_turn` may rewrite, reject or answer each of them. It is asked about all of them
before any record is written. If it answers, nothing may be awaited from the first record until the
turn's end is written, or a recovery would find the turn open and ask the model.
"""

from makaio_contracts import Message, TextBlock

from ..history import Entry, Part, Response
from ..hooks import Respond
from ..session.answer import check_answer
from ..session.hook_runner import HookRunner, Verdict
from ..session.running_turn import RunningTurn
from ..state import records as r
from .responses import record_response


async def add_messages(running: RunningTurn) -> r.Ending | None:
    """Add the messages, and plan the turn. Returns its ending if the hook has ended it."""
    runtime, journal, _, turn = running
    queue = journal.state.queue
    if not (turn.inputs or queue or runtime.hooks.plan):
        return None
    hooks = HookRunner(runtime, journal, turn)
    earlier = [queue[each] for each in turn.earlier if each in queue]
    steering = [each for each in queue.values() if each.mode == "steer" and each not in earlier]
    messages = [*earlier, *turn.inputs, *steering]
    verdicts = [(each, await hooks.before_turn(each)) for each in messages]
    answers = {
        verdict: await check_answer(running, _answer_of(running, verdict))
        for _, verdict in verdicts
        if isinstance(verdict, Respond)
    }
    for message, verdict in verdicts:
        if isinstance(verdict, r.Ending):
            if message in turn.inputs:
                return verdict  # The others stay in the queue, for turns of their own.
            if message.message_id in queue:
                journal.write(r.Dropped(message.message_id, verdict))
    ending = None
    for message, verdict in verdicts:
        if message.message_id in queue:
            journal.write(r.Steered(message.message_id))
        if message in turn.inputs:
            _add_one(running, message, verdict)
            ending = None
            if isinstance(verdict, Respond):
                ending, _, response = answers[verdict]
                running.events.text(response.entry.text)
                record_response(running, response)
    if ending is None:
        await hooks.plan()
    return ending


def _add_one(running: RunningTurn, message: r.Accepted, verdict: Verdict) -> None:
    journal = running.journal
    journal.write(r.Heard(verdict if isinstance(verdict, Message) else None))
    active = journal.state.definition
    if active and message.active_agent not in (None, active.name):
        journal.write(r.HandedOff(active.name, message.active_agent or ""))


def _answer_of(running: RunningTurn, verdict: Respond) -> Response:
    entry = Entry("assistant", [Part(TextBlock(verdict.text))])
    return Response(entry, running.journal.state.model, "stop")
