"""Markdown as HTML that is safe to put in a page."""

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore


def _align_cells(state: StateCore) -> None:
    """A content security policy blocks `style`, so a table's cells get `align` in its place."""
    for token in state.tokens:
        if style := token.attrs.pop("style", None):
            token.attrs["align"] = str(style).removeprefix("text-align:")


# HTML is off. So are images, whose URLs could carry an answer's data to another site.
_MARKDOWN = MarkdownIt("js-default").disable("image")
_MARKDOWN.core.ruler.push("align_cells", _align_cells)


def to_html(text: str) -> str:
    """Render one text."""
    html: str = _MARKDOWN.render(text)
    return html
