"""The parked calls of the gateway's threads: listing, watching and answering them."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing, suppress

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.client.pages import pages
from makaio_adapters.client.reply import answerable
from makaio_adapters.client.retry import request_with_retry
from makaio_adapters.client.whole import request_whole, with_arguments
from makaio_adapters.ids import agent_of
from makaio_contracts.adapter import PageSize
from makaio_contracts.base import Json, Payload

from ..access.permissions import checked_answer, may_see
from ..errors import HttpError, invalid
from ..http.context import Context
from ..http.routing import Route
from ..http.sse import EventStream, frame
from ..served import ConnectedAgent
from ..threads.thread import session_prefix

# A stream reads the list again after each of these events, but at most once in this interval.
_CHANGES = (c.Decided, c.Paused, c.Resumed, c.Complete, c.Rewound, c.SessionClosed)
_MIN_INTERVAL_SECONDS = 0.2


class ApprovalsQuery(Payload, frozen=True):
    """`limit` counts threads, and `after` is the `next` of the page before."""

    after: str | None = None
    limit: PageSize = 100


async def list_approvals(ctx: Context, query: ApprovalsQuery) -> c.ApprovalList:
    """A page of the parked calls that the caller may see. A sub-agent's are in `waitingOn`."""
    # An adapter's own cursor could name a session that the caller may not see.
    after, agents = query.after or "", sorted(ctx.agents, key=session_prefix)
    if after and not (after.isprintable() and after.startswith(tuple(map(session_prefix, agents)))):
        raise invalid("after must be the next of an earlier page.")
    found: list[c.Approval] = []
    threads: set[str] = set()
    for agent in agents:
        start = session_prefix(agent)
        if after > start and not after.startswith(start):
            continue
        async with aclosing(_visible(ctx, agent, after=max(after, _scope(ctx, agent)))) as calls:
            async for call in calls:
                threads.add(call.session_id)
                if len(threads) > query.limit:
                    return c.ApprovalList(found, found[-1].session_id)
                found.append(call)
    return c.ApprovalList(found)


async def watch_approvals(ctx: Context, query: ApprovalsQuery) -> EventStream:
    """The event `approvals` with that page, at once and whenever it changes."""
    return EventStream(ctx, _changes(ctx, query))


async def answer_approval(ctx: Context, body: c.Resolution) -> c.Resolved:
    """Answer a parked call. The first answer wins."""
    agent, approval_id = ctx.agent(), ctx.request.path_params["approval"]
    approval = await _find(ctx, agent, approval_id)
    decision = checked_answer(ctx.caller, agent.served, approval, body)
    await agent.resolve(approval, decision, by=ctx.caller.subject)
    return c.Resolved(success=True, outcome="runs")


async def send_signal(ctx: Context) -> c.Signalled:
    """For operators: have the calls that are deferred on this signal judged again."""
    agent, signal = ctx.agent(), ctx.request.path_params["signal"]
    ctx.require("operator")
    # Session by session, since other agents may share the adapter.
    parked = answerable([each async for each in _visible(ctx, agent)])
    sessions = {(each.adapter_id, each.session_id) for each in parked if each.signal == signal}
    resumed = 0
    for adapter_id, session_id in sessions:
        fields = {"adapterId": adapter_id, "sessionId": session_id, "signal": signal}
        resumed += (await request_with_retry(agent.bus, c.SignalApprovals, fields)).resumed
    return c.Signalled(resumed)


def _scope(ctx: Context, agent: ConnectedAgent) -> str:
    """The prefix of the sessions whose calls the caller might see."""
    staff = "approver" in ctx.caller.roles or "operator" in ctx.caller.roles
    return session_prefix(agent, None if staff else ctx.caller.subject)


async def _visible(
    ctx: Context, agent: ConnectedAgent, after: str | None = None, approval_id: str | None = None
) -> AsyncGenerator[c.Approval, None]:
    """The parked calls that the caller may see, in the order of their sessions' ids."""
    prefix = _scope(ctx, agent)
    fields: Json = {"adapterId": agent.adapter_id, "approvalId": approval_id}
    if prefix != session_prefix(agent):
        fields["principal"] = ctx.caller.subject

    async def ask(cursor: str | None) -> c.ApprovalList:
        return await request_whole(agent.bus, c.ListApprovals, fields | {"after": cursor or after})

    async for page in pages(ask):
        ours = [each for each in page.approvals if each.session_id.startswith(prefix)]
        for call in await with_arguments(agent.bus, ours):
            seen = [each for each in answerable([call]) if may_see(ctx.caller, each)]
            if seen:
                yield replace(call, waiting_on=seen) if call.waiting_on else call


async def _find(ctx: Context, agent: ConnectedAgent, approval_id: str) -> c.Approval:
    # A sub-agent's approval is found only through its parent's.
    for only in (approval_id, None):
        for each in answerable([call async for call in _visible(ctx, agent, approval_id=only)]):
            if each.approval_id == approval_id:
                return each
    if await _was_open(ctx, agent, approval_id):
        raise HttpError(409, "approval_resolved", "This call no longer waits for an answer.")
    raise HttpError(404, "unknown_approval", "You have no approval with this id.")


async def _was_open(ctx: Context, agent: ConnectedAgent, approval_id: str) -> bool:
    """Whether the id belongs to a thread that the caller might see, and is no longer pending."""
    ids = {"adapterId": agent.adapter_id}
    try:
        found = await agent.bus.request(c.GetAgent, ids | {"agentId": agent_of(approval_id)})
    except BusError:
        return False
    listed = await agent.bus.request(c.ListApprovals, ids | {"approvalId": approval_id})
    return found.agent.session_id.startswith(_scope(ctx, agent)) and not listed.approvals


async def _changes(ctx: Context, query: ApprovalsQuery) -> AsyncGenerator[bytes, None]:
    changed, sent = asyncio.Event(), b""
    prefixes = tuple(_scope(ctx, agent) for agent in ctx.agents)

    def note(event: c.AgentEvent) -> None:
        if event.session_id.startswith(prefixes):
            changed.set()

    with ExitStack() as stack:
        for bus in {agent.bus for agent in ctx.agents}:
            for subject in _CHANGES:
                stack.enter_context(bus.on(subject, note, on_gap=lambda _: changed.set()))
            await bus.flush()
        while True:
            changed.clear()
            if (latest := frame(await list_approvals(ctx, query), "approvals")) != sent:
                yield (sent := latest)
            await asyncio.sleep(_MIN_INTERVAL_SECONDS)
            # A call of a session that is not loaded expires without an event.
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), 60)


ROUTES = [
    Route("GET", "/approvals", list_approvals),
    Route("GET", "/approvals/events", watch_approvals, replies=[c.ApprovalList]),
    Route("POST", "/agents/{agent}/approvals/{approval}", answer_approval),
    Route("POST", "/agents/{agent}/signals/{signal}", send_signal),
]
