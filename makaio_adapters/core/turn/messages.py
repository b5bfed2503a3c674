"""Adds a turn's messages to the history: its own, and those that are merged or steer it.

A message passed `before_turn` before it was stored. It passes again here if another named agent now
answers it, if it is timed, or if it was stored without the hook, as in formats 1 and 2. All of that
comes before any record is written. If the hook has answered, nothing may be awaited from the first
record until the turn's end is written, or a recovery would find the turn open and ask the model.
"""

from msgspec.structs import replace

from makaio_contracts import TextBlock

from ..history import Entry, Part, Response
from ..session.answer import check_answer
from ..session.hook_runner import HookRunner
from ..session.running_turn import RunningTurn
from ..session.screening import Screener
from ..state import records as r
from .responses import record_response


async def add_messages(running: RunningTurn) -> r.Ending | None:
    """Add the messages, and plan the turn. Returns its ending if the hook has ended it."""
    runtime, journal, _, turn = running
    queue = journal.state.queue
    if not (turn.inputs or queue or runtime.hooks.plan):
        return None
    earlier = [queue[each] for each in turn.earlier if each in queue]
    steering = [each for each in queue.values() if each.mode == "steer" and each not in earlier]
    messages = [*earlier, *turn.inputs, *steering]
    chosen = [each.active_agent for each in messages if each.active_agent]
    agent = chosen[-1] if chosen else journal.state.agent_name
    verdicts = [(each, await _screened(running, each, agent)) for each in messages]
    checked = {
        answer: await check_answer(running, _response(running, answer))
        for _, verdict in verdicts
        if (answer := _answer(verdict)) is not None
    }
    # Nothing is awaited from here until the plan.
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
        if message in turn.inputs and isinstance(verdict, r.Accepted):
            _add_one(running, message, verdict)
            ending = None
            if (answer := _answer(verdict)) is not None:
                ending, _, response = checked[answer]
                running.events.text(response.entry.text)
                record_response(running, response)
    if ending is None:
        await HookRunner(runtime, journal, turn).plan()
    return ending


async def _screened(
    running: RunningTurn, message: r.Accepted, agent: str | None
) -> r.Accepted | r.Ending:
    """The message as `before_turn` leaves it for this agent, or how it ends."""
    runtime, journal, _, _ = running
    passed = message.screened and message.screened.agent == agent
    if not runtime.hooks.before_turn or (passed and message.due_at is None):
        return message
    await journal.sync()
    sender = runtime.bus.callers.of(journal.key, message.message_id)
    verdict = await Screener(runtime, journal.key[1], journal.state, sender, agent).message(message)
    if passed and isinstance(verdict, r.Accepted):  # The hook has rewritten it once already.
        return replace(message, screened=verdict.screened)
    return verdict


def _add_one(running: RunningTurn, stored: r.Accepted, message: r.Accepted) -> None:
    journal = running.journal
    heard = r.Heard(
        None if message.message is stored.message else message.message,
        None if message.history == stored.history else message.history,
        None if message.turn_context is stored.turn_context else message.turn_context or {},
    )
    journal.write(heard)
    active = journal.state.definition
    if active and message.active_agent not in (None, active.name):
        journal.write(r.HandedOff(active.name, message.active_agent or ""))


def _answer(verdict: r.Accepted | r.Ending) -> str | None:
    """The text of the hook's `Respond`, if it gave one."""
    return verdict.screened.answer if isinstance(verdict, r.Accepted) and verdict.screened else None


def _response(running: RunningTurn, answer: str) -> Response:
    entry = Entry("assistant", [Part(TextBlock(answer))])
    return Response(entry, running.journal.state.model, "stop")
