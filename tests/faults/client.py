"""A client that keeps every answer and event that it gets."""

import asyncio
import time
from contextlib import suppress

import msgspec

from makaio_adapters import BusError
from makaio_adapters.stores import StoreError
from tests.faults.app import ADAPTER
from tests.faults.evidence import Answer

# A request to a replica that is then killed would otherwise hold its client for a minute.
PATIENCE_SECONDS = 4


class Client:
    """One user of one session. `store` is untroubled, and only tells the session's head."""

    def __init__(self, agent, store, evidence, dice):
        self.agent, self.dice = agent, dice
        self._store, self._evidence = store, evidence

    def earlier(self, *operations):
        """The session's latest answers to these operations, whichever client got them."""
        own = (each for each in self._evidence.answers if each.session_id == self.agent.session_id)
        return [each for each in own if each.operation in operations][-6:]

    def new_id(self, kind):
        return f"{kind}{self.dice.getrandbits(40):010x}"

    async def record(self, operation, request, **asked):
        """Await the request, and keep and return the answer."""
        before, got = await self._length(), {}
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                got["value"] = msgspec.to_builtins(await request)
        except BusError as error:
            got = {"refusal": error.code, "reason": error.message}
        except TimeoutError:
            got = {"refusal": "gave_up"}
        answer = Answer(
            operation=operation,
            session_id=self.agent.session_id,
            asked=asked,
            answered_at=time.monotonic(),
            before=before,
            after=await self._length(),
            **got,
        )
        self._evidence.answers.append(answer)
        return answer

    async def at_rest(self):
        """Whether the session has no turn and no background call."""
        head = await self._head()
        return head.status == "idle" and head.wake_at is None

    async def _length(self):
        return (await self._head()).length

    async def _head(self):
        while True:
            with suppress(StoreError):
                return await self._store.head(ADAPTER, self.agent.session_id)
            await asyncio.sleep(0.05)


def on_the_wire(event):
    return {"subject": event.subject, **msgspec.to_builtins(event)}
