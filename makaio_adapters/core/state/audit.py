"""A journal's decisions about calls, and which of them outlive a user's delete. No I/O."""

from collections.abc import Container, Iterable
from heapq import merge
from operator import attrgetter

from msgspec.structs import replace

from makaio_contracts import Audit, SubAgent

from . import records as r
from .calls import CallState
from .fold import fold


def audit_of(
    journal: Iterable[bytes], subagent: SubAgent | None, only_kept: bool, read: Container[str]
) -> list[Audit]:
    """The decisions, each with its call's status.

    `only_kept` leaves those about calls that a person decided, or that may have had an effect.
    `read` has the ids of the sub-agents whose own journals are at hand.
    """
    decisions: list[Audit] = []
    calls: dict[str, CallState] = {}
    kept: set[str] = set()

    def note(record: r.Record, subject: object) -> None:
        if isinstance(subject, CallState):
            calls[subject.id] = subject
            if subject.decider == "person" or _may_have_effect(record, read):
                kept.add(subject.id)
        if isinstance(record, r.Judged):
            decisions.append(record.audit)

    fold(journal, note)
    return [
        replace(each, status=calls[each.tool_call_id].status, subagent=subagent)
        for each in decisions
        if not only_kept or each.tool_call_id in kept
    ]


def by_time(audits: Iterable[list[Audit]]) -> list[Audit]:
    """Several sessions' decisions as one list. Each session's keep their order."""
    return list(merge(*audits, key=attrgetter("at")))


def _may_have_effect(record: r.Record, read: Container[str]) -> bool:
    if isinstance(record, r.Parked):
        return record.approval.kind == "external"
    # A sub-agent's effects are its own calls, and its task is part of the conversation.
    return isinstance(record, r.Dispatched) and not (record.read_only or record.call_id in read)
