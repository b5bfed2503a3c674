"""Requests that outlast a reconnection or a deploy."""

import asyncio
from time import monotonic
from typing import TypeVar

from makaio_adapters.bus import Bus, BusError
from makaio_contracts import Request
from makaio_contracts.base import Json

R = TypeVar("R")

# Seconds for which each passing trouble is waited out, from when it is first seen.
_PATIENCE = {
    "no_handler": 5,
    "timeout": 15,
    "connection_lost": 30,
    "disconnected": 30,
}
# A request refused like this was not acted on, and another replica can serve it.
_TURNED_AWAY = {"adapter_closing": 30, "session_busy": 30}


async def request_with_retry(
    bus: Bus,
    subject: type[Request[R]],
    fields: Json,
    timeout: float | None = 60,
    *,
    repeatable: bool = True,
) -> R:
    """Ask again while the adapter is out of reach. If not `repeatable`, only when turned away."""
    since: dict[str, float] = {}
    while True:
        try:
            return await bus.request(subject, fields, timeout=timeout)
        except BusError as error:
            waited = monotonic() - since.setdefault(error.code, monotonic())
            patience = _TURNED_AWAY | _PATIENCE if repeatable else _TURNED_AWAY
            if not bus.remote or waited >= patience.get(error.code, 0):
                raise
        await asyncio.sleep(0.1)
