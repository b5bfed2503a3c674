"""Retries requests during a reconnection or a deploy."""

import asyncio
from time import monotonic
from typing import TypeVar

from makaio_adapters.bus import Bus, BusError
from makaio_contracts import Request
from makaio_contracts.base import Json

R = TypeVar("R")

# How many seconds to keep retrying after each temporary error is first seen.
_RETRY_SECONDS = {
    "no_handler": 5,
    "timeout": 15,
    "connection_lost": 30,
    "disconnected": 30,
}
# These errors mean that the request was not acted on, so another replica can serve it.
_NOT_ACTED_ON = {"adapter_closing": 30, "session_busy": 30}


async def request_with_retry(
    bus: Bus,
    subject: type[Request[R]],
    fields: Json,
    timeout: float | None = 60,
    *,
    repeatable: bool = True,
    first_timeout: float | None = None,
) -> R:
    """Retry while the adapter is unreachable. If not `repeatable`, retry only `_NOT_ACTED_ON`.

    Between processes, `first_timeout` replaces `timeout` until a try has timed out.
    """
    first_seen: dict[str, float] = {}
    while True:
        brief = first_timeout if bus.remote and "timeout" not in first_seen else None
        try:
            return await bus.request(subject, fields, timeout=brief or timeout)
        except BusError as error:
            now = monotonic()
            waited = now - first_seen.setdefault(error.code, now)
            limits = _NOT_ACTED_ON | _RETRY_SECONDS if repeatable else _NOT_ACTED_ON
            if not bus.remote or waited >= limits.get(error.code, 0):
                raise
        await asyncio.sleep(0.1)
