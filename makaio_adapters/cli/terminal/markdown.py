"""Markdown that arrives in pieces, rendered without letting its text reach the terminal raw."""

from collections.abc import Iterator

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions
from rich.markdown import Markdown
from rich.segment import Segment

from .text import clean

# With HTML on, rich drops whatever looks like a tag, such as the end of `List<T>`.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class Prose:
    """Rendered Markdown, or with `rows` only that many of its last lines."""

    def __init__(self, text: str, rows: int | None = None) -> None:
        self._markdown = Markdown("", hyperlinks=False, code_theme="ansi_dark")
        self._markdown.parsed = _PARSER.parse(clean(text))
        self._rows = rows
        # A model means its line breaks, as in a poem or an address.
        for token in (child for block in self._markdown.parsed for child in block.children or ()):
            if token.type == "softbreak":
                token.type = "hardbreak"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        lines = console.render_lines(self._markdown, options, pad=False)
        filled = [at for at, line in enumerate(lines) if any(each.text.strip() for each in line)]
        lines = lines[filled[0] : filled[-1] + 1] if filled else []
        for line in lines[-(self._rows or 0) :]:
            # Again, because an entity such as `&#x202e;` has only now become a character.
            yield from (Segment(clean(each.text), each.style) for each in line)
            yield Segment.line()


def split_settled(text: str) -> tuple[str, str]:
    """The blocks that no later text can change, and the rest."""
    lines = text.split("\n")
    tokens = _PARSER.parse("\n".join(lines[:-1]).replace("\r", ""))
    at = max((token.map[0] for token in tokens if token.map and not token.level), default=0)
    return "\n".join(lines[:at]), "\n".join(lines[at:])
