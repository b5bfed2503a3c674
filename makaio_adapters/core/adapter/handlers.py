"""Registers an adapter's request handlers on the bus, and answers the list requests."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, replace

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.ids import agent_of, new_id, now
from makaio_adapters.stores import Head, StoreError
from makaio_contracts.adapter import Forward, Forwarded
from makaio_contracts.semantic import ToolApproval

from ..agent import requests
from ..errors import TurnError, store_failure
from ..session.approvals import unknown_approval
from ..session.runtime import Runtime
from .infer import infer
from .pool import AgentPool, unknown
from .start import AgentStarter

_WithMessage = TypeVar("_WithMessage", c.StartAgent, c.SendMessage)
_AGENT_REQUESTS: dict[type[c.Request[Any]], Callable[..., Awaitable[Any]]] = {
    c.SendMessage: requests.send,
    c.Interrupt: requests.interrupt,
    c.StopAgent: requests.stop,
    c.ChangeModel: requests.change_model,
    c.GetHistory: requests.history,
    c.GetResult: requests.result,
}


class RequestHandlers:
    """Routes requests about a session to its agent, and answers the others from the store."""

    def __init__(self, runtime: Runtime, pool: AgentPool) -> None:
        self._runtime = runtime
        self._pool = pool
        self._store = runtime.store
        self._adapter_id = runtime.adapter_id
        # These go to the replica that owns the session. `forwarded` prevents a second hop.
        self._routed: dict[type[c.Request[Any]], Callable[..., Awaitable[Any]]] = {
            **dict.fromkeys(_AGENT_REQUESTS, self._to_agent),
            c.StartAgent: self._start,
            c.ResolveApproval: self._resolve,
            c.SignalApprovals: self._signal,
        }

    def register(self) -> ExitStack:
        """Start answering, until the stack is closed."""
        runtime, bus, own = self._runtime, self._runtime.bus, {"adapter_id": self._adapter_id}
        handlers: dict[Any, Callable[..., Awaitable[Any]]] = self._routed | {
            c.ListAgents: self._list_agents,
            c.GetAgent: self._get_agent,
            c.ListApprovals: self._list_approvals,
            c.GetCapabilities: self._capabilities,
            c.ListModels: self._list_models,
            c.Infer: partial(infer, runtime),
        }
        with ExitStack() as stack:
            keep = stack.enter_context
            for subject, handler in handlers.items():
                keep(bus.handle(subject, partial(_with_bus_errors, handler), 0, **own))
            keep(bus.handle(Forward, self._forwarded, replica_id=self._pool.replica_id))
            keep(runtime.namespace.handle(ToolApproval, self._approve, 0, **own))
            keep(
                bus.on(c.ToolProgress, self._progress, on_gap=_ignore, adapter_id=self._adapter_id)
            )
            return stack.pop_all()

    async def _forwarded(self, forward: Forward) -> Forwarded:
        cls = c.SUBJECTS.get(forward.request_subject)
        if not (cls and issubclass(cls, c.Request) and cls in self._routed):
            raise BusError("invalid_request", f"{forward.request_subject!r} is never forwarded.")
        handler = partial(self._routed[cls], forwarded=True)
        reply = await _with_bus_errors(handler, msgspec.convert(forward.request, cls))
        return Forwarded(msgspec.to_builtins(reply))

    async def _start(self, request: c.StartAgent, forwarded: bool = False) -> Any:
        if request.initial_message is not None:
            request = _with_message_id(request)
        return await AgentStarter(self._runtime, self._pool, request).run(forwarded)

    async def _to_agent(self, request: Any, forwarded: bool = False) -> Any:
        if type(request) is c.SendMessage:
            request = _with_message_id(request)
        act = partial(_AGENT_REQUESTS[type(request)], self._runtime)
        return await self._pool.serve(request, act, agent_id=request.agent_id, forwarded=forwarded)

    async def _resolve(self, request: c.ResolveApproval, forwarded: bool = False) -> Any:
        agent_id = agent_of(request.approval_id) or "-"
        try:
            return await self._pool.serve(
                request,
                partial(requests.resolve, self._runtime),
                agent_id=agent_id,
                forwarded=forwarded,
            )
        except BusError as error:
            if error.code == "unknown_agent":
                raise unknown_approval(request.approval_id) from None
            raise

    async def _signal(self, request: c.SignalApprovals, forwarded: bool = False) -> Any:
        if session_id := request.session_id:
            return await self._pool.serve(
                request,
                partial(requests.signal, self._runtime),
                session_id=session_id,
                forwarded=forwarded,
            )
        resumed, missed = 0, []
        for head in await self._store.heads(self._adapter_id, parked=True):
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

    async def _list_agents(self, request: c.ListAgents) -> c.AgentList:
        heads, after = await self._page(request, lambda head: head.status != "closed")
        return c.AgentList(agents=[_info(head) for head in heads], next=after)

    async def _get_agent(self, request: c.GetAgent) -> c.AgentFound:
        if (head := await self._store.find(self._adapter_id, request.agent_id)) is None:
            raise unknown("agent", request.agent_id)
        if head.status == "closed":
            raise requests.stopped(head.agent_id, head.session_id)
        return c.AgentFound(_info(head))

    async def _list_approvals(self, request: c.ListApprovals) -> c.ApprovalList:
        def wanted(head: Head) -> list[c.Approval]:
            return [
                approval
                for approval in head.approvals
                if request.approval_id in (None, approval.approval_id)
                and request.principal in (None, approval.principal)
                and (approval.expires_at > now() or approval.kind == "subagent")
            ]

        if request.session_id:
            head = await self._store.head(self._adapter_id, request.session_id)
        elif request.approval_id:
            head = await self._store.find(self._adapter_id, agent_of(request.approval_id))
        else:
            heads, after = await self._page(request, wanted, parked=True)
            return c.ApprovalList([each for head in heads for each in wanted(head)], after)
        return c.ApprovalList(wanted(head) if head else [])

    async def _page(
        self,
        request: c.ListAgents | c.ListApprovals,
        keep: Callable[[Head], object],
        parked: bool = False,
    ) -> tuple[list[Head], str | None]:
        """A full page of the heads that `keep` accepts, and where the next page starts."""
        kept: list[Head] = []
        after, size = request.after, request.limit + 1
        while heads := await self._store.heads(
            self._adapter_id, after=after, limit=size, parked=parked
        ):
            kept += filter(keep, heads)
            if len(kept) >= size:
                return kept[: request.limit], kept[request.limit - 1].session_id
            after = heads[-1].session_id
        return kept, None

    async def _capabilities(self, request: c.GetCapabilities) -> c.Capabilities:
        return c.Capabilities(self._runtime.capabilities, [])

    async def _list_models(self, request: c.ListModels) -> c.ModelList:
        return c.ModelList(await self._runtime.models.listed())

    async def _approve(self, question: ToolApproval) -> c.Decision:
        bus, timeout = self._runtime.bus, self._runtime.config.approval_timeout
        try:
            return await bus.request(c.ToolApprove(**asdict(question)), timeout=timeout)
        except BusError as error:
            # The bus reports a nested request's error as `handler_error`, so raise a new one.
            raise BusError(error.code, error.message) from None

    def _progress(self, event: c.ToolProgress) -> None:
        agent = self._pool.loaded(event.agent_id)
        turn = agent and agent.state.turn
        call = turn and turn.calls.get(event.tool_call_id)
        if agent and call and call.dispatched and not call.result:
            agent.publish(c.ToolOutput, tool_call_id=call.id, output=event.output)


async def _with_bus_errors(handler: Callable[[Any], Awaitable[Any]], request: object) -> Any:
    """Run a handler, turning a store's or a provider's failure into a `BusError`."""
    try:
        return await handler(request)
    except StoreError as error:
        raise store_failure(error) from error
    except TurnError as error:
        raise BusError(error.category, str(error)) from None


def _with_message_id(request: _WithMessage) -> _WithMessage:
    """Assign the id before the first try, so that a retry cannot run the message again."""
    return request if request.message_id else replace(request, message_id=new_id("msg"))


def _ignore(gap: object) -> None:
    """Progress is for display, so missing some does no harm."""


def _info(head: Head) -> c.AgentInfo:
    return c.AgentInfo(
        agent_id=head.agent_id,
        session_id=head.session_id,
        adapter_session_id=head.session_id,
        role=head.role,
        model=head.model,
        status=head.status,
    )
