"""Keeps an interrupt that is tried again from cancelling the next turn too."""

from msgspec import Struct

from makaio_adapters.bus import BusError
from makaio_adapters.stores import Store

from ...state import records as r


class Attempt(Struct, frozen=True, gc=False):
    """An interrupt was given to `owner` when the session's journal had `length` records."""

    session_id: str
    owner: str | None
    length: int

    async def took_effect(self, store: Store, adapter_id: str) -> bool:
        """Whether that owner has cancelled a turn since. Refuses the request if it still may."""
        owner, settled = self.owner, False
        for record in map(r.decode, await store.read(adapter_id, self.session_id, self.length)):
            match record:
                case r.Stopping(r.Ending("cancelled")) if owner == self.owner:
                    return True
                case r.Loaded():
                    owner, settled = record.owner, True
                case r.Released():
                    settled = True
        if settled:
            return False
        raise BusError(
            "timeout",
            "The replica that has this session did not answer in time, and may still interrupt "
            "the turn. Read the history, and interrupt again if the turn goes on.",
        )
