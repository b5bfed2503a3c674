"""What every chat protocol tells a user of the calls that wait for someone else. No I/O.

A call that was cut off waits too. A user who takes it for one that never ran asks for it again.
"""

from collections.abc import Iterable, Sequence

import makaio_contracts as c
from makaio_adapters.client.reply import answerable


def unknown_warning(approvals: Sequence[c.Approval]) -> str:
    """The warning for those that may have run, a sub-agent's included. It is empty if none has."""
    return may_have_run(each.tool_name for each in answerable(approvals) if _is_unknown(each))


def may_have_run(tool_names: Iterable[str]) -> str:
    """The warning for calls of these tools. It is empty if there are none."""
    return " ".join(
        f"A call of {name} was cut off, and may have run. An operator must settle it. "
        "Do not ask for it again."
        for name in dict.fromkeys(tool_names)
    )


def waiting_text(
    approvals: Sequence[c.Approval], lead: str = "Waiting for someone else to answer"
) -> str:
    """The warning, and then `lead` with the names of the calls that only wait."""
    names = ", ".join(each.tool_name for each in answerable(approvals) if not _is_unknown(each))
    return f"{unknown_warning(approvals)} {f'{lead}: {names}.' if names else ''}".strip()


def _is_unknown(approval: c.Approval) -> bool:
    """A call that waits for a yes to its second run has another kind, but keeps `fingerprints`."""
    return approval.kind == "outcome_unknown" or bool(approval.fingerprints)
