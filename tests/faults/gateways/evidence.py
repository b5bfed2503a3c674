"""What a run leaves for the checks. Times are Unix seconds.

Bodies and journals are searched as they pass, and only the findings are kept, so an hour's run fits
in memory.
"""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Message:
    """A message or an MCP call, however often its request was repeated."""

    protocol: str
    # When it was first sent, plus its delay if it is timed.
    due: float
    # As `TENANT/USER/THREAD`. It is empty if the gateway chooses the session.
    thread: str = ""
    is_edit: bool = False
    acknowledged: bool = False
    # The number of the answer with which its sender was told that it completed.
    answer: int | None = None


@dataclass
class ModelRequest:
    """A request that a provider's server saw. Its position in `Evidence.requests` is its number."""

    provider: str
    # Whose key it had, and the release whose prompt it had.
    tenant: str
    release: int | None
    pid: int
    at: float
    ended_at: float
    # The message that it is for. A summary has none.
    tag: str = ""
    # Its last message is a background call's outcome.
    after_background: bool = False
    # `refused`, `cut`, `call` or `text`.
    response: str = "refused"
    # The client hung up in the middle of the response.
    stopped: bool = False


@dataclass
class Fault:
    name: str
    victims: str
    began: float
    ended: float


@dataclass
class Evidence:
    faults: list[Fault] = field(default_factory=list)
    # The pid and the time of each SIGKILL of a gateway that had not drained.
    kills: list[tuple[int, float]] = field(default_factory=list)
    # By pid: the times of its ticks, and those at which an append or a read of its store failed.
    ticks: dict[int, list[float]] = field(default_factory=dict)
    store_failures: dict[int, list[float]] = field(default_factory=dict)
    # For each release after the first, when its deploy began and when it ended.
    deploys: dict[int, tuple[float, float]] = field(default_factory=dict)
    # By tag.
    messages: dict[str, Message] = field(default_factory=dict)
    # For each thread that its user may have deleted, whether they were told that it is.
    deletes: dict[str, bool] = field(default_factory=dict)
    # Each yes that was sent and not clearly refused.
    yeses: list[dict] = field(default_factory=list)
    requests: list[ModelRequest] = field(default_factory=list)
    # What the tools and `on_usage` noted.
    effects: list[dict] = field(default_factory=list)
    bills: list[dict] = field(default_factory=list)
    # Each secret that was seen: the secret, `model`, `store` or `client`, and where exactly.
    secrets: set[tuple[str, str, str]] = field(default_factory=set)
    # A sentence for each time that a caller or a key reached another tenant's data.
    crossings: list[str] = field(default_factory=list)
    # The tenant and the id of each call that an audit shows to that tenant's operator as allowed.
    audited: set[tuple[str, str]] = field(default_factory=set)
    # From the final journals: how often each tag was accepted, and the numbers of the answers.
    accepted: Counter = field(default_factory=Counter)
    answers: set[int] = field(default_factory=set)
    # The stored messages that do not have exactly one outcome, with how many they have.
    odd_outcomes: dict[str, int] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    # How often each feature was used. No check reads it.
    used: Counter = field(default_factory=Counter)
