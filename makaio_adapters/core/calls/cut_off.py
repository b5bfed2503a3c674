"""What becomes of a call that is stopped from outside before it has a result. No I/O.

A customer presses Stop while a refund is being paid. If the call just failed, the model would pay
again, and nobody would know of the first. So a call that may have had an effect does not end: it
waits in the background as `outcome_unknown`, until an operator or its late result settles it.
Whatever stops a call, be it the end of its turn, a rewind or a stop, gets its records from here.
"""

from msgspec.structs import replace

from ..session.journal import Journal
from ..state import records as r
from ..state.calls import CallState
from .decisions import CallReview

_NOTE = "Its outcome will come in a later message. Do not make the call again."


def cut_off(journal: Journal, call: CallState, why: str) -> list[r.Record]:
    """The records that end the call, or that keep it in the background if it may have run."""
    if call.result:
        return []
    if not call.in_doubt:
        return [call.cancelled(why)]
    review = CallReview(*journal.key, journal.state, call, call.args, [])
    wait = replace(review.park_unknown(why).approval, background=True)
    records: list[r.Record] = []
    if not (call.approval and call.unknown):
        records.append(r.Parked(wait))
    elif not call.background:  # It keeps its id, since an operator may be looking at it.
        same = replace(wait, approval_id=call.approval.approval_id, prompt=call.approval.prompt)
        records.append(r.Rechecked(same, call.signals))
    if not call.background:
        records.append(r.Backgrounded(call.id, f"{why} The tool may have run. {_NOTE}", True))
    return records
