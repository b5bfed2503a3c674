"""What a model sees of a big result, and how it reads the rest. Pure functions on the text."""

import re
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any

import msgspec

from ..results import MAX_DEPTH, valid_text
from .outline import Node, outline, preview

FETCH_BYTES = 16_000
MAP_OPENING = "This result is too big to show, so here is its map"
MAX_REFS = 16
MAX_REF_CHARS = 1000
MAX_MATCHES = 40

FETCH_DESCRIPTION = """\
Read parts of a big tool result that was shown as a map. A ref is the result's id, "#", a JSON \
Pointer (empty for the whole result), and at most one selector. Positions count from 0, a range \
leaves out its end, and a negative position counts from the end.
ID#/rows/7/name - one value; a large object or array gives its map
ID#/rows~items=10:20 - some items of an array, or fields of an object
ID#~lines=-50: - lines of text
ID#/body~chars=0:4000 - characters of text
ID#~find=timeout - where this literal text occurs, ignoring case"""

FETCH_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "refs": {
            "type": "array",
            "items": {"type": "string"},
            "minItems": 1,
            "maxItems": MAX_REFS,
        }
    },
    "required": ["refs"],
    "additionalProperties": False,
}

# A JSON Pointer escapes a tilde as "~0", so no key can be mistaken for a selector.
_SELECTOR = re.compile(r"~(?:skip=(\d{1,9})~)?(items|lines|chars|find)=(.*)", re.DOTALL)
_RANGE = re.compile(r"(-?\d{1,18})?(:(-?\d{1,18})?)?")


class _BadRef(Exception):
    """An invalid ref. The message is written for the model."""


def shape_map(result_id: str, text: str) -> str:
    """The map that replaces a big result in the model's context. It is under 4 KB."""
    root = Node.root(result_id, valid_text(text))
    selector = "items" if root.branch else "lines"
    return (
        f"{MAP_OPENING} (ref | kind | size | preview). "
        f"Call fetch_result with refs to read parts of it, such as {root.ref}~{selector}=0:20 "
        f"or {root.ref}~find=TEXT.\n{outline(root)}"
    )


def fetch(ref: str, text: str) -> str:
    """The part of `text` that `ref` names, cut at about 16 KB with a ref to the remainder."""
    try:
        if len(ref) > MAX_REF_CHARS:
            raise _BadRef(f"a ref has at most {MAX_REF_CHARS} characters.")
        result_id, _, rest = valid_text(ref).partition("#")
        selector = _SELECTOR.search(rest)
        pointer = rest[: selector.start()] if selector else rest
        node = _follow(Node.root(result_id, valid_text(text)), pointer)
        if selector is None:
            return _whole(node)
        skip, name, argument = selector.groups()
        if name == "find":
            return _find(node, argument, int(skip or 0))
        return {"items": _items, "lines": _lines, "chars": _chars}[name](node, argument)
    except _BadRef as error:
        return f"Error: {error}"


def _follow(node: Node, pointer: str) -> Node:
    first, *steps = pointer.split("/")
    if first:
        raise _BadRef('after "#" comes "/" and a path, or ~items=, ~lines=, ~chars= or ~find=.')
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        position = re.fullmatch(r"(~@)?(-?\d{1,18})", step)
        if key in node.keys and not (position and position[1]):
            node = node.child(node.keys.index(key))
        elif (
            position
            and (node.kind == "array" or position[1])
            and -len(node) <= int(position[2]) < len(node)
        ):
            node = node.child(int(position[2]) % len(node))
        else:
            raise _BadRef(
                f"there is no {preview(key, 80)!r} in {node.ref}. For a range, add ~items=A:B, "
                f"~lines=A:B or ~chars=A:B to a ref. It contains:\n{outline(node)}"
            )
    return node


def _whole(node: Node) -> str:
    if node.branch and len(node.source.encode()) > FETCH_BYTES:
        return f"Too big to show, so here is its map.\n{outline(node)}"
    return _page(node, 0, len(node.text)) or '""'


