"""Which calls may have run, so that none is made again unnoticed. No I/O.

Two calls are the same if they share a fingerprint: a digest of the tool with the arguments, as the
model asked for them or as they were edited.
"""

from collections.abc import Iterable, Iterator

from makaio_contracts import Approval, UnknownCalls
from makaio_contracts.parked import fingerprints


def fingerprints_of(approval: Approval) -> list[str]:
    """Those of a wait. The older formats have not stored any."""
    return approval.fingerprints or fingerprints(approval.tool_name, approval.args)


def unsettled(approvals: Iterable[Approval]) -> Iterator[Approval]:
    """The waits of the calls that may have run, including those of sub-agents at any depth."""
    for approval in approvals:
        if approval.kind == "outcome_unknown" or approval.fingerprints:
            yield approval
        yield from unsettled(approval.waiting_on)


def unsettled_tools(approvals: Iterable[Approval]) -> dict[str, str]:
    """The tool of each call that may have run, by fingerprint."""
    return {key: each.tool_name for each in unsettled(approvals) for key in fingerprints_of(each)}


def combined(*known: UnknownCalls | None) -> UnknownCalls:
    """All that any of these knows."""
    parts = [*filter(None, known)]
    return UnknownCalls(
        unsettled={key: name for each in parts for key, name in each.unsettled.items()},
        earlier=sorted({key for each in parts for key in each.earlier}),
        unstopped=any(each.unstopped for each in parts),
    )
