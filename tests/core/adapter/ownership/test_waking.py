"""A session that could not be woken is tried again after a delay, but only while it stays due."""

import asyncio

from makaio_adapters.core.adapter.ownership import waking
from makaio_adapters.stores import StoreError
from makaio_contracts import Complete, DeleteSession
from tests.core.disk import Disk
from tests.core.rig import rig


class SearchedDisk(Disk):
    def __init__(self):
        super().__init__()
        self.unreadable, self.failed = False, asyncio.Event()
        self._searched = asyncio.Event()

    async def read(self, *where):
        if self.unreadable:
            self.unreadable = False
            self.failed.set()
            raise StoreError("the disk is away")
        return await super().read(*where)

    async def heads(self, *args, **filters):
        self._searched.set()
        return await super().heads(*args, **filters)

    async def searched(self):
        """Wait until a whole search for due sessions has passed."""
        for _ in range(2):
            self._searched.clear()
            await self._searched.wait()


async def test_a_session_does_not_wait_for_the_delay_of_one_that_is_gone(monkeypatch):
    monkeypatch.setattr(waking, "backoff", lambda first, most: iter([most]))
    disk = SearchedDisk()
    async with rig("ok", store=disk, lease_seconds=0.2, unload_after=0.01) as r:
        async with r.open("s") as agent:
            disk.unreadable = True
            await agent.send("never", after=0.5)
            await disk.failed.wait()
        await r.request(DeleteSession, sessionId="s")
        await disk.searched()
        async with r.open("s") as agent:
            message_id = await agent.send("soon", after=0.5)
            assert (await r.until(Complete, 2)).message_id == message_id