def _span(text: str, size: int, unit: str) -> tuple[int, int]:
    """The start and end of a range such as `3:9`, `-5:` or `7`."""
    if not text or not (match := _RANGE.fullmatch(text)):
        raise _BadRef(f"{preview(text, 80)!r} is not a range. Write it as 10:20, -5: or 7.")
    start, stop = (int(bound) if bound else None for bound in (match[1], match[3]))
    if not match[2]:
        stop = int(match[1]) + 1 or None
    start, stop, _ = slice(start, stop).indices(size)
    if start >= stop:
        raise _BadRef(f"the range {text} is empty. There are {size} {unit}, counted from 0.")
    return start, stop


def _page(node: Node, start: int, stop: int) -> str:
    wanted = node.text[start : min(stop, start + FETCH_BYTES)]
    page = wanted.encode()[:FETCH_BYTES].decode(errors="ignore")
    end = start + len(page)
    return page if end == stop else f"{page}\n[continues at {node.ref}~chars={end}:{stop}]"


def _chars(node: Node, span: str) -> str:
    return _page(node, *_span(span, len(node.text), "characters"))


def _lines(node: Node, span: str) -> str:
    lines = node.text.removesuffix("\n").split("\n")
    start, stop = _span(span, len(lines), "lines")
    offsets = [0, *accumulate(len(line) + 1 for line in lines[:stop])]
    return _page(node, offsets[start], offsets[stop] - 1)


def _items(node: Node, span: str) -> str:
    if not node.branch:
        raise _BadRef(f"{node.ref} is {node.kind}, which has no items. Use ~lines= or ~chars=.")
    start, stop = _span(span, len(node), "items")
    parts, room = [], FETCH_BYTES
    for index in range(start, stop):
        key = f"{msgspec.json.encode(node.keys[index]).decode()}:" if node.keys else ""
        part = key + node.source_of(index)
        if (room := room - len(part.encode()) - 1) < 0:
            break
        parts.append(part)
    if parts:
        page = ("{%s}" if node.keys else "[%s]") % ",".join(parts)
    else:
        page = f"Item {start} is too big to show, so here is its map.\n{outline(node.child(start))}"
    end = start + (len(parts) or 1)
    return page if end == stop else f"{page}\n[continues at {node.ref}~items={end}:{stop}]"


def _find(node: Node, needle: str, skip: int) -> str:
    if not 0 < len(needle) <= 200:
        raise _BadRef("~find= takes 1 to 200 characters.")
    matches = _matches(node, re.compile(re.escape(needle), re.IGNORECASE), MAX_DEPTH)
    lines: list[str] = []
    room = FETCH_BYTES
    for line in islice(matches, skip, None):
        line = line.encode()[: FETCH_BYTES // 2].decode(errors="ignore")
        if (room := room - len(line.encode()) - 1) < 0 or len(lines) == MAX_MATCHES:
            lines.append(f"[continues at {node.ref}~skip={skip + len(lines)}~find={needle}]")
            break
        lines.append(line)
    return "\n".join(lines) or "No matches."


def _matches(node: Node, needle: re.Pattern[str], room: int) -> Iterator[str]:
    """Yield a line for each innermost value that contains a match."""
    found = False
    for index in range(len(node) if room else 0):
        source = node.source_of(index)
        if node.keys and needle.search(node.keys[index]):
            found = True
            yield node.child(index).line()
        # A JSON escape can hide a match in the source, so parse and search such values too.
        if "\\" in source or needle.search(source):
            for line in _matches(node.child(index), needle, room - 1):
                found = True
                yield line
    if not found:
        yield from _text_matches(node, needle)


def _text_matches(node: Node, needle: re.Pattern[str]) -> Iterator[str]:
    text, line, counted, shown = node.text, 0, 0, 0
    while match := needle.search(text, shown):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        # Show the match's line. Of a long line, show only the part near the match.
        near, far = max(match.start() - 120, 0), min(match.end() + 200, len(text))
        start = text.rfind("\n", near, match.start()) + 1 or near
        stop = far if (end := text.find("\n", match.end(), far)) < 0 else end
        if stop - start == len(text):
            selector = ""
        elif text[start - 1 : start] in ("", "\n") and text[stop : stop + 1] in ("", "\n"):
            selector = f"~lines={line}"
        else:
            selector = f"~chars={start}:{stop}"
        yield f"{node.ref}{selector} | {preview(text[start:stop], 520)}"
        # A match may straddle the end of what was shown.
        shown = max(match.end(), stop - len(match[0]) + 1)
