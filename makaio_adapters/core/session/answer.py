"""Decides who judges a turn's structured answer, and asks them.

A JSON Schema cannot run a validator. Say a `Query` refuses `DROP TABLE t` in one: that answer fits
the schema, so only someone who has the Python type can refuse it.

So a message that came with a type is judged by its sender, if that is still listening. A turn that
has the host's type is judged by the host, whoever started it. The schema judges the rest.
"""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from makaio_adapters.bus import BusError
from makaio_adapters.log import logger
from makaio_contracts import CheckOutput, TextBlock

from ..config import Checked, OutputCheck
from ..errors import TurnError, safe_text
from ..history import Entry, Part, Response
from ..state import records as r
from .running_turn import RunningTurn
from .structured import answer_format, schema_of

SENDER_SECONDS = 10
_TYPED = {CheckOutput.keyword: True}


class Answer(NamedTuple):
    """How the turn would end, what the model must correct, and the response to keep."""

    ending: r.Ending
    fault: str | None
    response: Response


class CheckFailed(TurnError):
    """The host's check raised, so nobody has passed the answer."""


async def check_answer(running: RunningTurn, response: Response) -> Answer:
    """Judge a response that has no calls. If the host replaces its value, its text changes too."""
    if (schema := schema_of(running.journal.state, running.turn)) is None:
        return Answer(r.Ending("completed"), None, response)
    host, checked = _host_check(running), False
    form = answer_format(schema | _TYPED if host else schema)
    value, fault = await form.read(response)
    if fault:
        verdict = Checked(value, fault)
    elif schema.get(CheckOutput.keyword) is True and (said := await _ask_sender(running, value)):
        verdict = said
    elif host:
        verdict, checked = await _ask_host(running, host, value), True
    else:
        verdict = Checked(value, await form.fault_of(value))
    if verdict.fault:
        fault = safe_text(verdict.fault)
        message = f"The answer does not fit responseSchema: {fault}"
        return Answer(r.Ending("error", message, "invalid_output"), fault, response)
    if verdict.output is not value:
        parts = [Part(TextBlock(form.text_of(verdict.output)))]
        entry = Entry("assistant", parts, response.entry.origin)
        response = replace(response, entry=entry, citations=[])
    return Answer(r.Ending("completed", output=verdict.output, checked=checked), None, response)


def withholds_text(running: RunningTurn) -> bool:
    """Whether the model's text is shown only once `after_turn` and the host have passed it."""
    if running.runtime.hooks.after_turn:
        return True
    host = _host_check(running)
    return host is not None and host.withholds(_key(running))


def _host_check(running: RunningTurn) -> OutputCheck | None:
    """The host's check, unless the message or the session has a schema that is not the host's."""
    runtime, journal, _, turn = running
    host, state = runtime.config.output_check, journal.state
    if host is None or (schema := schema_of(state, turn)) is None:
        return None
    # A turn that began before a deploy has the host's earlier schema, and today's type judges it.
    is_own = turn.message.response_schema is not None or (state.own and state.own.response_schema)
    is_hosts = schema | _TYPED == (runtime.defaults.response_schema or {}) | _TYPED
    return host if is_hosts or not is_own else None


def _key(running: RunningTurn) -> str:
    runtime, journal, _, turn = running
    return CheckOutput.key_for(runtime.adapter_id, journal.state.agent_id, turn.message.message_id)


async def _ask_sender(running: RunningTurn, value: object) -> Checked | None:
    question = CheckOutput(sender=_key(running), output=value)
    with suppress(BusError):  # The sender has left.
        said = await running.runtime.bus.request(question, timeout=SENDER_SECONDS)
        return Checked(value, said.fault)
    return None


async def _ask_host(running: RunningTurn, host: OutputCheck, value: object) -> Checked:
    runtime, journal, events, turn = running
    message_id = turn.message.message_id
    sender = runtime.bus.callers.of(journal.key, message_id)
    try:
        return await sender.run(host.check(_key(running), value))
    except Exception as error:
        logger(**events.ids()).error("The check of an answer failed", exc_info=error)
        # The error's own words may quote the answer.
        message = f"The check of the answer raised {type(error).__name__}. The log has the cause."
        raise CheckFailed("internal", message) from error
