"""Chooses what to leave out of a request that the provider refused. No I/O.

The history is sent with every request, so one bad part of it, such as an image that the model
cannot read, would fail every later turn. The error rarely says which part it is. So `smaller`
yields ever smaller requests to try: without the latest image, then without more of them, and at
last without whole messages. Only the attempt that is accepted is journalled. What it left out stays
in the history, and is no longer sent.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from makaio_contracts.errors import ErrorCategory

from ..connector.base import ModelRequest
from ..connector.estimate import tokens
from ..errors import REFUSALS, ProviderError
from ..history import Entry, Withholdable
from ..state import records as r
from ..state.state import State
from ..state.turn import Turn
from ..state.withheld import digest, holds, restore, withhold
from .view import View

# Local servers and gateways report an image that the model cannot take under any of these.
_MAY_BE_THE_HISTORY: tuple[ErrorCategory, ...] = (
    "invalid_request",
    "content_filter",
    "model_unavailable",
    "provider",
)
# These may also be an outage, whatever the error's words point to.
MAY_BE_AN_OUTAGE: tuple[ErrorCategory, ...] = ("provider", "model_unavailable")
_TRIED_ALONE = 3
# After this many turns in a row, a 5xx may be about a message, and not an outage.
_SERVER_ERRORS = 2


class Attempt(Struct, frozen=True, gc=False):
    """What to send to which model, and the records to write if it is accepted."""

    model: str
    view: View
    budget: int | None
    records: tuple[r.Record, ...] = ()


def smaller(
    state: State, turn: Turn, failed: Attempt, sent: ModelRequest, error: ProviderError
) -> Iterator[Attempt]:
    """The attempts that may succeed where this one failed, from the least loss to the greatest."""
    model, view, history = failed.model, failed.view, failed.view.entries
    if error.category == "context_overflow":
        for budget in _budgets(state, sent, error):
            yield Attempt(model, view, budget, (*failed.records, r.Trimmed(model, budget)))
        return
    # People retry all through an outage, and one that comes and goes can pass for a refusal.
    if turn.message.retries and error.category in MAY_BE_AN_OUTAGE:
        return
    # A new message that is refused fails its turn, so that its sender learns of it.
    older = history if turn.all_steps else history[: view.start]
    # As a position in the view, which may have a summary in place of the history's start.
    changed_at = state.changed_at and max(view.head, view.start - turn.start + state.changed_at)
    is_fallback = model != state.model
    for what in _suspects(state, turn, error):
        # A fallback that cannot take the messages is skipped, and never answers without them.
        if is_fallback and what in ("media", "content"):
            continue
        for digests in _choices(older, what, changed_at):
            unsure = what == "media" and error.category in MAY_BE_AN_OUTAGE
            record = r.Withheld(what, [] if is_fallback else digests, str(error), unsure)
            rest = replace(view, entries=withhold(history, what, digests))
            yield Attempt(model, rest, failed.budget, (*failed.records, record))
    repeated = state.failed_turns.get("provider", 0) >= _SERVER_ERRORS
    if error.category == "provider" and repeated and not is_fallback:
        for digests in _never_accepted(history, view.start):
            record = r.Withheld("content", digests, str(error), unsure=True)
            rest = replace(view, entries=withhold(history, "content", digests))
            yield Attempt(model, rest, failed.budget, (*failed.records, record))


def larger(state: State, turn: Turn, usual: Attempt) -> Attempt | None:
    """An attempt that sends again what was withheld after an error that may have been an outage.

    An outage that comes and goes can look just like a refusal. After a true refusal each of these
    attempts fails, so they are made only in the 2nd, 4th, 8th... turn after it.
    """
    turns, entries = state.turns_unsure, usual.view.entries
    if turns < 2 or turns.bit_count() > 1 or turn.all_steps or usual.model != state.model:
        return None
    for record in state.unsure:
        entries = restore(entries, record.what, record.entries)
    undone = tuple(replace(record, undone=True) for record in state.unsure)
    return replace(usual, view=replace(usual.view, entries=entries), records=undone)


def _budgets(state: State, sent: ModelRequest, error: ProviderError) -> Iterator[int]:
    """The sizes to try: half of what was sent, and ever less if an earlier turn overflowed too."""
    yield (budget := sum(map(tokens, sent.history)) // 2 or 1)
    while error.category in state.failed_turns and (budget := budget // 2):
        yield budget


def _suspects(state: State, turn: Turn, error: ProviderError) -> list[Withholdable]:
    """What to try leaving out: what the error points to, and the rest if turns keep failing."""
    if error.category not in _MAY_BE_THE_HISTORY:
        return []
    found: list[Withholdable] = []
    if error.suspect == "provider_data":
        found += ["reasoning", "provider_data"]
    elif error.suspect == "media" or (error.category == "invalid_request" and turn.all_steps):
        found += ["media"]
    # A filtered turn leaves the history, so one alone does not show that the history is at fault.
    # The exception is a turn whose tool results had to stay.
    unanswered = turn.start > 0 and state.history[turn.start - 1].role == "tool"
    enough = 2 if error.category == "content_filter" and not unanswered else 1
    if error.category in REFUSALS and state.failed_turns.get(error.category, 0) >= enough:
        found += ["media", "provider_data", "content"]
    return list(dict.fromkeys(found))


def _never_accepted(history: Sequence[Entry], start: int) -> Iterator[list[str]]:
    """The entries before `start` that follow the latest response, and then that response too."""
    latest = max((at for at in range(start) if history[at].role == "assistant"), default=-1)
    # A message that is being sent again must not be withheld with its earlier copy.
    new = set(map(digest, history[start:]))
    for entries in (history[latest + 1 : start], history[max(latest, 0) : start]):
        if digests := [each for each in _holding(entries, "content") if each not in new]:
            yield digests


def _holding(entries: Sequence[Entry], what: Withholdable) -> list[str]:
    """The digests of the entries that hold `what`, latest first."""
    return [digest(entry) for entry in reversed(entries) if holds(entry, what)]


def _choices(
    history: Sequence[Entry], what: Withholdable, changed_at: int | None
) -> Iterator[list[str]]:
    """The entries to try without `what`: each of the latest alone, then ever more, then all."""
    digests = _holding(history, what)
    # Reasoning from before a change is still good.
    if what == "reasoning" and changed_at and (stale := _holding(history[changed_at:], what)):
        yield stale
    # A provider's data may be bound to all that came before it, so it goes all at once.
    if what in ("media", "content") and len(digests) > 1:
        yield from ([each] for each in digests[:_TRIED_ALONE])
        count = _TRIED_ALONE + 1
        while count < len(digests):
            yield digests[:count]
            count *= 4
    if digests:
        yield digests
