"""`adapter.startAgent`: creating, forking, resuming and opening sessions.

Two requests may open one new session at the same moment, on two replicas. Both find that it does
not exist, and both write its first record. The store takes only one.

So the loser attaches to the winner's session, as if it had found it. A request is checked in full
before it writes anything, so one that is refused leaves no session behind.
"""

import asyncio
from contextvars import Context

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.ids import new_id
from makaio_contracts.base import Json
from makaio_contracts.sessions import KEPT_SUFFIX

from ..agent import admission, commands
from ..agent.agent import Agent
from ..errors import OwnershipLost, TurnError
from ..history import Entry
from ..session.features import check_session
from ..session.inputs import (
    accepted,
    check_model,
    check_options,
    context_fault,
    entries_of,
    has_model,
    invalid,
)
from ..session.options import configured, given_context, in_force, opened_with, own_options
from ..session.runtime import Runtime
from ..session.screening import Screener
from ..state import records as r
from ..state.state import State
from .fork import forked
from .ownership.pool import AgentPool
from .stored.cache import JournalReader
from .stored.deletion import finish_delete
from .stored.heads import is_deleted, is_marker, kept_of, session_head, unknown
from .stored.owners import check_owner


class AgentStarter:
    """Handles one start request, which is checked in full before anything is written."""

    def __init__(self, runtime: Runtime, pool: AgentPool, request: c.StartAgent) -> None:
        self._runtime = runtime
        self._pool = pool
        self._request = request
        self._store = runtime.store
        self._message = None
        if request.mode in ("resume", "open", "find") and not request.session_id:
            raise invalid(f"The mode {request.mode} needs a `sessionId`.")
        if kept_of(request.session_id or "") is not None:
            raise invalid(f"A session's id may not end in {KEPT_SUFFIX}, as an audit's does.")
        if (request.mode == "fork") != (request.source_session_id is not None):
            raise invalid("The mode fork and `sourceSessionId` go together.")
        if request.mode == "find" and request.initial_message is not None:
            raise invalid("The mode find takes no `initialMessage`. Use the mode open.")
        if request.fork_point_message_id and request.mode != "fork":
            raise invalid("A `forkPointMessageId` needs the mode fork.")
        if request.delete_at and request.mode not in ("create", "fork"):
            raise invalid("A `deleteAt` needs the mode create or fork.")
        if request.reserved_until and (request.mode != "create" or request.delete_at):
            raise invalid("A `reservedUntil` needs the mode create, and no `deleteAt`.")
        extra = request.session_context or c.SessionContext()
        self._history = entries_of(extra.message_history or ())
        if request.initial_message is not None:
            first = c.SendMessage(
                adapter_id=request.adapter_id,
                agent_id="_",
                message=request.initial_message,
                message_id=request.message_id,
                session_context=c.SessionContext(turn_context=extra.turn_context),
            )
            self._message = accepted(runtime, first)
        elif extra.turn_context is not None:
            raise invalid("A `turnContext` belongs to a message: give it with one.")

    async def run(self) -> c.AgentStarted:
        """Start the agent, or attach to it."""
        try:
            return await self._start()
        except BusError as error:
            if error.code != "unknown_session" or self._request.mode != "open":
                raise
        return await self._start()  # It was deleted while it was being opened.

    async def _exists(self, session_id: str) -> bool:
        adapter_id = self._request.adapter_id
        head = await finish_delete(self._runtime.bus, self._store, adapter_id, session_id)
        return head is not None and not is_deleted(head)

    async def _start(self) -> c.AgentStarted:
        request = self._request
        session_id = request.session_id or new_id("session")
        exists = request.session_id and await self._exists(session_id)
        if request.mode not in ("resume", "find") and not exists:
            try:
                return await self._create(session_id)
            except OwnershipLost:
                pass  # Someone else created it first.
        if request.mode in ("create", "fork"):
            message = f"The session {session_id!r} exists. Use the mode `resume` or `open`."
            raise BusError("session_exists", message)
        started: c.AgentStarted = await self._pool.serve(request, self.attach)
        return started

    async def _create(self, session_id: str) -> c.AgentStarted:
        request, runtime = self._request, self._runtime
        source, big_results = await self._source()
        own = self._own(source)
        options, given = in_force(runtime, own), given_context(runtime, own)
        written = source.written.without(set(request.context or ()))
        self._check_context(source.context, written.over(given))
        agent_id, active = request.agent_id or new_id("agent"), source.active_agent
        state = State(
            agent_id=agent_id, options=options, given=given, written=written, active_agent=active
        )
        history = await self._screened_history(session_id, state)
        await self._check_id_is_free(session_id)
        try:
            runtime.catalogs.of(state)
        except TurnError as error:
            raise invalid(str(error)) from None
        opened = r.Opened(
            r.VERSION,
            agent_id,
            self._pool.replica_id,
            options,
            [*source.history, *history],
            written.values,
            source.active_agent,
            source.conversation.labels,
            source.conversation.checkpoints,
            [summary for _, summary in source.conversation.summaries],
            own,
            given,
            written.removed,
            source.conversation.calls_in_history(),
            source.conversation.refused,
            sources=source.sources,
            source_journals=source.source_journals,
            source_calls=tuple(sorted(source.source_calls)),
            doubted=tuple(sorted(source.doubted)),
        )
        agent = self._pool.make_agent(session_id, State(), options)
        expiry = [r.Abandoned(request.delete_at)] if request.delete_at else []
        reserved = [r.Reserved(request.reserved_until)] if request.reserved_until else []
        self._pool.claim(agent, opened, *big_results, *expiry, *reserved)
        return await self._begin(agent)

    async def _screened_history(self, session_id: str, state: State) -> list[Entry]:
        """The injected history, as `before_turn` leaves it. There is no agent yet to run that."""
        runtime, limit = self._runtime, state.limits.timeout_seconds
        if not (self._history and runtime.hooks.before_turn):
            return self._history
        sender = runtime.bus.callers.sender()
        screener = Screener(runtime, session_id, state, sender, state.agent_name)
        work = screener.history(self._history, self._message)
        try:
            # In a task, so that the hook gets only the ContextVars that the sender shares.
            return await asyncio.wait_for(asyncio.create_task(work, context=Context()), limit)
        except TimeoutError:
            raise TurnError("limit", admission.too_slow(limit)) from None

    async def _source(self) -> tuple[State, list[r.Record]]:
        """What a new session starts from, and the big results that its history refers to."""
        request, runtime = self._request, self._runtime
        if (source_id := request.source_session_id) is None:
            return State(), []
        head = await session_head(self._store, request.adapter_id, source_id)
        stored = await JournalReader(self._store).read(head)
        source, journal = stored.state, stored.records
        if not journal:
            raise unknown("session", source_id)
        check_owner(request, source.options)
        big_results = [r.decode(journal[position]) for position in source.big_results.values()]
        own = own_options(runtime, source)
        journal_id, point = stored.facts.journal_id, request.fork_point_message_id
        return forked(source, source_id, journal_id, own, point), big_results

    def _own(self, state: State) -> c.SessionOptions:
        """The session's own options, with this request's."""
        own = opened_with(own_options(self._runtime, state), self._request)
        runtime = self._runtime
        check_options(options := in_force(runtime, own))
        if is_marker(self._request.session_id or "") and not self._message:
            return own  # It only holds a value, so it needs no model and no feature.
        # The sessions of an agent that is defined without a model can still take direct calls.
        if has_model(options) or self._message or runtime.config.session_defaults is None:
            check_model(runtime, options)
        check_session(runtime.driver, options, runtime.hooks)
        return own

    def _check_context(self, old: Json, new: Json) -> None:
        if new and (fault := context_fault(self._runtime.bus, old, new)):
            raise invalid(f"The `context` was refused: {fault}")

    async def _check_id_is_free(self, session_id: str) -> None:
        if agent_id := self._request.agent_id:
            head = await self._store.find(self._request.adapter_id, agent_id)
            holder = self._pool.loaded(agent_id) or head
            if holder and holder.session_id != session_id:
                raise BusError("agent_exists", f"The agent id {agent_id} is taken. Choose another.")

    async def attach(self, agent: Agent, request: c.StartAgent) -> c.AgentStarted:
        """The owner's part of a request for a session that exists."""
        state = agent.state
        if agent.journal.facts.deleted:
            await commands.unload(self._runtime, agent)
            raise OwnershipLost
        if request.mode == "find":
            return self._started(agent)
        own = self._own(state)
        # `open` leaves the keys that a tool has written, since its callers repeat their context.
        again = request.context if request.mode == "resume" else None
        if request.context:
            written = state.written.without(set(again or ()))
            self._check_context(state.context, written.over(given_context(self._runtime, own)))
        if request.mode == "resume" and self._history:
            raise invalid(
                "On `resume`, give `messageHistory` with a message, in agent.sendMessage."
            )
        if state.closed_at:
            await self._reopen(agent)
        elif request.mode == "resume" and request.agent_id not in (None, state.agent_id):
            message = f"This session already has the agent {state.agent_id}. Use it, or stop it."
            raise BusError("session_active", message)
        if records := configured(self._runtime, state, own, again):
            agent.write(*records)
        return await self._begin(agent)

    async def _reopen(self, agent: Agent) -> None:
        if agent.task:
            await commands.unload(self._runtime, agent)
            raise OwnershipLost
        await self._check_id_is_free(agent.session_id)
        # A client may derive the id from the tenant, and a move changes no id.
        keeps_id = agent.state.was_moved and self._request.mode == "open"
        given = None if keeps_id else self._request.agent_id
        reopened = r.Reopened(given or agent.state.agent_id)
        self._pool.claim(agent, r.Loaded(self._pool.replica_id), reopened)

    async def _begin(self, agent: Agent) -> c.AgentStarted:
        if self._message:
            await admission.submit(self._runtime, agent, self._message)
        else:
            await agent.store_and_wake()
        return self._started(agent)

    def _started(self, agent: Agent) -> c.AgentStarted:
        return c.AgentStarted(
            success=True,
            agent_id=agent.state.agent_id,
            adapter_id=self._request.adapter_id,
            session_id=agent.session_id,
            adapter_session_id=agent.session_id,
            message_id=self._message.message_id if self._message else None,
        )
