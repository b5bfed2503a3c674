"""The built-in tools: handoffs and `fetch_result`. They have no effects, so need no approval."""

import asyncio
import hashlib

import msgspec

from makaio_adapters.tools.big_results.fetch import (
    FETCH_DESCRIPTION,
    FETCH_SCHEMA,
    MAX_REFS,
    fetch,
    shape_map,
)
from makaio_contracts import AgentDefinition

from ..connector.base import ToolSpec
from ..session.catalog import wire_name
from ..session.journal import Journal
from ..state import records as r
from ..state.calls import Call
from ..state.fold import RESULT_ID_LENGTH
from ..state.state import State

FETCH_TOOL = ToolSpec("fetch_result", FETCH_DESCRIPTION, FETCH_SCHEMA)
HANDOFF_PREFIX = "transfer_to_"
_NO_ARGUMENTS = {"type": "object", "properties": {}}


def builtin_tools(state: State) -> list[ToolSpec]:
    """The built-in tools that this session can use now."""
    specs = [FETCH_TOOL] if state.big_results else []
    for name, to in _handoffs(state).items():
        description = f"Hand the conversation to {to.name}. {to.description}"
        specs.append(ToolSpec(name, description, _NO_ARGUMENTS))
    return specs


def _handoffs(state: State) -> dict[str, AgentDefinition]:
    if (active := state.definition) is None:
        return {}
    return {
        wire_name(HANDOFF_PREFIX + agent.name): agent
        for agent in state.options.agents or ()
        if agent is not active and (active.handoffs is None or agent.name in active.handoffs)
    }


def hand_off(state: State, call: Call) -> list[r.Record] | None:
    """The records of a handoff, if this call is one."""
    active, to = state.definition, _handoffs(state).get(call.block.name)
    if not (active and to and state.turn):
        return None
    if len(state.turn.calls) > 1 and to.tools != active.tools:
        # The other calls would lose their tools midway, and a parked one could never be approved.
        return [call.failed(f"Error: nothing was handed over. Call {call.name} again, alone.")]
    done = r.Finished(call.id, call.name, f"{to.name} now has the conversation.")
    return [done, r.HandedOff(active.name, to.name)]


def as_text(data: object) -> str:
    """A string goes to the model as it is, and anything else as JSON."""
    return data if isinstance(data, str) else msgspec.json.encode(data).decode()


def shorten(journal: Journal, text: str, threshold: int) -> str:
    """A result as the model sees it. A big one is stored, and replaced by an outline."""
    data = text.encode()
    if len(data) <= threshold:
        return text
    digest = hashlib.sha256(data).hexdigest()
    result_id = digest[:RESULT_ID_LENGTH]
    if result_id not in journal.state.big_results:
        journal.write(r.Stored(digest, text))
    return shape_map(result_id, text)


async def fetch_results(journal: Journal, call: Call) -> r.Finished:
    """Answer a call of the fetch tool, from this session's journal and no other."""
    try:
        refs = msgspec.convert(call.args.get("refs"), list[str])
    except msgspec.ValidationError:
        refs = []
    if not 0 < len(refs) <= MAX_REFS:
        return call.failed(f"Error: `refs` must be a list of 1 to {MAX_REFS} refs.")
    ids = {ref: ref.partition("#")[0] for ref in refs}
    texts = {each: await _stored_text(journal, each) for each in set(ids.values())}
    pieces = [
        # Searching megabytes would hold up every other agent's stream.
        await asyncio.to_thread(fetch, ref, text)
        if (text := texts[result_id])
        else _missing(journal.state, result_id)
        for ref, result_id in ids.items()
    ]
    if len(pieces) > 1:
        pieces = [f"== {ref[:200]}\n{piece}" for ref, piece in zip(ids, pieces, strict=True)]
    return r.Finished(call.id, call.name, "\n\n".join(pieces), is_error=not all(texts.values()))


def _missing(state: State, result_id: str) -> str:
    if result_id in state.big_results:
        return f"Error: the stored result {result_id} is damaged: it does not match its hash."
    return f"Error: this session has no stored result {result_id[:80]!r}."


async def _stored_text(journal: Journal, result_id: str) -> str | None:
    if (position := journal.state.big_results.get(result_id)) is None:
        return None
    return verified_text(await journal.read(position) or b"", result_id)


def verified_text(data: bytes, result_id: str) -> str | None:
    """The text in a big result's record, unless it is damaged."""
    try:
        record = msgspec.json.decode(data, type=r.Stored)
    except msgspec.DecodeError:
        return None
    whole = hashlib.sha256(record.text.encode()).hexdigest() == record.sha256
    return record.text if whole and record.sha256.startswith(result_id) else None
