"""Reading every page of a list."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol, TypeVar

from makaio_contracts import History


class _Page(Protocol):
    @property
    def next(self) -> int | str | None: ...


P = TypeVar("P", bound=_Page | History)


async def pages(ask: Callable[[Any], Awaitable[P]], start: int | None = None) -> AsyncIterator[P]:
    """Each page in turn. `ask` is given the page's `after`, or for a history its `offset`.

    For example: `async for page in pages(lambda after: sessions.list(after=after))`.
    A history needs `start=0`, because without an offset it gives the latest messages.
    """
    page = await ask(start)
    yield page
    while (cursor := _next(page)) is not None:
        yield (page := await ask(cursor))


def _next(page: _Page | History) -> int | str | None:
    if not isinstance(page, History):
        return page.next
    end = page.offset + len(page.messages)
    return end if page.messages and end < page.total else None
