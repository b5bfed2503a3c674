"""An interrupt whose owner's lease lapses before it answers cancels exactly one turn."""

from contextlib import asynccontextmanager

import pytest

from makaio_adapters.testing import Answer, Hold
from tests.core.disk import Disk
from tests.core.rig import refusal, rig


class SlowDisk(Disk):
    """Holds the first append of `stopping`, before or after storing it. The leases then lapse."""

    def __init__(self, *, stores_first=False, renews=False):
        super().__init__()
        self.slow = Hold()
        self._stores_first, self._renews = stores_first, renews
        self._held = self._lapsed = False

    async def append(self, head, batch):
        if self._held or b'"stopping"' not in b"".join(batch):
            return await super().append(head, batch)
        self._held = self._lapsed = True
        if not self._stores_first:
            await self.slow.wait()
        await super().append(head, batch)
        await self.slow.wait()

    async def leases(self):
        return {} if self._lapsed else await super().leases()

    async def find(self, *where):
        # The forwarding replica has given up, and looks for the owner again.
        self._lapsed = self._lapsed and not self._renews
        return await super().find(*where)

    async def heads(self, *args, **filters):
        return []  # Only a request takes the session over.


@asynccontextmanager
async def two_messages(disk, url):
    """A client at a replica that does not own the session. Its first message is being answered."""
    hold = Hold()

    def respond(request):
        return Answer(hold) if request.text == "first" else "done"

    shared = {"store": disk, "adapter_id": "main", "url": url}
    async with rig(respond, **shared, lease_seconds=600) as owner, owner.open("s") as agent:
        await agent.send("first", message_id="first")
        await agent.send("second", message_id="second")
        await hold.reached()
        async with rig(respond, **shared, lease_seconds=1) as other, other.open("s") as far:
            yield far
            disk.slow.release()
            assert (await far.wait("first")).outcome == "cancelled"
            assert (await far.wait("second")).outcome == "completed"


@pytest.mark.parametrize("stores_first", [False, True])
async def test_the_next_owner_interrupts_only_if_the_last_did_not(stores_first, nats_url):
    async with two_messages(SlowDisk(stores_first=stores_first), nats_url) as agent:
        await agent.interrupt()


async def test_it_is_not_sent_again_to_an_owner_that_renews_its_lease(nats_url):
    async with two_messages(SlowDisk(renews=True), nats_url) as agent:
        refused = await refusal(agent.interrupt())
        assert refused.code == "timeout"
        assert "may still interrupt" in refused.message
