"""Keeping what tools print, and the programs that they start, from the answer and the terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from threading import Thread
from typing import TextIO

from .text import clean

_CHUNK = 65536


def duplicate(stream: TextIO) -> TextIO:
    """A way to this stream that `diverted` leaves alone."""
    return open(os.dup(stream.fileno()), "w", 1, stream.encoding, "replace")


@contextmanager
def diverted(show: Callable[[str], object]) -> Iterator[None]:
    """Give `show`, in a thread and cleaned, the lines written to standard output or error."""
    reading, writing = os.pipe()
    reader = Thread(target=_copy, args=(reading, show), daemon=True)
    reader.start()
    with ExitStack() as stack:
        # A program that a tool left running may never close its end.
        stack.callback(reader.join, 1)
        stack.callback(os.close, writing)
        for number in (1, 2):
            stack.callback(os.close, saved := os.dup(number))
            stack.callback(os.dup2, saved, number)
            os.dup2(writing, number)
        # Never closed, since a tool's logging may keep it.
        lines = open(2, "w", 1, "utf-8", "replace", closefd=False)  # noqa: SIM115
        stack.callback(lines.flush)
        stack.callback(sys.stdout.flush)
        with redirect_stdout(lines), redirect_stderr(lines):
            yield


def _copy(number: int, show: Callable[[str], object]) -> None:
    """Show whole lines, as many at once as have come: one by one, a terminal falls behind."""
    rest = b""
    with open(number, "rb", 0) as pipe:
        while data := pipe.read(_CHUNK) or (rest and b"\n"):
            lines, ended, rest = (rest + data).rpartition(b"\n")
            if not ended and len(rest) < _CHUNK:
                continue
            if not ended:
                lines, rest = rest, b""
            # With nowhere to show it, reading goes on, or the writer would block.
            with suppress(OSError, ValueError):
                show(clean(lines.decode(errors="replace")))
