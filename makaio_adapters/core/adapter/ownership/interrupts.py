"""Keeps an interrupt that is tried again from cancelling the next turn too.

An interrupt with no message id cancels whichever turn is running, so it is not safe to repeat. For
example, the owner cancels the turn, begins the next, and dies before it replies. Sending the
interrupt to the new owner would cancel a turn that the caller never meant.

So before a second try, the records stored since the first are read. If the first owner cancelled
a turn, the interrupt is done. If it lost or released the session without doing so, the interrupt
is repeated. If it has not answered and still has the session, it may yet act, so the caller gets a
timeout.
"""

from msgspec import Struct

from makaio_adapters.bus import BusError
from makaio_adapters.stores import Store

from ...state import records as r


class InterruptAttempt(Struct, frozen=True, gc=False):
    """An interrupt was given to `owner` when the session's journal had `length` records."""

    session_id: str
    owner: str | None
    length: int
    unanswered: bool = False

    async def took_effect(self, store: Store, adapter_id: str) -> bool:
        """Whether that owner has cancelled a turn since. Raises `timeout` if it still may."""
        owner, handed_over = self.owner, False
        for record in map(r.decode, await store.read(adapter_id, self.session_id, self.length)):
            match record:
                case r.Stopping(r.Ending("cancelled")) if owner == self.owner:
                    return True
                case r.Loaded():
                    owner, handed_over = record.owner, True
                case r.Released():
                    handed_over = True
        if handed_over or not self.unanswered:
            return False
        raise BusError(
            "timeout",
            "The replica that has this session did not answer in time, and may still interrupt "
            "the turn. Read the history, and interrupt again if the turn goes on.",
        )
