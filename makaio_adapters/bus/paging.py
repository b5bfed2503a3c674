"""Cutting a list into pages that each fit in one reply, and reading a reply in parts."""

from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import TypeVar

from makaio_contracts.adapter import Overflow, ReadOverflow

from .bus import Bus
from .codec import encode

T = TypeVar("T")

# For a reply's headers and other fields. A cursor can hold a session id of 1,024 characters.
RESERVED_BYTES = 8192
_PART_SECONDS = 10


def count_fitting(items: Iterable[object], room: int) -> int:
    """How many of the first items fit in `room` bytes. At least one, so that paging advances."""
    ends = list(accumulate(len(encode(item)) + 1 for item in items))
    return bisect(ends, room) or min(1, len(ends))


def page_of(
    items: Sequence[T], key: Callable[[T], str], cursor: str | None, max_payload: int
) -> tuple[list[T], str | None]:
    """The page that starts at the item whose key is `cursor`, and the next page's cursor.

    If that item has gone, the list starts again, because a repeat does less harm than a gap.
    """
    by_key = {key(item): item for item in items}
    keys = list(by_key)
    keys = keys[keys.index(cursor) :] if cursor in by_key else keys
    count = count_fitting(map(by_key.get, keys), max_payload - RESERVED_BYTES)
    return [by_key[each] for each in keys[:count]], keys[count] if count < len(keys) else None


async def read_overflow(bus: Bus, overflow: Overflow) -> bytes:
    """The whole of a reply that was too large for one message."""
    body = bytearray()
    while len(body) < overflow.size:
        request = ReadOverflow(replica_id=overflow.replica_id, key=overflow.key, offset=len(body))
        body += (await bus.request(request, timeout=_PART_SECONDS)).data
    return bytes(body)
