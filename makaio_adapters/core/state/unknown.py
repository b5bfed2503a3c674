"""Which calls may have run, so that none is made again unnoticed. No I/O.

Two calls are the same if they share a fingerprint: a digest of the tool with the arguments, as the
model asked for them or as they were edited.
"""

from collections.abc import Iterable, Iterator
from hashlib import sha256

import msgspec

from makaio_contracts import Approval
from makaio_contracts.base import Json


def _number(text: str) -> float:
    """12 and 12.0 are the same amount."""
    return int(value) if (value := float(text)).is_integer() else value


_decode = msgspec.json.Decoder(float_hook=_number).decode


def fingerprints(tool_name: str, *arguments: Json) -> list[str]:
    """The fingerprints of a tool with each of these arguments."""
    calls = (_decode(msgspec.json.encode((tool_name, args))) for args in arguments)
    texts = (msgspec.json.encode(call, order="sorted") for call in calls)
    return sorted({sha256(text).hexdigest()[:32] for text in texts})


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
