"""Decides whether a request repeats an earlier call, or makes a new one.

A model's retry has nothing that tells it from a new call. So for each caller, tool and arguments, a
marker names the call that a repeat joins. Only one request can create it, in whichever gateway, and
it is stored before the call is sent. Every request then sends that id, which runs once.

The marker is deleted once a response has carried the result. That cannot be done before the
response is sent, since a crash in between would make the retry run again. But the client may make
its next call before the delete. So the marker first says that the result is being sent, and a
request that sees this waits for the marker to go. If it stays, that gateway has died, and
nobody knows whether the client has the result. The request gets it, marked as an earlier one.

A marker's call may be missing: it is about to be sent, it was refused, or its thread was deleted. A
request that joins such a call changes the marker first, so that a sweep does not delete it.

Each change names the call that it is meant for, so that a late one leaves the next call's marker.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from makaio_adapters.client.markers import Markers
from makaio_adapters.ids import now
from makaio_adapters.mcp.serving import Delivery
from makaio_contracts.parked import NEVER

from ...access.tokens import User
from ...served import ConnectedAgent
from ...threads.ids import short_hash
from ...threads.share import user_key
from .ids import CallId

# How long a result that no response has carried is given to a repeat.
KEEP_RESULT_MS = 600_000
SENDING_MS = 10_000
_POLL_SECONDS = 0.02

# When a call ended, or `None` if it is open. It raises `LookupError` if there is no such call.
EndedAt = Callable[[CallId], Awaitable[int | None]]


class Joinable:
    """The calls of one user with one agent that a repeat would join."""

    def __init__(self, agent: ConnectedAgent, user: User, ended_at: EndedAt) -> None:
        self._markers, self._ended_at = Markers(agent.bus, agent.adapter_id), ended_at
        self._prefix = f"mcp/{agent.name}/{short_hash(user_key(user))}/"

    async def choose(self, new: CallId) -> CallId:
        """The call that this one repeats, or else itself."""
        name = self._name(new)
        # The marker never expires, since a call with an unknown outcome never does.
        while not await self._markers.create(name, {"call": str(new)}, until=NEVER, tag=str(new)):
            if not (marker := await self._markers.read(name)):
                continue
            first = CallId.read(marker["call"])
            if now() < marker.get("sendingAt", 0) + SENDING_MS:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            try:
                if not await self._is_over(first):
                    return first
                await self.forget(first)
            except LookupError:
                joined = {"call": str(first), "joinedAt": now()}
                if await self._markers.change(name, joined, tag=str(first)):
                    return first
        return new

    async def note(self, call: CallId, stage: Delivery) -> None:
        """As `Calls.note_delivery`."""
        if stage == "sent":
            await self.forget(call)
        else:
            marker = {"call": str(call), "sendingAt": now() if stage == "sending" else 0}
            await self._markers.change(self._name(call), marker, tag=str(call))

    async def forget(self, call: CallId) -> None:
        """Make the next such call a new one."""
        await self._markers.delete(self._name(call), tag=str(call))

    async def sweep(self) -> None:
        """Delete the markers of the calls that nobody came back for."""
        for name, changed_at in (await self._markers.all_times(self._prefix)).items():
            if changed_at + KEEP_RESULT_MS < now() and (marker := await self._markers.read(name)):
                call = CallId.read(marker["call"])
                with suppress(LookupError):
                    if not await self._is_over(call):
                        continue
                await self._markers.delete(name, tag=str(call), changed_at=changed_at)

    async def _is_over(self, call: CallId) -> bool:
        """Whether a repeat is now a new call. Raises `LookupError` if the call is missing."""
        ended_at = await self._ended_at(call)
        return ended_at is not None and ended_at + KEEP_RESULT_MS < now()

    def _name(self, call: CallId) -> str:
        return self._prefix + call.fingerprint
