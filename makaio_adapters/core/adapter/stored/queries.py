"""The requests that are answered from the store, without loading a session."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import makaio_contracts as c
from makaio_adapters.bus.paging import RESERVED_BYTES, count_fitting, page_of
from makaio_adapters.ids import agent_of, now
from makaio_adapters.stores import Head
from makaio_adapters.stores.base import unstopped_filter

from ...agent.commands import stopped
from ...session.runtime import Runtime
from ..ownership.pool import unknown
from .deletion import is_deleted


async def get_agent(runtime: Runtime, request: c.GetAgent) -> c.AgentFound:
    """Describe an agent that has not been stopped."""
    head = await runtime.store.find(runtime.adapter_id, request.agent_id)
    if head is None or is_deleted(head):
        raise unknown("agent", request.agent_id)
    if head.status == "closed":
        raise stopped(head.agent_id, head.session_id)
    return c.AgentFound(_info(head))


async def list_agents(runtime: Runtime, request: c.ListAgents) -> c.AgentList:
    """A page of the agents that have not been stopped."""
    heads = await _heads(
        runtime,
        request.after,
        request.limit + 1,
        lambda head: head.status != "closed",
        **unstopped_filter(runtime.store),
    )
    agents = [_info(head) for head in heads[: request.limit]]
    count = count_fitting(agents, runtime.bus.max_payload - RESERVED_BYTES)
    after = heads[count - 1].session_id if count < len(heads) else None
    return c.AgentList(agents=agents[:count], next=after)


async def list_approvals(runtime: Runtime, request: c.ListApprovals) -> c.ApprovalList:
    """A page of whole sessions' parked calls, or of one session's if they fill it."""
    store, adapter_id = runtime.store, runtime.adapter_id
    after, first_call = _read_cursor(request.after)

    def wanted(head: Head) -> list[c.Approval]:
        return [
            approval
            for approval in head.approvals
            if request.approval_id in (None, approval.approval_id)
            and request.principal in (None, approval.principal)
            and request.to in (None, approval.to)
            and (approval.expires_at > now() or approval.kind == "subagent")
        ]

    def page_within(head: Head | None, at_end: str | None = None) -> c.ApprovalList:
        calls = wanted(head) if head else []
        page, rest = page_of(calls, attrgetter("approval_id"), first_call, runtime.bus.max_payload)
        return c.ApprovalList(page, _cursor(head.session_id, rest) if head and rest else at_end)

    if request.session_id:
        return page_within(await store.head(adapter_id, request.session_id))
    if request.approval_id:
        return page_within(await store.find(adapter_id, agent_of(request.approval_id)))
    if after and first_call:
        return page_within(await store.head(adapter_id, after), _cursor(after))
    heads = await _heads(runtime, after, request.limit + 1, wanted, parked=True)
    sessions = [wanted(head) for head in heads[: request.limit]]
    count = count_fitting(sessions, runtime.bus.max_payload - RESERVED_BYTES)
    at_end = _cursor(heads[count - 1].session_id) if count < len(heads) else None
    if count == 1:
        return page_within(heads[0], at_end)
    return c.ApprovalList([each for calls in sessions[:count] for each in calls], at_end)


def _cursor(session_id: str, first_call: str = "") -> str:
    """The place after a session, or with `first_call` the place of that call within it."""
    return f"{session_id}\n{first_call}" if first_call or "\n" in session_id else session_id


def _read_cursor(cursor: str | None) -> tuple[str | None, str]:
    session_id, separator, first_call = (cursor or "").rpartition("\n")
    return (session_id, first_call) if separator else (cursor, "")


async def _heads(
    runtime: Runtime,
    after: str | None,
    count: int,
    keep: Callable[[Head], object],
    **query: Any,
) -> list[Head]:
    """The next `count` heads that `keep` accepts, or as many as there are."""
    kept: list[Head] = []
    while len(kept) < count and (
        heads := await runtime.store.heads(runtime.adapter_id, after=after, limit=count, **query)
    ):
        kept += filter(keep, heads)
        after = heads[-1].session_id
    return kept[:count]


def _info(head: Head) -> c.AgentInfo:
    return c.AgentInfo(
        agent_id=head.agent_id,
        session_id=head.session_id,
        adapter_session_id=head.session_id,
        role=head.role,
        model=head.model,
        status=head.status,
    )
