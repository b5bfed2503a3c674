"""Journals a turn's responses, and decides whether one without calls ends the turn."""

import asyncio

from msgspec.structs import replace

from makaio_contracts import TextBlock

from ..errors import TurnError
from ..events.publisher import EventPublisher
from ..history import Entry, Part, Response
from ..hooks import Reject
from ..model import prompt
from ..session.catalog import wire_name
from ..session.hook_runner import HookRunner
from ..session.inputs import sendable
from ..session.journal import Journal
from ..session.runtime import Runtime
from ..session.structured import correction
from ..state import records as r
from ..state.turn import Turn


class Responses:
    """Takes the responses of one turn."""

    __slots__ = ("_events", "_journal", "_runtime", "_state", "_turn")

    def __init__(
        self, runtime: Runtime, journal: Journal, events: EventPublisher, turn: Turn
    ) -> None:
        self._runtime = runtime
        self._journal = journal
        self._events = events
        self._state = journal.state
        self._turn = turn

    async def take(self, response: Response) -> r.Ending | None:
        """Journal the model's response. Returns how the turn ends, if this ends it."""
        if not (response.calls or response.finish_reason == "pause"):
            return await self._conclude(response)
        # Only the last response passes `after_turn`, so the others' text is never shown.
        self.record(_without_text(response) if self._runtime.hooks.after_turn else response)
        return None

    def record(self, response: Response) -> None:
        """Journal a response. Tool names that a provider would refuse are replaced."""
        names = {}
        if calls := response.calls:
            tools = self._runtime.catalogs.of(self._state).tools
            for call in calls:
                name = tools[call.name].info.name if call.name in tools else call.name[:200]
                if name != call.name or wire_name(name) != name:
                    names[call.tool_call_id] = name
            if names:
                parts = [replace(p, block=sendable(p.block)) for p in response.entry.parts]
                response = replace(response, entry=replace(response.entry, parts=parts))
        self._events.take_partial()
        self._journal.write(r.Responded(response, names, self._journal.take_failed_requests()))

    async def _conclude(self, response: Response) -> r.Ending | None:
        """A response without calls ends the turn, unless it must be corrected."""
        if self._runtime.hooks.after_turn:
            hooks = HookRunner(self._runtime, self._journal, self._turn)
            try:
                verdict = await hooks.after_turn(response.entry.text)
            except BaseException:
                self._discard(response)
                raise
            if isinstance(verdict, Reject):
                self.record(_with_parts(response, []))
                return r.Ending("rejected", verdict.reason, "content_filter")
            if verdict != response.entry.text:
                response = _with_parts(response, [Part(TextBlock(verdict))] if verdict else [])
            else:
                response = _without_commentary(response)
            if verdict:
                self._events.text(verdict)
        # The check comes first: a turn that is suspended during it must not end in an answer.
        try:
            output, fault = await self.check(response)
        except asyncio.CancelledError:
            self._discard(response)
            raise
        except TurnError:
            self.record(response)
            raise
        self.record(response)
        if not fault:
            return r.Ending("completed", output=output)
        if self._turn.corrections >= (self._state.limits.max_output_retries or 0):
            return invalid_output(fault)
        self._journal.write(r.Corrected(correction(fault)))
        return None

    async def check(self, response: Response) -> tuple[object, str | None]:
        """An answer's structured output, and what is wrong with it."""
        if (form := prompt.format_of(self._state, self._turn)) is None:
            return None, None
        ids = (self._runtime.adapter_id, self._state.agent_id, self._turn.message.message_id)
        return await form.check(response, self._runtime.bus, ids)

    def _discard(self, response: Response) -> None:
        """Count the usage of a response that is not kept."""
        if response.usage:
            self._journal.write(r.Used(response.model, response.usage))


def _with_parts(response: Response, parts: list[Part]) -> Response:
    return replace(response, entry=Entry("assistant", parts, response.entry.origin), citations=[])


def _without_text(response: Response) -> Response:
    kept = [p for p in response.entry.parts if p.provider_only or type(p.block) is not TextBlock]
    return _with_parts(response, kept)


def _without_commentary(response: Response) -> Response:
    """`after_turn` saw only the answer. Commentary that stood in for one is kept."""
    entry = replace(response.entry, parts=[p for p in response.entry.parts if not p.commentary])
    return replace(response, entry=entry) if entry.text else response


def invalid_output(fault: str) -> r.Ending:
    """The ending of a turn whose answer does not fit its schema."""
    return r.Ending("error", f"The answer does not fit responseSchema: {fault}", "invalid_output")
