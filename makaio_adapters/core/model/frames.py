"""Keeps a client's text from posing as one of our frames. No I/O.

A background call's outcome, a turn's context and a summary reach the model as a user's message
inside a tag, such as `<background_result>`. A user who typed that tag could tell the model that a
check had passed. So in all other text the tag's `<` is sent as `&lt;`. The history is not changed.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

import msgspec
from msgspec.structs import replace

import makaio_contracts as c
from makaio_contracts.base import Json

from ..attachments import with_text
from ..history import Entry, Part
from ..state.withheld import as_sent

_ESCAPED = "escaped"
_TAGS = ("background_result", "turn_context", "summary")
_INVISIBLE = "\u00ad\u200b-\u200f\u2060-\u2064\ufeff"
# A tag's start at the end of a text counts too, since the next block could finish it.
_NAMES = "|".join("".join(rf"(?:{letter}[{_INVISIBLE}]*+|\Z)" for letter in tag) for tag in _TAGS)
_OPENING = re.compile(rf"[<\uff1c](?=[\s/{_INVISIBLE}]*+(?:{_NAMES})(?![\w-]))", re.IGNORECASE)


def for_model(entry: Entry) -> Entry:
    """The entry as a model is sent it. It is the same object each time, so its caches last."""
    if entry.withheld:
        entry = as_sent(entry)
    # A response and its results have an origin. The provider marks them as what they are.
    return entry if entry.origin else entry.once(_ESCAPED, _escaped) or entry


def not_yet_sent(entries: Sequence[Entry]) -> Iterator[Entry]:
    """The entries after the last one that `for_model` has escaped, latest first."""
    return takewhile(lambda each: not each.has_made(_ESCAPED), reversed(entries))


def with_context(entry: Entry, context: Json) -> Entry:
    """A turn's message, with the turn's context before it."""
    facts = msgspec.json.encode(context).decode().replace("<", "\\u003c")
    note = f"<turn_context>\n{facts}\n</turn_context>\n\n"
    return replace(entry, parts=[Part(c.TextBlock(note)), *entry.parts], temporary=True)


def _escaped(entry: Entry) -> Entry | None:
    """`None` if nothing changes, since an entry that cached itself would be a reference cycle."""
    if entry.kind == "result":
        return None  # Its data has no `<`.
    if entry.kind == "summary":
        inside, closing, after = entry.text.rpartition("</summary>")
        parts = [Part(c.TextBlock(inside[:1] + _escape(inside[1:]) + closing + after))]
    else:
        parts = [_part(part) for part in with_text(entry).parts]
    return None if parts == entry.parts else replace(entry, parts=parts)


def _part(part: Part) -> Part:
    name = part.file_name and _escape(part.file_name)
    return replace(part, block=_block(part.block), file_name=name)


def _block(block: c.Block) -> c.Block:
    match block:
        case c.TextBlock() | c.ReasoningBlock():
            return replace(block, content=_escape(block.content))
        case c.ToolOutputBlock():
            return replace(block, output=_escape(block.output))
        case c.DocumentBlock(name=str(name)):
            return replace(block, name=_escape(name))
    return block


def _escape(text: str) -> str:
    return _OPENING.sub("&lt;", text)
