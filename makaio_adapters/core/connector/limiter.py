"""Limits an adapter's model requests: concurrency, requests per minute and Retry-After."""

import asyncio
from time import monotonic

from makaio_adapters.log import logger


class RateLimiter:
    """First come, first served. Call `leave` once for each `enter` that returned."""

    def __init__(self, concurrency: int, per_minute: float | None) -> None:
        self._slots = asyncio.Semaphore(concurrency)
        self._interval = 60 / per_minute if per_minute else 0
        self._pace = asyncio.Lock()
        self._next_at = 0.0
        self._held: dict[str, float] = {}
        self._warned = False

    def hold(self, model: str, seconds: float) -> None:
        """Hold back every request to this model."""
        self._held = {name: until for name, until in self._held.items() if until > monotonic()}
        self._held[model] = max(self._held.get(model, 0), monotonic() + seconds)

    async def enter(self, model: str) -> None:
        """Wait until a request to this model may be sent."""
        while True:
            # Wait without a slot, so that a rate-limited model does not block the others.
            while (wait := self._held_for(model)) > 0:  # noqa: ASYNC110
                await asyncio.sleep(wait)
            if self._slots.locked() and not self._warned:
                self._warned = True
                logger().warning("Model requests are queueing: max_concurrency is reached")
            await self._slots.acquire()
            try:
                if await self._paced(model):
                    return
            except asyncio.CancelledError:
                self.leave()
                raise
            self.leave()

    def leave(self) -> None:
        """The request has ended."""
        self._slots.release()

    def _held_for(self, model: str) -> float:
        return self._held.get(model, 0) - monotonic()

    async def _paced(self, model: str) -> bool:
        if self._interval:
            async with self._pace:
                if self._held_for(model) > 0:
                    return False
                await asyncio.sleep(self._next_at - monotonic())
                self._next_at = monotonic() + self._interval
        return self._held_for(model) <= 0
