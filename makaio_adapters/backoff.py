"""Exponential backoff: how long to wait between tries."""

import random
from collections.abc import Iterator


def backoff(first: float, longest: float, jitter: float = 0) -> Iterator[float]:
    """Endless delays that double from `first`, and never exceed `longest`.

    Each is shortened by a random share, up to `jitter`, so that many clients do not retry at once.
    """
    delay = min(first, longest)
    while True:
        yield delay * random.uniform(1 - jitter, 1)
        delay = min(2 * delay, longest)
