"""The waiting messages, and what each delivery mode does to them. No I/O."""

from makaio_adapters.ids import new_id

from .records import Accepted, Began, Dropped, Ending, Record, Steered, Stopping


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

    def begin(self) -> Began:
        """Start the oldest message, or the latest `immediate` one with all those before it."""
        ids = list(self)
        urgent = [at for at, message in enumerate(self.values()) if message.mode == "immediate"]
        at = urgent[-1] if urgent else 0
        return Began(new_id("turn"), ids[at], ids[:at])

    def steer(self) -> list[Record]:
        """Bring the `steer` messages into the running turn."""
        return [Steered(each.message_id) for each in self.values() if each.mode == "steer"]
