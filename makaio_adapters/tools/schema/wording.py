"""Faults as a short text for a model."""

from collections.abc import Iterable
from itertools import islice

MAX_FAULTS = 5


def word_faults(faults: Iterable[tuple[Iterable[object], str]]) -> str:
    """The first few faults, each given as a path and a message, on one line."""
    worded = []
    for path, message in islice(faults, MAX_FAULTS):
        where = ".".join(map(str, path))
        worded.append(brief(f"{where}: {message}" if where else message))
    return "; ".join(worded)


def brief(text: str) -> str:
    """A message quotes the value first and gives the reason last, so its middle is cut."""
    return text if len(text) <= 300 else f"{text[:140]} ... {text[-155:]}"
