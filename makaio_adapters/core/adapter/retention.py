"""`session.delete`, and the option `keep_for`, which sends it for each idle session."""

from dataclasses import replace
from functools import partial

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.bus.tasks import repeat
from makaio_adapters.ids import now
from makaio_adapters.log import logger
from makaio_adapters.stores import Head, StoreError
from makaio_adapters.stores.codec import DamagedError
from makaio_adapters.stores.listing import Selection, place_of

from ..agent import commands
from ..agent.agent import Agent
from ..errors import OwnershipLost
from ..session.runtime import Runtime
from ..state import records as r
from .ownership.pool import AgentPool
from .stored.deletion import finish_delete
from .stored.heads import is_deleted
from .stored.titles import recent

_MAX_SWEEP_SECONDS = 60
_SWEPT_AT_ONCE = 1000


class Retention:
    """Deletes one adapter's sessions."""

    def __init__(self, runtime: Runtime, pool: AgentPool) -> None:
        self._runtime = runtime
        self._pool = pool
        self._store = runtime.store
        self._finish = partial(finish_delete, runtime.bus, runtime.store, runtime.adapter_id)

    async def delete(self, request: c.DeleteSession, forwarded: bool = False) -> c.Done:
        """Have the session's owner stop it, mark it as deleted and remove it."""
        try:
            head = await self._finish(request.session_id)
            if not (head and is_deleted(head)):
                await self._ask_owner(request, forwarded, existed=head is not None)
        except DamagedError:
            if request.if_idle_since is not None:
                raise
            # It cannot be loaded, so it cannot be marked.
            await self._store.delete(request.adapter_id, request.session_id)
        return commands.DONE

    async def _ask_owner(self, request: c.DeleteSession, forwarded: bool, *, existed: bool) -> None:
        try:
            await self._pool.serve(
                request, self._delete, session_id=request.session_id, forwarded=forwarded
            )
        except BusError as error:
            # An owner may have marked it and then died, so that the next try finds it deleted.
            if not (existed and error.code == "unknown_session"):
                raise
            await self._finish(request.session_id)

    async def _delete(self, agent: Agent, request: c.DeleteSession) -> c.Done:
        state, since = agent.state, request.if_idle_since
        updated_at = agent.journal.facts.updated_at or 0
        if since is not None and (state.busy or state.approvals or updated_at > since):
            raise BusError("session_active", "The session is not idle, so it was not deleted.")
        if not agent.task:
            self._pool.claim(agent, r.Loaded(self._pool.replica_id))
        agent.close("The session was deleted.")
        agent.write(r.Closed(deleted=True))
        await commands.stop(self._runtime, agent, None)
        head = await self._finish(agent.session_id)
        if agent.dirty and not (head and is_deleted(head)):
            raise OwnershipLost  # It was unloaded before its turn's end was stored.
        return commands.DONE

    async def keep_sweeping(self) -> None:
        """Keep deleting the sessions that have been idle for `keep_for` seconds."""
        if (keep_for := self._runtime.config.keep_for) is None:
            return
        await repeat(
            lambda: self._sweep(now() - int(min(keep_for * 1000, now()))),
            min(keep_for / 2, _MAX_SWEEP_SECONDS),
            "The store could not be searched for idle sessions",
            adapter_id=self._runtime.adapter_id,
        )

    async def _sweep(self, since: int) -> None:
        selection, adapter_id = Selection(before=(since, "")), self._runtime.adapter_id
        while heads := await recent(self._store, adapter_id, selection, _SWEPT_AT_ONCE):
            for head in heads:
                if head.wake_at != 0 and not head.approvals:
                    await self._expire(head, since)
            selection = replace(selection, before=place_of(heads[-1]))

    async def _expire(self, head: Head, since: int) -> None:
        request = c.DeleteSession(
            adapter_id=head.adapter_id, session_id=head.session_id, if_idle_since=since
        )
        try:
            await self.delete(request)
        except (BusError, StoreError) as error:
            # Whatever is wrong with one session, the others must still be deleted.
            if getattr(error, "code", None) not in ("session_active", "unknown_session"):
                log = logger(session_id=head.session_id)
                log.warning("An idle session could not be deleted", error=str(error))
