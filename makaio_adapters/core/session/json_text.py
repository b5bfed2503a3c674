"""Finds the JSON in a model's text, which may have a code fence or words around it. No I/O."""

import re
from collections.abc import Iterator
from itertools import islice

_FENCED = re.compile(r"```(?:json[c5]?)?(.*)```", re.DOTALL | re.IGNORECASE)
# A bracket that begins JSON, or a faulty attempt at it, and not a link or a placeholder.
_OPENING = re.compile(r"""\{\s*+(?:["'}]|\w++\s*+:)|\[\s*+(?:[]\[{"'\d-]|true|false|null)""")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]|```', re.DOTALL)
MAX_SPANS = 100


def opens_object(text: str) -> bool:
    """Whether the text begins with an object, or a faulty attempt at one."""
    return text.startswith("{") and bool(_OPENING.match(text))


def fenced(text: str) -> str | None:
    """What is between the first fence and the last."""
    found = _FENCED.match(text, max(text.find("```"), 0))
    return found[1] if found else None


def spans(text: str) -> list[str]:
    """The outermost objects and lists. A broken one is given whole, and never as its parts."""
    return list(islice(_spans(text), MAX_SPANS))


def _spans(text: str) -> Iterator[str]:
    end = 0
    while opening := _OPENING.search(text, end):
        end = _end_of(text, opening.start())
        yield text[opening.start() : end]


def _end_of(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if (mark := token[0]) == "```":
            return token.start()
        depth += (mark in ("{", "[")) - (mark in ("}", "]"))
        if not depth:
            return token.end()
    return len(text)
