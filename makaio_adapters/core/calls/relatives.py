"""Reads from the store which calls may have run in a session's relatives.

A fork must not pay a refund again that was cut off in its source, nor a sub-agent one that was cut
off in its caller. A session's relatives are its callers, its sources, and the sub-agents of these
and of itself, at any depth. Each one's head lists its unknown outcomes.

An orphan is a sub-agent whose call has ended, and that has not been stopped yet. The calls that run
in or below one count too, as the stop will make their outcomes unknown. If it is on another store,
it may be running any call, and the result says `unstopped`.
"""

from makaio_adapters.stores import Head, Store
from makaio_adapters.stores.head import same_journal
from makaio_contracts import UnknownCalls

from ..errors import store_failure
from ..session.journal import Journal
from ..state.fold import fold
from ..state.state import State
from ..state.unknown import unsettled_tools


async def unknown_in_relatives(
    store: Store, journal: Journal, *, all_subagents: bool
) -> UnknownCalls | None:
    """The calls that may have run in the relatives, if there are any.

    Without `all_subagents`, the only sub-agents that are read are orphans and those below them.
    """
    state = journal.state
    subagents = state.subagents if all_subagents else state.orphans
    if not (subagents or state.sources or state.options.parent):
        return None
    try:
        found = await _read(store, journal, all_subagents)
    except Exception as error:
        raise store_failure(error) from error
    return found if found.unsettled or found.unstopped else None


async def _read(store: Store, journal: Journal, all_subagents: bool) -> UnknownCalls:
    state = journal.state
    callers, heads = await _callers(store, state), await _sources(store, journal)
    running = {key: name for head in heads for key, name in head.jobs}
    orphans = {*state.orphans, *(each for head in heads for each in head.orphans)}
    keys = [*state.subagents, *(each for head in heads for each in head.subagents), *callers]
    seen, unstopped = {journal.key}, False
    while keys:
        key = keys.pop()  # The top caller is first, so an orphan is known as one before it is read.
        is_orphan = key[1] in orphans
        if key in seen or not (all_subagents or is_orphan or key in callers):
            continue
        seen.add(key)
        if (head := await store.head(*key)) is None:
            unstopped = unstopped or is_orphan
            continue
        heads.append(head)
        keys += head.subagents
        orphans.update(head.orphans)
        if is_orphan:
            orphans.update(session_id for _, session_id in head.subagents)
            calls = [call for call in fold(await store.read(*key)).calls if call.in_doubt]
            running |= {each: call.name for call in calls for each in call.fingerprints()}
    # A caller lists its sub-agent's waits as it last heard of them. The sub-agent's own are newer.
    read = {state.agent_id, *(head.session_id for head in heads)}
    waits = [wait for head in heads for wait in head.approvals]
    waits = [wait for wait in waits if not (wait.kind == "subagent" and wait.signal in read)]
    return UnknownCalls(unsettled=running | unsettled_tools(waits), unstopped=unstopped)


async def _callers(store: Store, state: State) -> list[tuple[str, str]]:
    """The adapter and id of each session above a sub-agent, as far up as this store tells."""
    found: list[tuple[str, str]] = []
    parent = state.options.parent
    while parent and (key := (parent.adapter_id, parent.session_id)) not in found:
        found.append(key)
        opened = await store.read(*key, 0, 1) if parent.depth > 1 else []
        parent = fold(opened).options.parent if opened else None
    return found


async def _sources(store: Store, journal: Journal) -> list[Head]:
    """The heads of the sessions that a fork descends from, unless their ids are others' by now.

    The tenant cannot tell that, since a move changes it for one session at a time.
    """
    state, (adapter_id, _) = journal.state, journal.key
    return [
        head
        for session_id in state.sources
        if (head := await store.head(adapter_id, session_id))
        and same_journal(head.journal_id, state.source_journals.get(session_id))
        and head.principal == state.options.principal
    ]
