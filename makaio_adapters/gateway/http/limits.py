"""The gateway's limits, and the count of what each subject has under way in this process."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import TypedDict

import anyio

from makaio_adapters.bus import BusError
from makaio_adapters.bus.tasks import Job, Tasks

from ..errors import HttpError


class LimitOptions(TypedDict, total=False):
    """The limits, as options of `Gateway`. docs/gateway.md says what they mean."""

    max_body: int
    max_turns: int
    max_streams: int
    max_markdown: int
    read_timeout: float
    pause_timeout: float
    heartbeat: float


@dataclass(frozen=True, kw_only=True)
class GatewayLimits:
    """`LimitOptions`, checked and with their defaults."""

    max_body: int = 16 * 1024 * 1024
    max_turns: int = 8
    max_streams: int = 32
    max_markdown: int = 256 * 1024
    read_timeout: float = 30
    pause_timeout: float = 300
    heartbeat: float = 15

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not (isinstance(value, int | float) and value > 0):
                raise ValueError(f"The gateway's {name} must be a number above 0.")


class Activity:
    """The running turns and the open streams."""

    def __init__(self, limits: GatewayLimits) -> None:
        self.draining = False
        self._limits = limits
        self._turns: Counter[str] = Counter()
        self._streams: Counter[str] = Counter()
        self._scopes: set[anyio.CancelScope] = set()
        self._waiters = Tasks()

    async def run_turn(self, subject: str, start: Job, settled: Job) -> None:
        """Start a turn, and count it until it ends or pauses, even if its caller has left."""
        with ExitStack() as stack:
            stack.enter_context(self.turn(subject))
            await start()
            counted = stack.pop_all()

        async def wait() -> None:
            with suppress(BusError):
                await settled()

        self._waiters.spawn(wait()).add_done_callback(lambda _: counted.close())

    @contextmanager
    def turn(self, subject: str) -> Iterator[None]:
        """Count a turn, or refuse it."""
        if self.draining:
            raise HttpError(503, "gateway_closing", "The gateway is stopping. Send this again.")
        if self._turns[subject] >= (limit := self._limits.max_turns):
            message = f"You have {limit} turns running, which is the limit. Wait for one to end."
            raise HttpError(429, "too_many_turns", message)
        self._turns[subject] += 1
        try:
            yield
        finally:
            _release(self._turns, subject)

    @contextmanager
    def stream(self, subject: str) -> Iterator[anyio.CancelScope]:
        """Count a stream or a wait. `close` cancels the scope, which the caller enters."""
        if self._streams[subject] >= (limit := self._limits.max_streams):
            message = f"You have {limit} streams open, which is the limit. Close one."
            raise HttpError(429, "too_many_streams", message)
        scope = anyio.CancelScope()
        self._streams[subject] += 1
        self._scopes.add(scope)
        try:
            yield scope
        finally:
            self._scopes.discard(scope)
            _release(self._streams, subject)

    async def close(self) -> None:
        """End every stream, and stop waiting for turns."""
        self.draining = True
        for scope in self._scopes:
            scope.cancel()
        await self._waiters.close()


def _release(counts: Counter[str], subject: str) -> None:
    counts[subject] -= 1
    if not counts[subject]:
        del counts[subject]
