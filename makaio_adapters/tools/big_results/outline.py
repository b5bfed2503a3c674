"""A big result as a lazily parsed tree, and a size-limited map of that tree."""

import re
from collections import deque
from collections.abc import Iterator
from functools import cached_property

import msgspec

MAP_BYTES = 3000
PREVIEW_CHARS = 80
MAX_KEY_CHARS = 48
MAX_FIELDS = 24

_KINDS = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Node:
    """Plain text, or a JSON value. JSON is kept as source, so numbers stay exactly as written."""

    def __init__(self, ref: str, source: str, kind: str | None = None) -> None:
        self.ref = ref
        self.source = source
        self.kind = kind or _KINDS.get(source[0], "number")
        self.keys: list[str] = []
        self._values: list[msgspec.Raw] = []
        try:
            if self.kind == "object":
                members = _members(source)
                self.keys, self._values = list(members), list(members.values())
            elif self.kind == "array":
                self._values = _items(source)
            elif self.kind == "string":
                self.text = msgspec.json.decode(source)
        except (msgspec.DecodeError, RecursionError):
            self.kind = "text"

    @classmethod
    def root(cls, result_id: str, text: str) -> "Node":
        """The node for a whole result. Anything but a JSON object or array is treated as text."""
        return cls(f"{result_id}#", text, _KINDS[m[1]] if (m := _OPENING.match(text)) else "text")

    @cached_property
    def text(self) -> str:
        """A string's content, and any other value's source."""
        return self.source

    @property
    def branch(self) -> bool:
        """Whether this is an object or an array."""
        return self.kind in ("object", "array")

    def __len__(self) -> int:
        return len(self._values)

    def source_of(self, index: int) -> str:
        """The JSON of one item or field, without parsing it."""
        return str(self._values[index], "utf-8")

    def child(self, index: int) -> "Node":
        """One item or field. A key that a model could not copy is replaced by its position."""
        step = str(index)
        if self.kind == "object":
            key = self.keys[index]
            copyable = 0 < len(key) <= MAX_KEY_CHARS and key.isprintable() and key == key.strip()
            step = key.replace("~", "~0").replace("/", "~1") if copyable else f"~@{index}"
        return Node(f"{self.ref}/{step}", self.source_of(index))

    def summary(self) -> str:
        """The kind and the size."""
        if self.branch:
            unit = "fields" if self.kind == "object" else "items"
            return f"{self.kind} | {len(self)} {unit}, {len(self.source)} chars"
        lines = self.text.count("\n", 0, -1) + 1
        return f"{self.kind} | {f'{lines} lines, ' if lines > 1 else ''}{len(self.text)} chars"

    def line(self) -> str:
        """This value's line in a map."""
        start = preview(self.source, PREVIEW_CHARS)
        return f"{self.ref} | {self.summary()} | {start}"


_OPENING = re.compile(r"\s*([{\[])")


def preview(text: str, chars: int) -> str:
    """The start of `text`, on one line."""
    start = " ".join(text[: chars * 8].split())
    shown = "".join(c if c.isprintable() else "?" for c in start[:chars])
    return shown + "…" if len(start) > chars or len(text) > chars * 8 else shown


def outline(node: Node) -> str:
    """A map of `node` within `MAP_BYTES`: the top level, then deeper levels while they fit."""
    head = f"{node.ref} | {node.summary()}"
    room = MAP_BYTES - len(head.encode())
    lines: dict[tuple[int, ...], str] = {}
    for place, line in _branch_lines(node) if node.branch else _text_lines(node):
        if (room := room - len(line.encode()) - 1) < 0:
            break
        lines[place] = line
    more = [f"More is not shown. Page with {node.ref}~items=0:"] if room < 0 and node.branch else []
    return "\n".join([head, *(lines[place] for place in sorted(lines)), *more])


def _branch_lines(root: Node) -> Iterator[tuple[tuple[int, ...], str]]:
    waiting: deque[tuple[tuple[int, ...], Node]] = deque([((), root)])
    while waiting:
        place, node = waiting.popleft()
        shown = min(len(node), MAX_FIELDS if node.kind == "object" else 2)
        for index in range(shown):
            child = node.child(index)
            line = child.line()
            if child.ref.endswith(f"/~@{index}"):
                line += f" | key: {preview(node.keys[index], PREVIEW_CHARS)}"
            yield (*place, index), line
            # An array's items are usually alike, so only the first is opened.
            alike = node.kind == "array" and index > 0
            if child.branch and len(child.source) > PREVIEW_CHARS and not alike:
                waiting.append(((*place, index), child))
        if shown < len(node):
            yield (*place, shown), f"{node.ref}~items={shown}: | {len(node) - shown} more"


def _text_lines(node: Node) -> Iterator[tuple[tuple[int, ...], str]]:
    lines = node.text.removesuffix("\n").split("\n")
    last = len(lines) - 1
    # Take lines from both ends, since a log's end matters as much as its start.
    for step in range(min(5, last // 2 + 1)):
        for index in (step, last - step):
            yield (index,), f"{node.ref}~lines={index} | {preview(lines[index], 160)}"
