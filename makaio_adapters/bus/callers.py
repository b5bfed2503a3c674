"""What a message's sender shares with this process's tools and hooks, and never sends."""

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

# A session that another replica finishes never comes back to release its callers.
MAX_UNLOADED_SESSIONS = 10_000
# In place of the deps of a message that had its own, once nobody lends them.
GONE = object()
_NOTHING_LENT = nullcontext()


class Caller(Struct, frozen=True):
    """The sender of one message."""

    context: Context = field(default_factory=Context)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Do the work with the sender's ContextVars. Those of this task, such as a span, win."""
        for variable, value in copy_context().items():
            self.context.run(variable.set, value)
        return await _stepping(self.context, work)


@types.coroutine
def _stepping(context: Context, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Run each step in the context. A new task would too, but other tasks would run before it."""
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
    """The senders of the unfinished messages that were both sent and accepted on one bus."""

    def __init__(self) -> None:
        self._sending: dict[asyncio.Task[Any] | None, Caller] = {}
        self._sessions: dict[_Key, dict[str, Caller]] = {}
        # The keys of `_sessions` that no agent has loaded, oldest first.
        self._unloaded: dict[_Key, None] = {}
        # For each message, the deps of each client that waits for it, oldest first.
        self._deps: dict[tuple[_Key, str], dict[object, object]] = {}

    def lending(self, key: _Key, message_id: str, deps: object) -> AbstractContextManager[None]:
        """The message's tools and hooks get these deps, if there are any, during this block."""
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
        """The deps that are lent to a message now."""
        lent = self._deps.get((key, message_id))
        return next(iter(lent.values())) if lent else default

    @contextmanager
    def sending(self) -> Iterator[None]:
        """The client sends a message in this block. A handler on this bus runs in the same task."""
        task = asyncio.current_task()
        self._sending[task] = Caller(copy_context())
        try:
            yield
        finally:
            self._sending.pop(task, None)

    def accept(self, key: _Key, message_id: str) -> None:
        """Note who is sending this message, if it is a client on this bus."""
        caller = self._sending.get(asyncio.current_task())
        self._sessions.setdefault(key, {})[message_id] = caller or Caller()

    def of(self, key: _Key, message_id: str) -> Caller:
        """A message's sender. One that is not known has no ContextVars."""
        callers = self._sessions.setdefault(key, {})
        return callers.get(message_id) or callers.setdefault(message_id, Caller())

    def keep(self, key: _Key, unfinished: Container[str], *, loaded: bool = True) -> None:
        """Forget the senders of a session's other messages."""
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
