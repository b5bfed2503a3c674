"""Leaves out a history's oldest messages so that it fits. No I/O."""

from collections.abc import Sequence

from ..connector.estimate import tokens
from ..history import Entry
from .view import View


def trim_after_summary(
    history: list[Entry], view: View, max_messages: int | None, max_tokens: int | None
) -> list[Entry]:
    """As `trim`, but the summary and the calls repeated with it may use half of the tokens."""
    head, left = [], (max_tokens or float("inf")) / 2
    for at, entry in enumerate(history[: view.head]):
        if entry.role == "system":
            head.append(entry)
        elif entry.role != "tool":
            together = history[at : at + 2] if entry.role == "assistant" else [entry]
            if (size := sum(map(tokens, together))) <= left:
                head, left = [*head, *together], left - size
    rest = max_tokens and max(1, max_tokens - sum(map(tokens, head)))
    return head + trim(history[view.head :], view.anchor - view.head, max_messages, rest)


def trim(
    history: Sequence[Entry], anchor: int, max_messages: int | None, max_tokens: int | None
) -> list[Entry]:
    """The latest entries that fit, starting with a user's and keeping each call with its result.

    `anchor` is where the turn's own message is. A count of messages never cuts into the turn, or
    the model would repeat its calls. A budget of tokens may, but keeps that message and the
    last step. System messages always stay.
    """
    floor = min(anchor, len(history) - max_messages) if max_messages else 0
    system = [at for at, entry in enumerate(history) if entry.role == "system"]
    room = (max_tokens or float("inf")) - sum(tokens(history[at]) for at in (*system, anchor))
    start = len(history)
    for at in range(len(history) - 1, max(floor, 0) - 1, -1):
        entry = history[at]
        if at != anchor and max_tokens and entry.role != "system":
            room -= tokens(entry)
        if room < 0 and start < len(history):
            break
        if at == 0 or entry.role == "user" or (at > anchor and entry.role != "tool"):
            start = at
    kept = sorted(at for at in (*system, anchor) if at < start)
    return [*(history[at] for at in kept), *history[start:]]
