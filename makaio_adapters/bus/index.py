"""Finding the filters that match a message, at a cost that ignores those that do not."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_Bucket = dict[T, dict[str, object] | None]
_ABSENT = object()


class Index(Generic[T]):
    """Items under equality filters, hashed by the values that each asks for."""

    def __init__(self) -> None:
        # By the fields filtered on, then by their values. An item maps to its unhashable rest.
        self._shapes: dict[tuple[str, ...], tuple[Callable[[Any], Any], dict[Any, _Bucket[T]]]] = {}
        self._places: dict[T, tuple[tuple[str, ...], object]] = {}

    def __bool__(self) -> bool:
        return bool(self._shapes)

    def add(self, item: T, where: Mapping[str, object]) -> None:
        fields = tuple(sorted(f for f, v in where.items() if isinstance(v, str | int | None)))
        value = where[fields[0]] if len(fields) == 1 else tuple(where[f] for f in fields)
        if fields not in self._shapes:
            self._shapes[fields] = (attrgetter(*fields) if fields else lambda message: (), {})
        rest = {f: v for f, v in where.items() if f not in fields}
        self._shapes[fields][1].setdefault(value, {})[item] = rest or None
        self._places[item] = fields, value

    def remove(self, item: T) -> None:
        fields, value = self._places.pop(item)
        buckets = self._shapes[fields][1]
        del buckets[value][item]
        if not buckets[value]:
            del buckets[value]
        if not buckets:
            del self._shapes[fields]

    def match(self, message: object, found: list[T]) -> list[T]:
        """Append the matching items to `found`."""
        for values_of, buckets in self._shapes.values():
            try:
                bucket = buckets.get(values_of(message))
            except (AttributeError, TypeError):  # It lacks the field, or holds a dict there.
                continue
            if bucket:
                for item, rest in bucket.items():
                    if not rest or _fits(message, rest):
                        found.append(item)
        return found


def _fits(message: object, where: dict[str, object]) -> bool:
    return all(getattr(message, field, _ABSENT) == value for field, value in where.items())
