"""Whether a model can take a request, so that none is sent what it would leave out. No I/O."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

import makaio_contracts as c

from ..connector.base import Connector, ModelRequest
from ..errors import ProviderError
from ..history import Entry

_NEEDS: dict[type, str] = {
    c.ImageBlock: "images",
    c.DocumentBlock: "documents",
    c.ToolCallBlock: "tools",
}


class Unfit(ProviderError):
    """The model was not asked, since it cannot take something that another model can."""

    def __init__(self, what: str) -> None:
        suspect = None if what == "tools" else "media"
        super().__init__("invalid_request", f"This model does not take {what}.", suspect=suspect)


def fitted(request: ModelRequest, lacking: frozenset[str]) -> ModelRequest:
    """The request for a model that lacks these capabilities. Raises `Unfit`."""
    if request.tools and "tools" in lacking:
        raise Unfit("tools")
    _check_entries(request.history, lacking)
    return replace(request, reasoning_effort=None) if "reasoning" in lacking else request


def check_messages(request: ModelRequest, lacking: frozenset[str]) -> None:
    """Raise `Unfit` if a user's message needs one of these capabilities."""
    _check_entries((each for each in request.history if each.role == "user"), lacking)


def check_attachments(request: ModelRequest, fallback: Connector, chosen: Connector) -> None:
    """Raise `Unfit` if the fallback would leave out a file that the chosen model is sent."""
    for block in _blocks(request.history):
        if not isinstance(block, c.ImageBlock | c.DocumentBlock):
            continue
        if chosen.takes(block) and not fallback.takes(block):
            raise Unfit(f"attachments of the type {block.source.mime_type!r}")


def _check_entries(entries: Iterable[Entry], lacking: frozenset[str]) -> None:
    if lacking.isdisjoint(_NEEDS.values()):
        return
    for block in _blocks(entries):
        if (needed := _NEEDS.get(type(block), "")) in lacking:
            raise Unfit(needed)


def _blocks(entries: Iterable[Entry]) -> Iterator[c.Block]:
    return (part.block for entry in entries for part in entry.parts)
