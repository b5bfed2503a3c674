"""The waiting messages, and what each delivery mode does to them. No I/O."""

from itertools import takewhile

from makaio_adapters.ids import new_id

from .records import Accepted, Began, Dropped, Ending, Record, Stopping


class MessageQueue(dict[str, Accepted]):
    """Waiting messages by id, oldest first. The methods return records; the fold applies them."""

    __slots__ = ()

    def admit(self, message: Accepted, *, turn_active: bool) -> list[Record]:
        """Accept a message."""
        superseded = Ending("superseded", other=message.message_id)
        if message.mode == "replace":
            return [message, *self.drop(superseded)]
        if message.mode == "immediate" and turn_active:
            return [message, Stopping(superseded)]
        return [message]

    def drop(self, ending: Ending) -> list[Record]:
        """End every waiting message."""
        return [Dropped(message_id, ending) for message_id in self]

    def begin(self, *, merge: bool = True) -> Began:
        """Start the oldest message, or the latest `immediate` one with all those before it.

        Without `merge`, those stay in the queue, and the turn decides which of them join it.
        """
        ids = list(self)
        urgent = [at for at, message in enumerate(self.values()) if message.mode == "immediate"]
        at = urgent[-1] if urgent else 0
        return Began(new_id("turn"), ids[at], ids[:at] if merge else [])

    def before(self, message_id: str) -> list[str]:
        """The ids of the messages that came before this one."""
        return list(takewhile(message_id.__ne__, self))
