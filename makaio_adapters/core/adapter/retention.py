"""`session.delete`, and the option `keep_for`, which sends it for each idle session."""

from functools import partial

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.bus.tasks import repeat
from makaio_adapters.ids import now
from makaio_adapters.log import logger
from makaio_adapters.stores import Head, StoreError
from makaio_adapters.stores.codec import DamagedError

from ..agent import commands
from ..agent.agent import Agent
from ..calls.subagents import wake_parent
from ..errors import OwnershipLost
from ..session.inputs import invalid
from ..session.runtime import Runtime
from ..state import records as r
from ..state.fold import fold
from ..state.state import State
from ..state.unknown import unsettled_tools
from .ownership.pool import AgentPool
from .ownership.waking import Waker
from .stored.cache import JournalReader
from .stored.deletion import finish_delete, selected_head
from .stored.heads import is_deleted, is_kept, is_marker
from .stored.kept import erase_kept, erase_selected
from .stored.left_notices import left_notices_id
from .stored.owners import is_for_anyone, selects
from .stored.subagents import read_subagents
from .sweeper import Sweeper

_MAX_SWEEP_SECONDS = 60
_UNSETTLED = "A call is running, or its outcome is unknown."
_UNREACHABLE = "A sub-agent cannot be reached, so it is not known whether it has started a call."


