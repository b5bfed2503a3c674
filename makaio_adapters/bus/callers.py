"""Lets a message's tools and hooks use its sender's ContextVars and `deps`, within one process.

A message crosses the bus as JSON, and its turn runs later, in the agent's task. So neither the
sender's ContextVars nor a Python object can travel with it. Yet a web handler that sets a request
id and calls `ask("Refund it", deps=database)` expects the tool to see both.

Each bus therefore keeps them here, by session and message id. They are never sent or stored.
ContextVars are copied when the agent accepts the message, and are kept until it has finished.
Deps are only lent, while a client waits for the reply, because their owner may close them after
that. A call that needs them later gets `GONE`, so that it does not run with other deps by mistake.
"""

import asyncio
import types
from collections.abc import Callable, Container, Coroutine, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import Context, copy_context
from typing import Any, TypeVar

from msgspec import Struct, field

T = TypeVar("T")
# An adapter's id and a session's.
_Key = tuple[str, str]

# A session that is unloaded here may finish on another replica, and then nothing here would ever
# remove its entry. So only this many such entries are kept.
MAX_UNLOADED_SESSIONS = 10_000
# Stands for the deps that a message was sent with, when no client is lending them any more.
GONE = object()
_NOTHING_LENT = nullcontext()


class Caller(Struct, frozen=True):
    """A copy of the ContextVars that one message's sender had."""

    context: Context = field(default_factory=Context)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` with the sender's ContextVars, overridden by this task's, such as a span."""
        for variable, value in copy_context().items():
            self.context.run(variable.set, value)
        return await _stepping(self.context, work)


@types.coroutine
def _stepping(context: Context, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await `work` in `context` without leaving the current task.

    A new task could be given the context, but other tasks would then run before it started.
    """
    step: Callable[[Any], Any] = work.send
    value = None
    while True:
        try:
            waiting_for = context.run(step, value)
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            value = None  # An exception's traceback holds this frame.
        try:
            step, value = work.send, (yield waiting_for)
        except BaseException as error:
            step, value = work.throw, error


class Callers:
    """The ContextVars and deps of the unfinished messages that were sent on one bus."""

    def __init__(self) -> None:
        self._sending: dict[asyncio.Task[Any] | None, Caller] = {}
        self._sessions: dict[_Key, dict[str, Caller]] = {}
        # The keys of `_sessions` that no agent has loaded, oldest first.
        self._unloaded: dict[_Key, None] = {}
        # For each message, the deps of each client that waits for it, oldest first.
        self._deps: dict[tuple[_Key, str], dict[object, object]] = {}

    def lending(self, key: _Key, message_id: str, deps: object) -> AbstractContextManager[None]:
        """During this block, the message's tools and hooks get `deps`. `None` lends nothing."""
        return _NOTHING_LENT if deps is None else self._lending(key, message_id, deps)

    @contextmanager
    def _lending(self, key: _Key, message_id: str, deps: object) -> Iterator[None]:
        lent, lender = self._deps.setdefault((key, message_id), {}), object()
        lent[lender] = deps
        try:
            yield
        finally:
            del lent[lender]
            if not lent:
                del self._deps[key, message_id]

    def deps(self, key: _Key, message_id: str, default: object = None) -> object:
        """The deps that a client is lending to this message now, or else `default`."""
        lent = self._deps.get((key, message_id))
        return next(iter(lent.values())) if lent else default

    @contextmanager
    def sending(self) -> Iterator[None]:
        """A client sends a message in this block, so that `sender` can find its ContextVars.

        It finds them by the current task: a handler on the same bus runs in the sender's task.
        """
        task = asyncio.current_task()
        self._sending[task] = Caller(copy_context())
        try:
            yield
        finally:
            self._sending.pop(task, None)

    def sender(self) -> Caller:
        """Who sent the request that is being handled. Only a client on this bus has ContextVars."""
        return self._sending.get(asyncio.current_task()) or Caller()

    def accept(self, key: _Key, message_id: str, sender: Caller) -> None:
        """Called by the agent: keep the sender's ContextVars."""
        self._sessions.setdefault(key, {})[message_id] = sender

    def of(self, key: _Key, message_id: str) -> Caller:
        """A message's sender. If it was sent from another process, it has no ContextVars."""
        callers = self._sessions.setdefault(key, {})
        return callers.get(message_id) or callers.setdefault(message_id, Caller())

    def keep(self, key: _Key, unfinished: Container[str], *, loaded: bool = True) -> None:
        """Keep the senders of a session's `unfinished` messages, and forget the rest."""
        self._unloaded.pop(key, None)
        callers = self._sessions.pop(key, {})
        # An unloaded session needs no entry for a sender that has no ContextVars.
        kept = {
            message_id: caller
            for message_id, caller in callers.items()
            if message_id in unfinished and (loaded or caller.context)
        }
        if kept:
            self._sessions[key] = kept
            if not loaded:
                self._unloaded[key] = None
        if len(self._unloaded) > MAX_UNLOADED_SESSIONS:
            self.keep(next(iter(self._unloaded)), ())
