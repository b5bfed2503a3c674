"""What tools and hooks have done to a session's context. No I/O."""

from msgspec import Struct

from makaio_contracts import ContextChange
from makaio_contracts.base import Json


class Written(Struct, frozen=True, gc=False):
    """The keys that they set and removed. Any other key has the value that it is given today."""

    values: Json = {}
    removed: tuple[str, ...] = ()

    def over(self, given: Json) -> Json:
        """The context, with these changes to the given one."""
        if not (self.values or self.removed):
            return given
        return {key: each for key, each in given.items() if key not in self.removed} | self.values

    def changed(self, change: ContextChange) -> "Written":
        """With a later change."""
        kept = self.without(set(change.removed))
        removed = tuple(key for key in (*kept.removed, *change.removed) if key not in change.set)
        return Written(kept.values | change.set, removed)

    def without(self, keys: set[str]) -> "Written":
        """As if nobody had written these keys."""
        values = {key: each for key, each in self.values.items() if key not in keys}
        return Written(values, tuple(key for key in self.removed if key not in keys))


NOTHING_WRITTEN = Written()
