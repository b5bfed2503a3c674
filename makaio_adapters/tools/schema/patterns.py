"""A schema's regular expressions, on the `regex` package: unlike `re`, it has a timeout."""

from functools import lru_cache
from typing import Any

import regex
from regex import _regex_core

from .budget import Budget, OutOfTime
from .wording import brief

parser: Any = _regex_core

MAX_PATTERN_CHARS = 10_000
MAX_PATTERN_PARTS = 20_000
MAX_SCHEMA_PARTS = 100_000
# A search of a shorter text keeps the GIL unless it is slow, as taking it back may take 5 ms.
_SHORT_TEXT = 1000
_BRIEF_SECONDS = 0.002


def matches(pattern: "regex.Pattern[str]", text: str, budget: Budget) -> bool:
    """Whether the pattern is found anywhere in the text."""
    if len(text) < _SHORT_TEXT:
        budget.check()
        try:
            return bool(pattern.search(text, timeout=_BRIEF_SECONDS, concurrent=False))
        except TimeoutError:
            pass
    if budget.brief:
        raise OutOfTime
    try:
        return bool(pattern.search(text, timeout=budget.left(), concurrent=True))
    except TimeoutError:
        raise OutOfTime from None


@lru_cache(maxsize=32)
def compiled(pattern: str) -> "regex.Pattern[str]":
    """The pattern, ready to use. Raises `ValueError` if it is invalid or too large."""
    size(pattern)
    try:
        return regex.compile(pattern, cache_pattern=False)
    except regex.error as error:
        raise _unusable(pattern, error) from None


@lru_cache(maxsize=256)
def size(pattern: str) -> int:
    """The parts that compiling would make: a billion for `((a{1000}){1000}){1000}`.

    Compiling has no limit and holds the GIL, and only the package's private parser can tell first.
    """
    if len(pattern) > MAX_PATTERN_CHARS:
        raise _unusable(pattern, f"it is over {MAX_PATTERN_CHARS:,} characters long")
    try:
        source = parser.Source(pattern)
        info = parser.Info(0, source.char_type, {})
        info.guess_encoding = regex.UNICODE
        parts = _parts(parser._parse_pattern(source, info))  # noqa: SLF001
    except (regex.error, ValueError, RecursionError, parser._UnscopedFlagSet) as error:  # noqa: SLF001
        raise _unusable(pattern, str(error) or "it sets a flag that is not supported") from None
    if parts > MAX_PATTERN_PARTS:
        raise _unusable(pattern, f"its repeats make over {MAX_PATTERN_PARTS:,} parts")
    return parts


def _unusable(pattern: str, why: object) -> ValueError:
    return ValueError(f"the pattern {brief(pattern)!r} is unusable: {why}")


def _parts(node: Any) -> int:
    if isinstance(node, list | tuple):
        return sum(map(_parts, node))
    if not isinstance(node, parser.RegexBase):
        return 0
    if getattr(node, "case_flags", 0) & regex.FULLCASE:
        raise ValueError("full case folding is not supported")
    inner = sum(_parts(value) for name, value in vars(node).items() if name != "_key")
    copies: int = getattr(node, "min_count", 0) + 1
    return 1 + inner * copies
