"""Registers an adapter's request handlers on the bus."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.bus.paging import page_of
from makaio_adapters.ids import new_id
from makaio_adapters.stores import StoreError
from makaio_contracts.adapter import Forward, Forwarded, ReadOverflow
from makaio_contracts.semantic import ToolApproval

from ..agent import admission, commands, reads, rewind
from ..agent.agent import Agent
from ..agent.direct import call_tool
from ..agent.retry import retry
from ..agent.update_turn import update_turn
from ..calls.gate import forward_to_approver, unknown_approval
from ..errors import TurnError, store_failure
from ..session.features import check_request, check_session, unsupported
from ..session.inputs import has_model
from ..session.options import in_force
from ..session.runtime import Runtime
from ..state.state import State
from .infer import infer
from .overflow import Overflows
from .ownership.pool import AgentPool
from .retention import Retention
from .start import AgentStarter
from .stored import journals, moving
from .stored.agents import get_agent, list_agents
from .stored.heads import unknown
from .stored.serve import PAGED_READS, REPORTS

_WithMessage = TypeVar("_WithMessage", c.StartAgent, c.SendMessage)
_AGENT_REQUESTS: dict[type[c.Request[Any]], Callable[..., Awaitable[Any]]] = {
    c.SendMessage: admission.send,
    c.CallTool: call_tool,
    c.Interrupt: commands.interrupt,
    c.UpdateTurn: update_turn,
    c.RetryTurn: retry,
    c.Rewind: rewind.rewind,
    c.Compact: commands.compact,
    c.StopAgent: commands.stop,
    c.ReportLateResult: commands.take_late_result,
    c.ChangeModel: commands.change_model,
    c.GetHistory: reads.history,
    c.GetSessionHistory: reads.history,
    c.GetResult: reads.result,
}
_STORED_PAGES = PAGED_READS | {c.ListAgents: list_agents}


class RequestHandlers:
    """Routes requests about a session to its agent, and the others to their own handlers."""

    def __init__(self, runtime: Runtime, pool: AgentPool, retention: Retention) -> None:
        self._runtime = runtime
        self._pool = pool
        self._store = runtime.store
        self._adapter_id = runtime.adapter_id
        self._overflows = Overflows(runtime.bus, pool.replica_id)
        self._retention = retention
        # What a session's owner does for each request. Only this part is ever forwarded.
        self._acts: dict[type[c.Request[Any]], Callable[[Agent, Any], Awaitable[Any]]] = {
            **{cls: partial(act, runtime) for cls, act in _AGENT_REQUESTS.items()},
            c.StartAgent: self._attach,
            c.ResolveApproval: partial(commands.resolve, runtime),
            c.SignalApprovals: partial(commands.signal, runtime),
            c.SetTenant: self._move,
            c.DeleteSession: retention.delete_loaded,
        }

    def register(self) -> ExitStack:
        """Start answering, until the stack is closed."""
        runtime, bus, own = self._runtime, self._runtime.bus, {"adapter_id": self._adapter_id}
        handlers: dict[Any, Callable[..., Awaitable[Any]]] = {
            **dict.fromkeys(_AGENT_REQUESTS, self._to_agent),
            c.StartAgent: self._start,
            c.ResolveApproval: self._resolve,
            c.SignalApprovals: self._signal,
            c.SetTenant: self._set_tenant,
            c.DeleteSession: self._retention.delete,
            **dict.fromkeys(_STORED_PAGES, self._stored_page),
            **{cls: partial(report, bus, self._pool.journals) for cls, report in REPORTS.items()},
            c.GetAgent: partial(get_agent, self._store),
            c.FetchResult: partial(journals.fetch_result, self._pool.journals),
            c.GetCapabilities: self._capabilities,
            c.ListModels: self._list_models,
            c.ListAgentTools: self._list_tools,
            c.Infer: partial(infer, runtime),
        }
        with ExitStack() as stack:
            keep = stack.enter_context
            for subject, handler in handlers.items():
                keep(bus.handle(subject, partial(self._answer, handler), 0, **own))
            keep(bus.handle(Forward, self._forwarded, replica_id=self._pool.replica_id))
            stack.callback(self._overflows.close)
            keep(bus.handle(ReadOverflow, self._overflows.read, replica_id=self._pool.replica_id))
            keep(
                runtime.namespace.handle(
                    ToolApproval, partial(forward_to_approver, runtime), 0, **own
                )
            )
            keep(
                bus.on(c.ToolProgress, self._progress, on_gap=_ignore, adapter_id=self._adapter_id)
            )
            return stack.pop_all()

    async def _answer(self, handler: Callable[[Any], Awaitable[Any]], request: object) -> Any:
        """A handler's reply, made to fit. A store's or a provider's failure is a `BusError`."""
        check_request(self._runtime.driver, request)
        try:
            return self._overflows.fit(await handler(request))
        except StoreError as error:
            raise store_failure(error) from error
        except TurnError as error:
            raise BusError(error.category, str(error)) from None

    async def _forwarded(self, forward: Forward) -> Forwarded:
        cls = c.SUBJECTS.get(forward.request_subject)
        if not (cls and issubclass(cls, c.Request) and cls in self._acts):
            raise BusError("invalid_request", f"{forward.request_subject!r} is never forwarded.")
        handler = partial(self._pool.serve_forwarded, forward, act=self._acts[cls])
        reply = await self._answer(handler, msgspec.convert(forward.request, cls))
        return Forwarded(msgspec.to_builtins(reply))

    async def _stored_page(self, request: Any) -> Any:
        read = _STORED_PAGES[type(request)]
        return await read(self._store, request, self._runtime.bus.max_payload)

    async def _start(self, request: c.StartAgent) -> c.AgentStarted:
        if request.initial_message is not None:
            request = _with_message_id(request)
        return await AgentStarter(self._runtime, self._pool, request).run()

    async def _attach(self, agent: Agent, request: c.StartAgent) -> c.AgentStarted:
        return await AgentStarter(self._runtime, self._pool, request).attach(agent, request)

    async def _to_agent(self, request: Any) -> Any:
        if type(request) is c.SendMessage:
            request = _with_message_id(request)
        elif type(request) is c.CallTool:
            request = replace(request, call_id=request.call_id or new_id("call"))
        return await self._pool.serve(request, self._acts[type(request)])

    async def _set_tenant(self, request: c.SetTenant) -> c.Done:
        move = partial(self._to_agent, request)
        return await moving.set_tenant(self._runtime.bus, self._store, request, move)

    async def _move(self, agent: Agent, request: c.SetTenant) -> c.Done:
        if agent.journal.facts.deleted:
            raise unknown("session", request.session_id)
        if records := moving.records_to_move(agent.state, request):
            moved = replace(agent.state.next_options, tenant=request.new_tenant)
            check_session(self._runtime.driver, moved, agent.runtime.hooks)
            agent.write(*records)
        await agent.sync()

        def is_sent(call_id: str) -> bool:
            return bool((call := agent.state.find_call(call_id)) and call.stage == "dispatched")

        await moving.move_subagents(self._runtime.bus, self._store, request, is_sent)
        return commands.DONE

    async def _resolve(self, request: c.ResolveApproval) -> Any:
        try:
            return await self._to_agent(request)
        except BusError as error:
            if error.code == "unknown_agent":
                raise unknown_approval(request.approval_id) from None
            raise

    async def _signal(self, request: c.SignalApprovals) -> Any:
        if request.session_id:
            return await self._to_agent(request)
        resumed, missed = 0, []
        for head in await self._store.heads(self._adapter_id, parked=True, tenant=request.tenant):
            if any(approval.signal == request.signal for approval in head.approvals):
                try:
                    reply = await self._signal(replace(request, session_id=head.session_id))
                    resumed += msgspec.convert(reply, c.Signalled).resumed
                except (BusError, StoreError) as error:
                    # One bad session must not keep the signal from the others.
                    missed.append((head.session_id, error))
        if missed:
            session_id, why = missed[0]
            raise BusError(
                why.code if isinstance(why, BusError) else "storage",
                f"The signal woke {resumed} calls but missed {len(missed)} sessions, so send it "
                f"again. The first is {session_id!r}: {why}",
            )
        return c.Signalled(resumed)

    async def _capabilities(self, request: c.GetCapabilities) -> c.Capabilities:
        runtime = self._runtime
        needs_model = not has_model(in_force(runtime, c.SessionOptions()))
        return c.Capabilities(runtime.capabilities, [], unsupported(runtime.driver), needs_model)

    async def _list_models(self, request: c.ListModels) -> c.ModelList:
        models, limit = (
            await self._runtime.models.own.client.listed(),
            self._runtime.bus.max_payload,
        )
        return c.ModelList(*page_of(models, attrgetter("name"), request.after, limit))

    async def _list_tools(self, request: c.ListAgentTools) -> c.ToolList:
        runtime = self._runtime
        own = c.SessionOptions(
            toolsets=request.toolsets,
            allowed_tools=request.allowed_tools,
            disallowed_tools=request.disallowed_tools,
        )
        catalog = runtime.catalogs.of(State(options=in_force(runtime, own)))
        tools, limit = [each.info for each in catalog.tools.values()], runtime.bus.max_payload
        return c.ToolList(*page_of(tools, attrgetter("name"), request.after, limit))

    def _progress(self, event: c.ToolProgress) -> None:
        agent = self._pool.loaded(event.agent_id)
        call = agent and agent.state.find_call(event.tool_call_id)
        if agent and call and call.dispatched and not call.result:
            agent.events.publish(
                c.ToolOutput, call.about, tool_call_id=call.id, output=event.output
            )


def _with_message_id(request: _WithMessage) -> _WithMessage:
    """Assign the id before the first try, so that a retry cannot run the message again."""
    return request if request.message_id else replace(request, message_id=new_id("msg"))


def _ignore(gap: object) -> None:
    """Progress is for display, so missing some does no harm."""
