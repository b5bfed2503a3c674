"""`makaio sessions`, `makaio approvals` and `makaio audit`: the commands that inspect sessions."""

import getpass
import json
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import msgspec

import makaio_contracts as c
from makaio_adapters.bus import Bus, NoHandlerError
from makaio_adapters.client import whole
from makaio_adapters.core.state import records
from makaio_adapters.core.state.fold import fold
from makaio_adapters.core.state.state import State
from makaio_adapters.ids import now
from makaio_adapters.stores import Head, Store, StoreError

from .connect import make_bus, open_store, run_adapter_id
from .errors import BAD_INPUT, CommandError
from .text import clean, line, literal, moment, say, say_json, table, warn


@dataclass(frozen=True)
class Target:
    """Where to look: at a running adapter, or in a store."""

    store: str | None
    adapter_id: str | None
    bus: str | None = None

    @property
    def live(self) -> bool:
        """Whether to ask a running adapter. Given a store and no adapter id, read the store."""
        return bool(self.bus and (self.adapter_id or not self.store))

    @asynccontextmanager
    async def adapter(self) -> AsyncIterator[tuple[Bus, str]]:
        """The bus, and the id of the adapter on it."""
        if not self.adapter_id:
            message = "With a bus, name the adapter with --adapter-id, or its store with --store."
            raise CommandError(message, BAD_INPUT)
        try:
            async with make_bus(self.bus) as bus:
                yield bus, self.adapter_id
        except NoHandlerError:
            message = f"No adapter {self.adapter_id!r} is on the bus, so nothing was done."
            raise CommandError(f"{message} Start it, or check --adapter-id.") from None

    async def heads(self, store: Store, session_id: str | None, parked: bool = False) -> list[Head]:
        """All sessions, or only those with this id, ordered from oldest to newest update."""
        found: list[Head] = []
        for adapter_id in [self.adapter_id] if self.adapter_id else await store.adapters():
            if session_id is None:
                found += await store.heads(adapter_id, parked=parked)
            elif head := await store.head(adapter_id, session_id):
                found.append(head)
        if session_id is not None and not found:
            raise CommandError(
                f"The store has no session {session_id!r}. See makaio sessions list."
            )
        return sorted(found, key=lambda head: head.updated_at)

    @asynccontextmanager
    async def session(self, session_id: str) -> AsyncIterator[tuple[Store, Head]]:
        """The store, and the one session of this id."""
        async with open_store(self.store, create=False) as store:
            head, *others = heads = await self.heads(store, session_id)
            if others:
                ids = ", ".join(each.adapter_id for each in heads)
                message = f"Several adapters have that session. Choose with --adapter-id: {ids}"
                raise CommandError(message, BAD_INPUT)
            yield store, head


