"""All that a run saw, as plain data, for the checks to read."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(kw_only=True)
class Answer:
    """What a client asked, and its `value` or the code of its `refusal`.

    The journal had `before` records before it asked, and `after` once it had the answer. So an
    answer is stale or false unless it was true at one of the lengths from `before` to `after`.
    """

    operation: str
    session_id: str
    asked: dict = field(default_factory=dict)
    before: int
    after: int
    # On the monotonic clock, which the processes of one machine share.
    answered_at: float = 0
    value: Any = None
    refusal: str | None = None
    reason: str = ""

    def __str__(self):
        got = f"refused as {self.refusal} ({self.reason})" if self.refusal else f"gave {self.value}"
        where = f"{self.session_id}, records {self.before} to {self.after}"
        return f"{self.operation}({self.asked or ''}) [{where}] {got:.300}"


@dataclass
class Effect:
    """One run of a tool's body."""

    tool: str
    tag: str
    rule: str
    call_id: str
    at: float


@dataclass
class Evidence:
    # Each session's final `Journal`.
    journals: dict = field(default_factory=dict)
    # For each session that is left, how many of its records are missing.
    missing: dict = field(default_factory=dict)
    answers: list[Answer] = field(default_factory=list)
    # Each event that a client heard, as on the wire, with its `subject`.
    events: list[dict] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    # When each fault began, its name and its victims.
    faults: list[tuple[float, str, str]] = field(default_factory=list)
    # Processes that ended by themselves, and requests that a provider would have refused.
    failures: list[str] = field(default_factory=list)

    def answered(self, *operations):
        """The answers to these operations that are not refusals, each with its journal."""
        for answer in self.answers:
            if answer.operation in operations and not answer.refusal:
                yield answer, self.journals[answer.session_id]
