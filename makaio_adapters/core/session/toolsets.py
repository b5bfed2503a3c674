"""Waits for a session's toolsets, which after a restart may start later than the adapter.

Without the wait, a recovered call would fail with "tool not found" while its worker was starting.
All of a session's waits share one deadline, `recovery_wait` after its recovery began.
"""

import asyncio
from collections.abc import Sequence
from time import monotonic

from ..state.state import State
from .runtime import Runtime


class ToolsetWait:
    """The wait of one loaded session."""

    __slots__ = ("_deadline", "_runtime", "_state")

    def __init__(self, runtime: Runtime, state: State) -> None:
        self._runtime = runtime
        self._state = state
        # A busy session is being recovered now. For any other, count from the adapter's start.
        began = monotonic() if state.busy else runtime.started_at
        self._deadline = began + runtime.config.recovery_wait

    async def wait(self, toolsets: Sequence[str]) -> None:
        """Return when those of these toolsets that the session still uses are on the bus."""
        chosen = self._state.options.toolsets
        needed = {name for name in toolsets if chosen is None or name in chosen}
        while monotonic() < self._deadline:
            if needed.issubset(self._runtime.catalogs.toolsets(self._state)):
                return
            await asyncio.sleep(0.05)
