"""Calls a turn's hooks with copies of their arguments, and checks what they return."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from makaio_adapters.bus.callers import GONE
from makaio_adapters.bus.tasks import result_of
from makaio_contracts import Message, ToolCallBlock
from makaio_contracts.base import Json

from ..attachments import with_text
from ..connector.base import ModelRequest
from ..errors import Rejected, TurnError, safe_text
from ..history import Entry
from ..hooks import HookContext, Plan, Reject
from ..state.records import Accepted
from ..state.state import State
from ..state.turn import Turn
from .inputs import entries_of
from .journal import Journal
from .plan import planned
from .runtime import Runtime


class HookRunner:
    """The adapter's hooks, for one turn, or without one for `agent.compact` and `adapter.infer`."""

    __slots__ = ("_journal", "_runtime", "_turn")

    def __init__(self, runtime: Runtime, journal: Journal, turn: Turn | None) -> None:
        self._runtime = runtime
        self._journal = journal
        self._turn = turn

    async def plan(self) -> None:
        """Journal the turn's plan, if it needs one.

        This comes after the turn's messages are in the history, so that a rewind to them undoes
        the plan's context.
        """
        if (hook := self._runtime.hooks.plan) is None or not (self._turn and self._turn.needs_plan):
            return
        await self._journal.sync()
        with fail_turn_on_error("plan"):
            record = planned(self._runtime, self._journal.state, await self._call(hook))
        self._journal.write(record)

    async def instructions(self) -> str | None:
        """What the `plan` hook adds to the prompt, for a request that has no turn to plan."""
        if (hook := self._runtime.hooks.plan) is None:
            return None
        with fail_turn_on_error("plan"):
            plan = await self._call(hook)
            plan = dataclasses.replace(plan, tools=None) if isinstance(plan, Plan) else plan
            return planned(self._runtime, self._journal.state, plan).instructions

    async def before_model(self, request: ModelRequest) -> ModelRequest:
        """The request, with the history that the model may see. It may raise `Rejected`."""
        if (hook := self._runtime.hooks.before_model) is None:
            return request
        shown = [replace(entry.message(), kind=entry.kind) for entry in request.history]
        messages = copied(shown, list[Message])
        with fail_turn_on_error("before_model"):
            if (seen := await self._call(hook, messages)) is None:
                return request
            if not isinstance(seen, Reject):
                messages = checked_copy(seen, list[Message], "a list of messages, Reject")
                if not (history := _filtered(request.history, messages)):
                    raise ValueError("it left no messages. Return Reject to end the turn.")
                return replace(request, history=history)
        raise Rejected("content_filter", safe_text(seen.reason))

    async def after_turn(self, text: str) -> str | Reject:
        """The answer that may be shown."""
        if (hook := self._runtime.hooks.after_turn) is None:
            return text
        with fail_turn_on_error("after_turn"):
            returned = await self._call(hook, text)
            if isinstance(returned, Reject):
                return Reject(safe_text(returned.reason))
            return text if returned is None else str(checked_copy(returned, str, "text, Reject"))

    async def _call(self, hook: Callable[..., Any], *values: object) -> Any:
        """Call the hook with the ContextVars of the sender of the turn's message."""
        state, key = self._journal.state, self._journal.key
        message = self._turn.message if self._turn else None
        ctx = hook_context(self._runtime, key[1], state, message, state.agent_name)
        sender = self._runtime.bus.callers.of(key, ctx.message_id)
        return await sender.run(result_of(hook, ctx, *values))


def hook_context(
    runtime: Runtime, session_id: str, state: State, message: Accepted | None, agent: str | None
) -> HookContext:
    """A hook's `ctx`. `agent` is the named agent that answers the message."""
    principal, context = copied((state.options.principal, state.context), tuple[Any, Json])
    message_id = message.message_id if message else ""
    if_not_lent = GONE if message and message.own_deps else None
    return HookContext(
        agent_id=state.agent_id,
        session_id=session_id,
        message_id=message_id,
        principal=principal,
        context=context,
        active_agent=agent,
        deps=runtime.bus.callers.deps((runtime.adapter_id, session_id), message_id, if_not_lent),
        adapter_id=runtime.adapter_id,
        tenant=state.options.tenant,
    )


@contextmanager
def fail_turn_on_error(hook: str) -> Iterator[None]:
    """An error in this block fails the turn, and names the hook."""
    try:
        yield
    except Exception as error:
        message = f"The hook {hook} failed: {type(error).__name__}: {safe_text(error)}"
        raise TurnError("internal", message) from error


def copied(value: object, kind: Any) -> Any:
    """A deep copy, as this type."""
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)


def checked_copy(value: object, kind: Any, wanted: str) -> Any:
    """A copy of what a hook returned, if that is of this kind."""
    try:
        return copied(value, kind)
    except (TypeError, msgspec.ValidationError) as error:
        got = type(value).__name__
        raise TypeError(f"it must return {wanted} or None, and returned {got}: {error}") from None


def _filtered(history: Sequence[Entry], messages: list[Message]) -> list[Entry]:
    """The messages that a hook returned, as entries. Unchanged ones keep their opaque data."""
    encode = msgspec.json.encode
    # Equal messages may have different signatures, so each is used once, latest first.
    unused: dict[bytes, list[Entry]] = {}
    for entry in history:
        unused.setdefault(encode(entry.message()), []).append(entry)
    calls = {call: entry for entry in history if entry.origin for call in _call_ids(entry)}
    entries = []
    for entry in reversed(entries_of(messages)):
        if same := unused.get(encode(entry.message())):
            entries.append(same.pop())
        else:
            original = next(map(calls.get, _call_ids(entry)), None)
            entries.append(_keep_signatures(with_text(entry), original))
    return entries[::-1]


def _call_ids(entry: Entry) -> list[str]:
    return [
        part.block.tool_call_id for part in entry.parts if isinstance(part.block, ToolCallBlock)
    ]


def _keep_signatures(edited: Entry, original: Entry | None) -> Entry:
    """Keep the opaque data of an edited response's unchanged blocks, which providers require."""
    if original is None:
        return edited
    spare, parts = list(original.parts), []
    for part in edited.parts:
        at = next((at for at, old in enumerate(spare) if old.block == part.block), None)
        parts.append(part if at is None else spare.pop(at))
    return Entry(edited.role, parts, original.origin)
