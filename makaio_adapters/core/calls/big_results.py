"""Big results: stored whole in the journal, and read in pieces with the tool `fetch_result`.

A tool may return megabytes, which would fill the model's window. Such a result gets a record of its
own, and the model is sent an outline with refs that it can fetch. Fetching reads only this
session's journal, so it needs no approval.
"""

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

from ..connector.base import ToolSpec
from ..session.journal import Journal
from ..state import records as r
from ..state.calls import CallState
from ..state.fold import RESULT_ID_LENGTH
from ..state.state import State

FETCH_TOOL = ToolSpec("fetch_result", FETCH_DESCRIPTION, FETCH_SCHEMA)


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


async def fetch_results(journal: Journal, call: CallState) -> r.Finished:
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
