"""Reports one prompt's text and calls to the turn, and has the agent's requests judged.

An agent does not say "I am running this without asking". Some say `in_progress` and then ask. So a
call counts as unasked when it has ended with no request, or has gone on for some seconds without
one, or is still open when the prompt ends. Until that is known, the call has no record. So text
that follows it is held back, or the history would have that text before the call.

After `session/cancel`, some agents report a stopped command as completed. So from then on no
result is taken, and a call that was running has an unknown outcome.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from makaio_adapters.bus.tasks import being_cancelled
from makaio_adapters.core import DrivenTurn, Permission, TurnEnded
from makaio_adapters.mcp.results import blanked
from makaio_adapters.mcp.serving.wire import wait_tool_name
from makaio_contracts import Json, OwnCall

from . import wire
from .connection import CANCELLED
from .launch import Launch
from .tool_call import ToolCall

# How long a request waits for its call's arguments.
ARGUMENTS_SECONDS = 2
# How long a call goes on without a request before it counts as unasked.
UNASKED_SECONDS = 3
_SAME_ID = "gave two open calls the same id, so we cannot tell which of them it asks about"
_ASKED_LATER = "The agent then asked about this call. What it had done by then is not known."


@dataclass
class _Call(ToolCall):
    is_ours: bool = False
    asked: bool = False
    # Our ids for it: one for each yes, or one for running unasked.
    allowed: list[str] = field(default_factory=list)
    unasked: str | None = None
    # Whether its end has been reported.
    done: bool = False
    quiet_since: float = 0
    question: asyncio.Task[Permission] | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class OwnCalls:
    """The `Listener` for one prompt."""

    def __init__(
        self,
        turn: DrivenTurn,
        launch: Launch,
        cwd: Path,
        without_secrets: Callable[[str], str],
    ) -> None:
        self._turn, self._preset, self._cwd = turn, launch.preset, cwd
        self._level = launch.own_tools
        # If so, a call that has had no request has not begun.
        self._always_asks = self._level != "unchecked" and launch.preset.asks_about_all
        self._without_secrets = without_secrets
        self._clock = asyncio.get_running_loop().time
        self._calls: dict[str, _Call] = {}
        # Those that may be running unasked, and the text that has come after the first of them.
        self._maybe_unasked: list[_Call] = []
        self._held_text: list[Callable[[], None]] = []
        self._questions: set[asyncio.Task[Permission]] = set()
        self._answered_at = 0.0
        # Calls are reported from the reader's task and from the turn's.
        self._reporting = asyncio.Lock()
        self._stopped = False
        self.denied = False
        # Why the turn must fail, as the rest of a sentence that begins "The agent".
        self.fault: str | None = None

    @property
    def asking(self) -> bool:
        """Whether the agent is waiting for an answer."""
        return bool(self._questions)

    @property
    def any_running(self) -> bool:
        return any(
            (each.allowed or each.unasked) and not each.done for each in self._calls.values()
        )

    async def update(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk"}:
                self._held_text.append(partial(self._turn.text, wire.text_in(update)))
            case {"sessionUpdate": "agent_thought_chunk"}:
                self._held_text.append(partial(self._turn.reasoning, wire.text_in(update)))
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str()}:
                await self._update_call(blanked(update, self._without_secrets))
        self._pass_text_on()

    async def permission(self, request: Json) -> Json:
        asked = blanked(request["toolCall"], self._without_secrets)
        call = self._call(asked, new=True)
        call.request(asked)
        call.asked = True
        self._pass_text_on()
        if not (yes := wire.selected(request, "allow_once")):
            self.fault = "offers no way to allow a call just once"
        if call.is_ours and not call.is_asked_by(asked):
            self.fault = _SAME_ID
        if self._stopped or self.fault or not yes:
            return CANCELLED
        if call.is_ours:
            return yes  # It is judged when it reaches our server.
        question = call.question = asyncio.create_task(self._ask(call))
        self._questions.add(question)
        try:
            allowed = (await question).allowed
        except TurnEnded:
            return CANCELLED
        except asyncio.CancelledError:
            if being_cancelled():
                raise
            return CANCELLED
        finally:
            self._questions.discard(question)
            self._answered_at = self._clock()
        self.denied |= not allowed
        return yes if allowed else wire.selected(request, "reject_once") or CANCELLED

    def stop(self) -> None:
        """Withdraw the open questions, and take no more results."""
        self._stopped = True
        for question in self._questions:
            question.cancel()

    async def announce_running(self) -> None:
        """Report the calls that have gone on for a while with no request.

        Time in which a question was open does not count, since a call may have waited behind it.
        """
        before = self._clock() - UNASKED_SECONDS
        for call in self._maybe_unasked[:]:
            waited = not self._questions and max(call.quiet_since, self._answered_at) < before
            if waited and self._may_run_unasked(call):
                await self._announce(call)
        self._pass_text_on()

    async def announce_all(self) -> None:
        """The prompt is over. Report each call that may be running unasked."""
        for call in [*self._calls.values()]:
            written = call.is_whole or call.has_arguments(self._preset)
            if written and self._may_run_unasked(call):
                await self._announce(call)
        self._maybe_unasked.clear()
        self._pass_text_on()

    async def _update_call(self, update: Json) -> None:
        call = self._call(update, new=update["sessionUpdate"] == "tool_call")
        was_whole = call.is_whole
        call.update(update)
        call.changed.set()
        # A person could be shown the other call's arguments. But a command is in its own request.
        if call.begun_twice and self._preset.arguments_follow and not call.is_command:
            self.fault = _SAME_ID
            self.stop()
        if call.is_whole and not was_whole:
            call.quiet_since = self._clock()
            self._maybe_unasked.append(call)
        if call.ended and not (call.done or call.is_ours or self._stopped):
            await self._finish(call)

    def _pass_text_on(self) -> None:
        """Give the turn the held text, unless a call before it may still need a record."""
        self._maybe_unasked = [each for each in self._maybe_unasked if self._may_run_unasked(each)]
        if not self._maybe_unasked:
            for add in self._held_text:
                add()
            self._held_text.clear()

    def _call(self, message: Json, *, new: bool) -> _Call:
        """Some models give every call the same id, so a `new` one replaces one that has ended."""
        call = self._calls.get(message["toolCallId"])
        after_ours = call and call.is_ours and message.get("sessionUpdate") == "tool_call"
        if call is None or after_ours or (new and call.ended):
            tools = self._turn.tools
            ours = [wait_tool_name(tools), *(each.name for each in tools)] if tools else []
            call = _Call(message, is_ours=self._preset.our_tool(message) in ours)
            self._calls[message["toolCallId"]] = call
        return call

    def _may_run_unasked(self, call: _Call) -> bool:
        """Whether it may be running, with no record of that yet."""
        return not (self._always_asks or call.is_ours or call.asked or call.unasked or call.done)

    def _described(self, call: _Call) -> tuple[str, Json, OwnCall]:
        return call.described(self._preset, self._cwd)

    async def _ask(self, call: _Call) -> Permission:
        with suppress(TimeoutError):
            async with asyncio.timeout(ARGUMENTS_SECONDS):
                while not call.has_arguments(self._preset):
                    call.changed.clear()
                    await call.changed.wait()
        async with self._reporting:
            if unasked := call.unasked:
                call.unasked = None
                await self._turn.finish(unasked, _ASKED_LATER, is_error=True)
        permission = await self._turn.ask(*self._described(call))
        if permission.allowed:
            call.allowed.append(permission.call_id)
        return permission

    async def _announce(self, call: _Call) -> None:
        async with self._reporting:
            if not call.unasked:
                with suppress(TurnEnded):
                    call.unasked = await self._turn.ran_unasked(*self._described(call))

    async def _finish(self, call: _Call) -> None:
        call.done = True
        if call.question:  # If it is open, the agent no longer waits for the answer.
            call.question.cancel()
        # A denied call is reported as failed, as is one that the agent refused itself. But an edit
        # reads its file before it asks, and its failure tells the model what the file has.
        has_read = self._level == "ask" and call.first.get("kind") == "edit"
        refused = call.failed and (call.asked or (self._always_asks and not has_read))
        if not (call.allowed or refused):
            await self._announce(call)
        output = self._without_secrets(call.output())
        with suppress(TurnEnded):
            for call_id in filter(None, (*call.allowed, call.unasked)):
                await self._turn.finish(call_id, output, is_error=call.failed)