def user() -> str:
    """The name of the current user, for the audit record."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


async def list_sessions(target: Target, as_json: bool) -> None:
    """One row for each session."""
    if target.live:
        async with target.adapter() as (bus, adapter_id):
            agents = await _agents(bus, adapter_id)
        rows = [[each.session_id, each.status, each.model, "-", adapter_id] for each in agents]
        found: object = agents
    else:
        async with open_store(target.store, create=False) as store:
            found = heads = await target.heads(store, None)
        rows = [
            [h.session_id, h.status, h.model, moment(h.updated_at), h.adapter_id] for h in heads
        ]
    if as_json:
        say_json(found)
    else:
        table(["SESSION", "STATUS", "MODEL", "UPDATED", "ADAPTER"], rows)


async def _agents(bus: Bus, adapter_id: str) -> list[c.AgentInfo]:
    page = await bus.request(c.ListAgents(adapter_id=adapter_id))
    agents = page.agents
    while page.next:
        page = await bus.request(c.ListAgents(adapter_id=adapter_id, after=page.next))
        agents += page.agents
    return agents


async def show_session(target: Target, session_id: str, as_json: bool) -> None:
    """Print the conversation and its pending approvals."""
    state: State | c.History
    if target.live:
        async with target.adapter() as (bus, adapter_id):
            state = await _history(bus, adapter_id, session_id)
        messages = state.messages
    else:
        async with target.session(session_id) as (store, head):
            state = fold(await store.read(head.adapter_id, session_id))
        messages = [entry.message() for entry in state.history]
    if as_json:
        facts = {"status": state.status, "usage": state.usage, "approvals": state.approvals}
        say_json({"sessionId": session_id, **facts, "messages": messages})
        return
    for message in messages:
        say(f"{message.role}:")
        # Indent, so that a message's text cannot be mistaken for another message.
        for block in message.blocks:
            say("  " + clean(_describe(block)).replace("\n", "\n  "))
    for each in state.approvals:
        say(line(f"waiting: {each.approval_id} {each.kind} {each.tool_name} {literal(each.args)}"))


async def _history(bus: Bus, adapter_id: str, session_id: str) -> c.History:
    agents = {each.session_id: each.agent_id for each in await _agents(bus, adapter_id)}
    if session_id not in agents:
        raise CommandError(f"The adapter has no open session {session_id!r}. Try with --store.")
    messages: list[c.Message] = []
    while True:
        ids = {"adapterId": adapter_id, "agentId": agents[session_id]}
        page = await whole.get_history(bus, ids | {"offset": len(messages)})
        messages += page.messages
        if len(messages) >= page.total or not page.messages:
            return msgspec.structs.replace(page, messages=messages)


def _describe(block: c.Block) -> str:
    match block:
        case c.TextBlock():
            return block.content
        case c.ReasoningBlock():
            return f"(reasoning) {block.content}"
        case c.ToolCallBlock():
            return f"→ {block.name} {literal(block.args)}"
        case c.ToolOutputBlock():
            return f"{'✗' if block.is_error else '✓'} {block.output}"
    return f"({block.__struct_config__.tag})"


async def export_session(target: Target, session_id: str) -> None:
    """Print the whole journal as stored, even if this version cannot interpret its records."""
    async with target.session(session_id) as (store, head):
        journal = await store.read(head.adapter_id, session_id)
    say_json({**msgspec.to_builtins(head), "records": [json.loads(each) for each in journal]}, 2)


async def delete_session(target: Target, session_id: str) -> None:
    """Remove a session that no process has loaded."""
    async with target.session(session_id) as (store, head):
        if (await store.leases()).get(head.owner or "", 0) > now():
            raise CommandError(f"A running process has {session_id!r} loaded. Stop it first.")
        await store.delete(head.adapter_id, session_id)
    warn(f"Deleted {session_id}.")


async def audit(target: Target, session_id: str | None, as_json: bool) -> None:
    """Print every decision about a tool call, oldest first."""
    found: list[tuple[Head, c.Audit]] = []
    faults = []
    async with open_store(target.store, create=False) as store:
        for head in await target.heads(store, session_id):
            try:
                journal = map(records.decode, await store.read(head.adapter_id, head.session_id))
                found += [(head, r.audit) for r in journal if isinstance(r, records.Judged)]
            except (StoreError, msgspec.DecodeError) as error:
                faults.append(f"The session {head.session_id!r} is left out: {error}")
    found.sort(key=lambda pair: pair[1].at)
    if as_json:
        for head, each in found:
            ids = {"adapterId": head.adapter_id, "sessionId": head.session_id}
            say_json({**ids, **msgspec.to_builtins(each)})
    else:
        header = ["TIME", "SESSION", "TOOL", "ACTION", "BY", "BASIS", "ARGUMENTS"]
        table(header, [_audit_row(head, each) for head, each in found])
    if faults:
        raise CommandError("\n".join(faults))


def _audit_row(head: Head, each: c.Audit) -> list[str]:
    edit = "" if each.updated_input is None else f" → {literal(each.updated_input)}"
    what = [moment(each.at), head.session_id, each.tool_name, each.action]
    return [*what, each.by or "-", each.basis or "-", literal(each.args) + edit]


async def list_approvals(target: Target, session_id: str | None, as_json: bool) -> None:
    """One row for each parked call."""
    found = await _approvals(target, session_id)
    if as_json:
        say_json(found)
        return
    header = ["APPROVAL", "SESSION", "ADAPTER", "KIND", "EXPIRES", "TOOL", "ARGUMENTS", "WHY"]
    table(header, [_approval_row(each) for each in found])


def _approval_row(each: c.Approval) -> list[str]:
    ids = [each.approval_id, each.session_id, each.adapter_id, each.kind, moment(each.expires_at)]
    return [*ids, each.tool_name, literal(each.args), each.prompt or each.signal or ""]


async def _approvals(target: Target, session_id: str | None = None) -> list[c.Approval]:
    if not target.live:
        async with open_store(target.store, create=False) as store:
            heads = await target.heads(store, session_id, parked=True)
        return [each for head in heads for each in head.approvals]
    async with target.adapter() as (bus, adapter_id):
        found = await whole.list_approvals(bus, adapter_id, session_id)
        return await whole.with_arguments(bus, found)


def approving(edit: str | None, result: str | None) -> c.Resolution:
    """An `Allow`, with any edited arguments, or the `Result` of a call that already ran."""
    if edit is not None and result is not None:
        raise CommandError("Give --edit or --result, not both.", BAD_INPUT)
    try:
        arguments = None if edit is None else msgspec.json.decode(edit, type=dict)
    except msgspec.DecodeError as error:
        raise CommandError(f"The arguments must be a JSON object: {error}", BAD_INPUT) from None
    return c.Allow(arguments) if result is None else c.Result(result)


async def resolve(target: Target, approval_id: str, decision: c.Resolution, by: str | None) -> None:
    """Answer a parked call, through the adapter: only it can check the answer and act on it."""
    if not (target.bus and target.adapter_id):
        parked = await _approvals(replace(target, bus=None))
        found = next((each for each in parked if each.approval_id == approval_id), None)
        if not (found and target.bus):
            raise CommandError(_how_to_answer(found, approval_id, target))
        target = replace(target, adapter_id=found.adapter_id)
    async with target.adapter() as (bus, adapter_id):
        await bus.request(
            c.ResolveApproval(
                adapter_id=adapter_id, approval_id=approval_id, decision=decision, by=by or user()
            )
        )
    warn(f"Answered {approval_id}: {decision.action}.")


def _how_to_answer(found: c.Approval | None, approval_id: str, target: Target) -> str:
    if found is None:
        store = "that store" if target.store else "the default store"
        flags = "--adapter-id" if target.bus else "--bus and --adapter-id"
        return (
            f"No approval {approval_id!r} is pending in {store}: it may have been answered. "
            f"To ask a running adapter, give {flags}."
        )
    if found.adapter_id == run_adapter_id(found.session_id):
        how = f"To answer, repeat its `makaio run` with --session {shlex.quote(found.session_id)}."
    else:
        how = f"Add --bus with the bus URL of the adapter {found.adapter_id}, once it is running."
    return f"Nothing was done: only the session's running adapter can act on an answer. {how}"
