"""Ids and times."""

import os
import time


def new_id(kind: str) -> str:
    """A unique id that is a valid key on NATS and a valid call id at most providers."""
    return f"{kind}_{os.urandom(12).hex()}"


def now() -> int:
    """Unix milliseconds."""
    return time.time_ns() // 1_000_000


def agent_of(approval_id: str) -> str:
    """An approval's id starts with its agent's id, so even a used one leads to its session."""
    return approval_id.rpartition("_")[0]
