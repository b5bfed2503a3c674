"""Finding the filters that match a message, at a cost that ignores those that do not."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_Bucket = dict[T, dict[str, object]]
_ABSENT = object()


class Index(Generic[T]):
    """Items under equality filters, hashed by the values that each asks for."""

    def __init__(self) -> None:
        # By the fields filtered on, then by their values. An item maps to its unhashable rest.
        self._shapes: dict[tuple[str, ...], tuple[Callable[[Any], Any], dict[Any, _Bucket[T]]]] = {}

    def __bool__(self) -> bool:
        return bool(self._shapes)

    def add(self, item: T, where: Mapping[str, object]) -> Callable[[], None]:
        """Add an item. The function returned removes it."""
        fields = tuple(sorted(f for f, v in where.items() if isinstance(v, str | int | None)))
        value = where[fields[0]] if len(fields) == 1 else tuple(where[f] for f in fields)
        if fields not in self._shapes:
            self._shapes[fields] = (attrgetter(*fields) if fields else lambda message: (), {})
        buckets = self._shapes[fields][1]
        buckets.setdefault(value, {})[item] = {f: v for f, v in where.items() if f not in fields}
        return partial(self._remove, fields, value, item)

    def _remove(self, fields: tuple[str, ...], value: object, item: T) -> None:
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
