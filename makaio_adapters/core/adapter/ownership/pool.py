"""An adapter's loaded agents: finds, loads and drains them.

Any replica may get a request for any session, but only one may work on a session at a time. For
example, a message for "s" arrives here. If "s" is loaded here, its agent gets the message. If its
head names another replica whose lease is in force, the request is forwarded. Otherwise this
replica claims "s", by appending a `loaded` record.

There is no lock: if two replicas claim a session, the second append conflicts. That raises
`OwnershipLost`, and `serve` starts again. A replica can also lose a session without knowing, so
it sends no answer until an append or the stored head has shown that the session is still its own.

A forwarded request may be read late. For example, its owner is frozen, so the sender takes the
session over and refuses the request. The old owner must not then carry it out. So it is served
only under the claim that its sender saw, and only its sender tries again.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from makaio_adapters.bus import BusError
from makaio_adapters.bus.tasks import repeat
from makaio_adapters.ids import agent_of
from makaio_adapters.stores import Head, StoreError
from makaio_contracts import (
    Done,
    Interrupt,
    MessageResult,
    ReportLateResult,
    Request,
    ResolveApproval,
    SignalApprovals,
    StartAgent,
)
from makaio_contracts.adapter import Forward

from ...agent.agent import Agent
from ...agent.reads import is_read, needs_no_agent
from ...agent.task import start_task
from ...errors import OwnershipLost, StorageError
from ...session.options import configured
from ...session.runtime import Runtime
from ...state import records as r
from ..factory import AgentMaker
from ..stored.cache import JournalCache, JournalReader
from ..stored.heads import agent_head, session_head
from ..stored.owners import check_owner
from .interrupts import InterruptAttempt
from .replica import Replica, Unanswered

Q = TypeVar("Q", bound=Request[Any])

_TRIES = 8
# These may settle an unknown outcome, so they load even a stopped session that has one.
_SETTLING = (ResolveApproval, ReportLateResult, SignalApprovals)
# How long a stopped turn has to clean up and store its end before its task is cancelled.
_UNWIND_SECONDS = 10


class AgentPool:
    """The sessions that this replica has loaded."""

    def __init__(self, runtime: Runtime, replica: Replica, make_agent: AgentMaker) -> None:
        self.make_agent = make_agent
        self.journals = JournalCache(runtime.store)
        self._runtime = runtime
        self._store = runtime.store
        self._adapter_id = runtime.adapter_id
        self._sessions: dict[str, Agent] = {}
        self._agents: dict[str, Agent] = {}
        self.closing = self._lease_lapsed = False
        self._replica = replica
        self.replica_id = replica.id

    def loaded(self, agent_id: str) -> Agent | None:
        """The agent, if it is in this process's memory."""
        return self._agents.get(agent_id)

    def has(self, session_id: str) -> bool:
        """Whether the session is in this process's memory."""
        return session_id in self._sessions

    @property
    def busy_in_background(self) -> bool:
        """Whether a background call, or the turn after one, is running. Any thread may ask."""
        return any(each.busy_in_background for each in list(self._sessions.values()))

    async def serve(self, request: Q, act: Callable[[Agent, Q], Awaitable[Any]]) -> Any:
        """Act on an agent, loading it first or passing the request to its owner if necessary."""
        # The last try that may have had an effect. An interrupt is not safe to repeat.
        tried: InterruptAttempt | None = None
        for _ in range(_TRIES):
            with suppress(OwnershipLost):
                found = await self._find(request)
                if isinstance(found, Head) and not await self._has_live_owner(found):
                    found = await self._load(found, request)
                if tried and isinstance(request, Interrupt) and not request.message_id:
                    if isinstance(found, Agent):
                        await found.sync()  # After our claim, the last owner can store nothing.
                    if await tried.took_effect(self._store, self._adapter_id):
                        return Done(success=True)
                if isinstance(found, Agent):
                    tried = InterruptAttempt(
                        found.session_id, self.replica_id, found.journal.stored_length
                    )
                    return await self._answer(found, request, act)
                try:
                    return await self._replica.forward(found, request)
                except OwnershipLost as error:
                    unanswered = isinstance(error, Unanswered)
                    tried = InterruptAttempt(
                        found.session_id, found.owner, found.length, unanswered
                    )
        raise BusError("session_busy", "The session's owner keeps changing. Try again.")

    async def serve_forwarded(
        self, forward: Forward, request: Q, act: Callable[[Agent, Q], Awaitable[Any]]
    ) -> Any:
        """Act on an agent for another replica, if the session has been ours since that looked."""
        seen = forward.journal_id, forward.length
        with suppress(OwnershipLost):
            found = await self._find(request)
            if isinstance(found, Head):
                if (found.journal_id, found.length) == seen:
                    # We dropped it without storing a release, so no other replica may load it.
                    return await self._answer(await self._load(found, request), request, act)
            elif found.journal.was_claimed_within(*seen):
                return await self._answer(found, request, act)
            elif not found.journal.claimed:
                await found.sync()  # So that the sender's next try sees our claim.
        raise BusError("not_owner", "The session has moved to another replica.")

    async def _answer(
        self, agent: Agent, request: Q, act: Callable[[Agent, Q], Awaitable[Any]]
    ) -> Any:
        """Run `act`, and pass on its answer or error only if the session is still ours."""
        length = agent.state.length
        try:
            # Anyone may start a new session under the id of one that is being deleted.
            if not (agent.journal.facts.deleted and isinstance(request, StartAgent)):
                check_owner(request, agent.state.options)
            answer = await act(agent, request)
        except StorageError:
            raise
        except BusError:
            await agent.sync()  # The refusal may be due to a record that is not stored yet.
            await self._check_still_owned(agent, length)
            raise
        try:
            await self._check_still_owned(agent, length)
        except StoreError:
            # An outcome does not change, and `pending` only tells the caller to ask again.
            if not isinstance(answer, MessageResult) or answer.status == "paused":
                raise
        return answer

    async def _check_still_owned(self, agent: Agent, length: int) -> None:
        """Raise `OwnershipLost` unless the session has been ours since it had `length` records.

        If we have stored a record since, it has. Otherwise the stored head is read. Our lease is no
        proof, because a replica that once saw it lapse may store its claim much later.
        """
        if agent.journal.stored_length > length or not (agent.task and self._store.durable):
            return
        if not agent.journal.claimed:
            await agent.sync()
        head = await self._store.head(self._adapter_id, agent.session_id)
        if agent.state.owner is None:
            await asyncio.wait([agent.task])  # If it stores its release, the session was ours.
        if not agent.unloading and not (head and head.owner == self.replica_id):
            agent.disown()
        if agent.unloading and agent.journal.stored_length <= length:
            raise OwnershipLost

    async def _find(self, request: Request[Any]) -> Agent | Head:
        """The request's agent if it is in this process, or else its session's head."""
        agent_id, session_id = _addressee(request)
        agent = self.loaded(agent_id) or self._sessions.get(session_id)
        if agent and agent.unloading and agent.task:
            await asyncio.wait([agent.task])
        elif agent:
            return agent
        if agent_id:
            return await agent_head(self._store, self._adapter_id, agent_id)
        return await session_head(self._store, self._adapter_id, session_id)

    async def _has_live_owner(self, head: Head) -> bool:
        return bool(head.owner and await self._replica.alive({head.owner}))

    async def load(self, head: Head) -> None:
        """Claim a session that has no live owner, even a stopped one."""
        await self._load(head, None, even_if_stopped=True)

    async def _load(self, head: Head, request: object, *, even_if_stopped: bool = False) -> Agent:
        shared = await self.journals.read(head) if is_read(request) else None
        read_only = shared is not None and needs_no_agent(request, shared.state, head)
        # An agent that may be claimed changes its state, so it cannot share that.
        journal = shared if shared and read_only else await JournalReader(self._store).read(head)
        state = journal.state
        if head.session_id in self._sessions or not state.length or state.owner != head.owner:
            raise OwnershipLost
        check_owner(request, state.options)  # Before the claim, so that a refusal stores nothing.
        agent = self.make_agent(head.session_id, state, state.options)
        agent.journal.facts = journal.facts
        settling = state.approvals and isinstance(request, _SETTLING)
        if not read_only and (state.status != "closed" or settling or even_if_stopped):
            today = configured(self._runtime, state, state.own) if state.own else []
            self.claim(agent, r.Loaded(self.replica_id), *today)
        elif read_only and head != await self._store.head(self._adapter_id, head.session_id):
            raise OwnershipLost  # It changed while it was being read.
        return agent

    def claim(self, agent: Agent, *records: r.Record) -> None:
        """Make the agent this replica's by writing these records, and start its task."""
        if self.closing:
            raise BusError("adapter_closing", "The adapter is shutting down. Try again.")
        if agent.session_id in self._sessions:
            raise OwnershipLost
        self.journals.forget(self._adapter_id, agent.session_id)
        agent.write(*records)
        start_task(agent, self._forget)
        self._sessions[agent.session_id] = self._agents[agent.state.agent_id] = agent

    def _forget(self, agent: Agent) -> None:
        del self._sessions[agent.session_id]
        if self._agents.get(agent.state.agent_id) is agent:
            del self._agents[agent.state.agent_id]

    async def keep_lease(self) -> None:
        """Renew the lease for ever."""
        await asyncio.sleep(self._replica.interval)
        failure = "The lease could not be renewed"
        await repeat(self._renew, self._replica.interval, failure, adapter_id=self._adapter_id)

    async def _renew(self) -> None:
        if not await self._replica.renew():
            self._lease_lapsed = True

    async def unload_taken(self) -> None:
        """If our lease has lapsed, stop work on the sessions that others took meanwhile."""
        if not self._lease_lapsed:
            return
        for agent in list(self._sessions.values()):
            with suppress(OwnershipLost):
                await self._check_still_owned(agent, agent.state.length)
        self._lease_lapsed = False

    async def close(self, drain: float) -> None:
        """Let running turns finish for `drain` seconds, then suspend or cancel the rest."""
        self.closing = True
        try:
            steps: list[tuple[Callable[[Agent], None], float]] = [
                (lambda agent: agent.drain(drain), drain),
                (Agent.suspend, _UNWIND_SECONDS),
            ]
            for step, seconds in steps:
                for agent in list(self._sessions.values()):
                    step(agent)
                if tasks := self._tasks():
                    await asyncio.wait(tasks, timeout=seconds)
        finally:
            for task in (tasks := self._tasks()):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self.journals.clear()

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [agent.task for agent in self._sessions.values() if agent.task]


def _addressee(request: Any) -> tuple[str, str]:
    """The agent id or the session id that a request is for. The other is empty."""
    if isinstance(request, ResolveApproval):
        return agent_of(request.approval_id) or "-", ""
    if session_id := getattr(request, "session_id", None):
        return "", session_id
    return request.agent_id, ""
