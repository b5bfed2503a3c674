"""`makaio sessions`, `makaio approvals` and `makaio audit`: the commands that inspect sessions."""

import getpass
import json
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

import makaio_contracts as c
from makaio_adapters.bus import Bus, BusError, NoHandlerError
from makaio_adapters.client import whole
from makaio_adapters.client.sessions import Sessions
from makaio_adapters.core.adapter.stored.deletion import remove, remove_one
from makaio_adapters.core.adapter.stored.heads import is_deleted
from makaio_adapters.core.adapter.stored.listing import with_titles
from makaio_adapters.core.state import records
from makaio_adapters.core.state.fold import fold
from makaio_adapters.core.state.state import State
from makaio_adapters.stores import Head, Store, StoreError
from makaio_adapters.stores.leases import is_loaded
from makaio_contracts.base import Json

from ..connect import make_bus, open_store, run_adapter_id
from ..errors import BAD_INPUT, CommandError
from ..terminal.text import clean, line, literal, moment, say, say_json, table, warn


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

    @asynccontextmanager
    async def sessions(self) -> AsyncIterator[Sessions]:
        """The running adapter's sessions."""
        async with self.adapter() as (bus, adapter_id):
            yield Sessions(bus, adapter_id)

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


async def list_sessions(target: Target, principal: str | None, as_json: bool) -> None:
    """One row for each session, from the oldest to the newest update."""
    wanted = _principal(principal)
    found: list[Json]
    if target.live:
        async with target.sessions() as sessions:
            found = [
                msgspec.to_builtins(each)
                | {"adapterSessionId": each.session_id, "adapterId": sessions.adapter_id}
                for each in await _listed(sessions, wanted)
            ]
    else:
        async with open_store(target.store, create=False) as store:
            heads = await target.heads(store, None)
            if as_json or wanted is not None:
                heads = await with_titles(store, heads)
        kept = [h for h in heads if wanted in (None, h.principal) and not is_deleted(h)]
        found = msgspec.to_builtins(kept)
    if as_json:
        say_json(found)
    else:
        table(["SESSION", "STATUS", "MODEL", "UPDATED", "ADAPTER"], list(map(_session_row, found)))


def _session_row(each: Json) -> list[str]:
    updated = moment(each["updatedAt"])
    return [each["sessionId"], each["status"], each["model"], updated, each["adapterId"]]


def _principal(text: str | None) -> Json | str | None:
    """A JSON object or a JSON string, or else the text itself."""
    if text is None or not text.startswith(("{", '"')):
        return text
    try:
        return msgspec.json.Decoder[Json | str](Json | str).decode(text)
    except msgspec.DecodeError as error:
        raise CommandError(f"--principal is not valid JSON: {error}", BAD_INPUT) from None


async def _listed(sessions: Sessions, principal: Json | str | None = None) -> list[c.SessionInfo]:
    """Every page, oldest first."""
    found: list[c.SessionInfo] = []
    after = None
    while True:
        page = await sessions.list(principal=principal, after=after, limit=1000)
        found += page.sessions
        if (after := page.next) is None:
            return found[::-1]


async def show_session(target: Target, session_id: str, as_json: bool) -> None:
    """Print the conversation and its pending approvals."""
    state: State | c.History
    if target.live:
        async with target.sessions() as sessions:
            state = await _history(sessions, session_id)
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


async def _history(sessions: Sessions, session_id: str) -> c.History:
    messages: list[c.Message] = []
    while True:
        page = await sessions.history(session_id, offset=len(messages))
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
    if target.live:
        async with target.sessions() as sessions:
            page = await sessions.export(session_id)
            journal = page.records
            while page.next:
                page = await sessions.export(session_id, after=page.next)
                journal += page.records
        fields = page.head
    else:
        async with target.session(session_id) as (store, head):
            journal = [json.loads(each) for each in await store.read(head.adapter_id, session_id)]
        fields = msgspec.to_builtins(head)
    say_json({**fields, "records": journal}, 2)


async def delete_session(target: Target, session_id: str) -> None:
    """Remove a session and its sub-agents' sessions."""
    if target.live:
        async with target.sessions() as sessions:
            await sessions.delete(session_id)
    else:
        await _delete_stored(target, session_id)
    warn(f"Deleted {session_id}.")


async def _delete_stored(target: Target, session_id: str) -> None:
    async with target.session(session_id) as (store, head), Bus() as no_adapters:
        if await is_loaded(store, head):
            raise CommandError(
                f"A running process has {session_id!r} loaded. Stop it first, or give --bus."
            )
        try:
            await remove(no_adapters, store, head)
        except BusError:
            await remove_one(store, head)
            warn("A sub-agent's session was left: it is in another store, or is loaded.")


class _Decision(NamedTuple):
    adapter_id: str
    session_id: str
    audit: c.Audit


async def audit(target: Target, session_id: str | None, as_json: bool) -> None:
    """Print every decision about a tool call, oldest first."""
    found, faults = await (_live_audit if target.live else _stored_audit)(target, session_id)
    found.sort(key=lambda each: each.audit.at)
    if as_json:
        for each in found:
            ids = {"adapterId": each.adapter_id, "sessionId": each.session_id}
            say_json({**ids, **msgspec.to_builtins(each.audit)})
    else:
        header = ["TIME", "SESSION", "TOOL", "ACTION", "BY", "BASIS", "ARGUMENTS"]
        table(header, [_audit_row(each.session_id, each.audit) for each in found])
    if faults:
        lines = (f"The session {name!r} is left out: {why}" for name, why in faults.items())
        raise CommandError("\n".join(lines))


async def _live_audit(target: Target, only: str | None) -> tuple[list[_Decision], Json]:
    """The decisions, and why each session that could not be read could not."""
    found, faults = [], {}
    async with target.sessions() as sessions:
        for name in [only] if only else [each.session_id for each in await _listed(sessions)]:
            try:
                found += [
                    _Decision(sessions.adapter_id, name, a) for a in await sessions.audit(name)
                ]
            except BusError as error:
                if only or error.code not in ("storage", "unknown_session"):
                    raise
                faults[name] = str(error)
    return found, faults


async def _stored_audit(target: Target, only: str | None) -> tuple[list[_Decision], Json]:
    found, faults = [], {}
    async with open_store(target.store, create=False) as store:
        for head in await target.heads(store, only):
            key = head.adapter_id, head.session_id
            try:
                journal = map(records.decode, await store.read(*key))
                found += [_Decision(*key, r.audit) for r in journal if type(r) is records.Judged]
            except (StoreError, msgspec.DecodeError) as error:
                faults[head.session_id] = str(error)
    return found, faults


def _audit_row(session_id: str, each: c.Audit) -> list[str]:
    edit = "" if each.updated_input is None else f" → {literal(each.updated_input)}"
    what = [moment(each.at), session_id, each.tool_name, each.action]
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