class Retention:
    """Deletes one adapter's sessions."""

    def __init__(self, runtime: Runtime, pool: AgentPool, waker: Waker) -> None:
        self._runtime = runtime
        self._pool = pool
        self._waker = waker
        self._store = runtime.store
        self._finish = partial(finish_delete, runtime.bus, runtime.store, runtime.adapter_id)

    async def delete(self, request: c.DeleteSession) -> c.Done:
        """Have the session's owner stop it, mark it as deleted and remove it."""
        if request.when_settled and not request.keep_audit:
            raise invalid("`whenSettled` needs `keepAudit`.")
        if request.not_before and not request.when_settled:
            raise invalid("`notBefore` needs `whenSettled`.")
        key = request.adapter_id, request.session_id
        # Only this kind of delete is also meant for what earlier ones have left.
        erase = not request.keep_audit and request.if_idle_since is None
        head = None
        try:
            if head := await selected_head(self._store, request):
                head = await self._finish(request.session_id, erase=erase)
            if head is None and erase and await erase_selected(self._store, request):
                return commands.DONE
            if not (head and is_deleted(head)):
                await self._ask_owner(request, head, erase=erase)
        except DamagedError:
            if not (erase and (head or is_for_anyone(request))):
                raise
            # It cannot be loaded, so it cannot be marked.
            if head:
                await erase_kept(self._store, *key, head)
            else:
                await erase_selected(self._store, request)
            await self._store.delete(*key)
        finally:
            self._pool.journals.forget_deleted(*key)
        return commands.DONE

    async def _ask_owner(self, request: c.DeleteSession, head: Head | None, *, erase: bool) -> None:
        try:
            await self._pool.serve(request, self.delete_loaded)
        except BusError as error:
            # An owner may have marked it and then died, so that the next try finds it deleted.
            if head is None or is_kept(head) or error.code != "unknown_session":
                raise
            await self._finish(request.session_id, erase=erase)
            if erase and selects(request, head):  # Another delete may have kept the audit.
                await erase_kept(self._store, head.adapter_id, head.session_id, head)

    async def delete_loaded(self, agent: Agent, request: c.DeleteSession) -> c.Done:
        """The owner's part of a delete."""
        state, since = agent.state, request.if_idle_since
        # This reads no sub-agent: the session could unload while a frozen one is waited for.
        if request.when_settled and (request.not_before > now() or not _is_settled(state)):
            self._claim(agent)
            agent.write(r.Abandoned(request.not_before))
            await agent.sync()
            return commands.DONE
        if request.keep_audit and (why := await self._why_unsettled(state)):
            raise BusError("call_in_progress", f"{why} Nothing was deleted. Try again later.")
        active = _is_active(state)
        updated_at = agent.journal.facts.updated_at or 0
        undelivered = state.notices and state.notices.undelivered
        if since is not None and (active or undelivered or updated_at > since):
            raise BusError("session_active", "The session is not idle, so it was not deleted.")
        if since is not None and state.reserved and state.kept_until > now():
            raise BusError("session_active", "The session is reserved, so it was not deleted.")
        self._claim(agent)
        agent.close("The session was deleted.")
        agent.write(r.Closed(deleted=True, keep_audit=request.keep_audit))
        await commands.unload(self._runtime, agent)
        if state.doubted:  # Its caller may list its unknown outcomes.
            await wake_parent(self._runtime.bus, state)
        try:
            head = await self._finish(agent.session_id)
        finally:
            self._pool.journals.forget_deleted(*agent.journal.key)
        if agent.dirty and not (head and is_deleted(head)):
            raise OwnershipLost  # It was unloaded before its turn's end was stored.
        if state.notices:
            await self._waker.wake(left_notices_id(agent.journal.facts.journal_id))
        return commands.DONE

    def _claim(self, agent: Agent) -> None:
        if not agent.task:
            self._pool.claim(agent, r.Loaded(self._pool.replica_id))

    async def _why_unsettled(self, state: State) -> str | None:
        """Why a user's delete must wait, if a call may be running or have an unknown outcome."""
        if _has_unsettled_call(state):
            return _UNSETTLED  # So no sub-agent that is out of reach is waited for.
        asked = _unstopped_subagents(state)
        found = await read_subagents(self._runtime.bus, JournalReader(self._store), asked)
        # The session itself may have gone on during the read.
        states = [state, *(fold(each.records) for each in found.journals)]
        started = any(each not in asked for each in _unstopped_subagents(state))
        if started or any(map(_has_unsettled_call, states)):
            return _UNSETTLED
        return _UNREACHABLE if found.missing else None

    async def keep_sweeping(self) -> None:
        """Keep deleting the sessions that have been idle for `keep_for` seconds."""
        if (keep_for := self._runtime.config.keep_for) is None:
            return
        sweeper = Sweeper(self._store, self._runtime.adapter_id, self._expire)
        await repeat(
            lambda: sweeper.sweep(now() - int(min(keep_for * 1000, now()))),
            min(keep_for / 2, _MAX_SWEEP_SECONDS),
            "The store could not be searched for idle sessions",
            adapter_id=self._runtime.adapter_id,
        )

    async def _expire(self, head: Head, since: int) -> bool:
        """Delete an old session, unless it is spared. False means that it must be tried again."""
        if head.approvals or head.timed:
            return True  # It will have changed by the time that it has neither.
        if head.wake_at == 0 or head.undelivered or head.orphans:
            return False
        request = c.DeleteSession(
            adapter_id=head.adapter_id, session_id=head.session_id, if_idle_since=since
        )
        try:
            if is_kept(head):
                # Its id may have a new session, which is not idle.
                if head == await self._store.head(head.adapter_id, head.session_id):
                    await self._store.delete(head.adapter_id, head.session_id)
            # A marker has its own time, before which others rely on it.
            elif not (is_marker(head.session_id) or await self._has_caller(head)):
                await self.delete(request)
        except (BusError, StoreError) as error:
            # Whatever is wrong with one session, the others must still be deleted.
            if getattr(error, "code", None) not in ("session_active", "unknown_session"):
                log = logger(session_id=head.session_id)
                log.warning("An idle session could not be deleted", error=str(error))
            return False
        return True

    async def _has_caller(self, head: Head) -> bool:
        """Whether it is a sub-agent of one of this adapter's sessions, and so goes with that."""
        if head.agent_id != head.session_id:
            return False
        parent = fold(await self._store.read(head.adapter_id, head.session_id, 0, 1)).options.parent
        if parent is None or parent.adapter_id != head.adapter_id:
            return False
        return await self._store.head(parent.adapter_id, parent.session_id) is not None


def _is_active(state: State) -> bool:
    return bool(state.busy or state.approvals or state.timed)


def _is_settled(state: State) -> bool:
    return not (_is_active(state) or _has_unsettled_call(state) or _unstopped_subagents(state))


def _has_unsettled_call(state: State) -> bool:
    """Whether this journal alone shows a call that runs or has an unknown outcome."""
    running = any(call.runnable for call in state.calls)
    return bool(running or state.new_orphans or unsettled_tools(state.approvals))


def _unstopped_subagents(state: State) -> list[c.SubAgent]:
    """The sub-agents that may have started a call without the session being told.

    A call stays parked while its sub-agent goes on, and an orphan reports only once it is stopped.
    """
    calls = [call for call in state.calls if call.delegated]
    calls += [each.call for each in state.orphans.values()]
    return [
        c.SubAgent(adapter_id=adapter_id, session_id=call.id, name=call.name, depth=1)
        for call in calls
        if (adapter_id := call.subagent_adapter)
    ]
