"""Captures what tools and their subprocesses print, to keep it out of the answer and terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from threading import Thread
from typing import TextIO

from .text import clean

_CHUNK = 65536


def duplicate(stream: TextIO) -> TextIO:
    """A copy of this stream that `diverted` does not redirect."""
    return open(os.dup(stream.fileno()), "w", 1, stream.encoding, "replace")


@contextmanager
def diverted(show: Callable[[str], object]) -> Iterator[None]:
    """Pass lines written to stdout or stderr to `show`, sanitized, from a background thread."""
    reading, writing = os.pipe()
    reader = Thread(target=_copy, args=(reading, show), daemon=True)
    reader.start()
    with ExitStack() as stack:
        # Wait only 1 s: a subprocess that a tool left running may never close the pipe.
        stack.callback(reader.join, 1)
        stack.callback(os.close, writing)
        for number in (1, 2):
            stack.callback(os.close, saved := os.dup(number))
            stack.callback(os.dup2, saved, number)
            os.dup2(writing, number)
        # Never closed, since a tool's log handler may still hold this stream.
        lines = open(2, "w", 1, "utf-8", "replace", closefd=False)  # noqa: SIM115
        stack.callback(lines.flush)
        stack.callback(sys.stdout.flush)
        with redirect_stdout(lines), redirect_stderr(lines):
            yield


def _copy(number: int, show: Callable[[str], object]) -> None:
    """Show all complete lines in one call, since a terminal cannot keep up with one at a time."""
    rest = b""
    with open(number, "rb", 0) as pipe:
        while data := pipe.read(_CHUNK) or (rest and b"\n"):
            lines, ended, rest = (rest + data).rpartition(b"\n")
            if not ended and len(rest) < _CHUNK:
                continue
            if not ended:
                lines, rest = rest, b""
            # Keep reading even if the output is closed, or the writer would block.
            with suppress(OSError, ValueError):
                show(clean(lines.decode(errors="replace")))
