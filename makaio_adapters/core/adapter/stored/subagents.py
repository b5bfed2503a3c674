"""Reads the journals of a session's sub-agents, at any depth and on any adapter.

A sub-agent has a session of its own, named after the call that started it. Say that a manager
approved a payment that a sub-agent made: only that session says so. So whatever reports on a
session also reads these. One that cannot be read is named as missing, and never just left out.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus import Bus, BusError, NoHandlerError
from makaio_adapters.bus.codec import read_reply
from makaio_adapters.bus.paging import pages, read_overflow
from makaio_adapters.stores.codec import UnreadableError
from makaio_contracts.base import Json

from ...state import records as r
from .cache import JournalReader
from .heads import is_deleted

# Less than a client waits for its own request, so that it is told which sub-agent is missing.
_TIMEOUT = 8


@dataclass(frozen=True, slots=True)
class SubAgentJournal:
    """What a sub-agent has stored."""

    subagent: c.SubAgent
    head: Json
    records: list[bytes]


@dataclass(slots=True)
class SubAgents:
    """The journals that were read, each after its caller's, and the sub-agents that were not."""

    journals: list[SubAgentJournal] = field(default_factory=list)
    missing: list[c.SubAgent] = field(default_factory=list)


def started_in(journal: Iterable[bytes], depth: int = 1) -> list[c.SubAgent]:
    """The sub-agents that these records start, each once. A damaged record is passed over."""
    found = {}
    for data in journal:
        with suppress(msgspec.DecodeError):
            if isinstance(record := r.decode(data), r.Dispatched) and record.delegates_to:
                found[record.call_id] = c.SubAgent(
                    adapter_id=record.delegates_to,
                    session_id=record.call_id,
                    name=record.tool_name,
                    depth=depth,
                )
    return list(found.values())


async def read_subagents(
    bus: Bus, reader: JournalReader, started: Iterable[c.SubAgent]
) -> SubAgents:
    """These sub-agents and theirs. One that never began, or was deleted, has nothing to read."""
    found = SubAgents()
    timed_out: set[str] = set()  # A frozen adapter is waited for once, not once for each session.
    for subagent in started:
        if subagent.adapter_id in timed_out:
            found.missing.append(subagent)
            continue
        try:
            more = await _read(bus, reader, subagent)
        except (BusError, UnreadableError) as error:
            code = getattr(error, "code", None)
            more = SubAgents(missing=[] if code == "unknown_session" else [subagent])
            if code == "timeout":
                timed_out.add(subagent.adapter_id)
        found.journals += more.journals
        found.missing += more.missing
    return found


async def _read(bus: Bus, reader: JournalReader, subagent: c.SubAgent) -> SubAgents:
    key = subagent.adapter_id, subagent.session_id
    if (head := await reader.store.head(*key)) is None:
        try:
            return await _ask_its_adapter(bus, subagent)
        except NoHandlerError:
            if subagent.adapter_id not in await reader.store.adapters():
                raise
    if head is None or is_deleted(head):
        return SubAgents()
    records = (await reader.read(head)).records[: head.length]
    found = await read_subagents(bus, reader, started_in(records, subagent.depth + 1))
    found.journals.insert(0, SubAgentJournal(subagent, msgspec.to_builtins(head), records))
    return found


async def _ask_its_adapter(bus: Bus, subagent: c.SubAgent) -> SubAgents:
    def deeper(each: c.SubAgent) -> c.SubAgent:
        return replace(each, depth=each.depth + subagent.depth)

    async def export(after: int) -> c.SessionExport:
        request = c.ExportSession(
            adapter_id=subagent.adapter_id, session_id=subagent.session_id, after=after
        )
        page = await bus.request(request, timeout=_TIMEOUT)
        if page.overflow:
            page = read_reply(c.ExportSession, await read_overflow(bus, page.overflow))
        return page

    found = [page async for page in pages(export, 0)]
    own = _journal(subagent, found[-1].head, [each for page in found for each in page.records])
    below = [each for page in found for each in page.subagents]
    return SubAgents(
        [own, *(_journal(deeper(each.subagent), each.head, each.records) for each in below)],
        [deeper(each) for page in found for each in page.missing],
    )


def _journal(subagent: c.SubAgent, head: Json, records: list[Json]) -> SubAgentJournal:
    return SubAgentJournal(subagent, head, [*map(r.encode, records)])
