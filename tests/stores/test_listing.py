"""Listing agents beside many stopped sessions, with and without a store's help."""

import pytest

from makaio_adapters import Bus
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.stores import MemoryStore
from makaio_contracts import ListAgents
from tests.stores.helpers import head


class CountingStore(MemoryStore):
    returned = 0

    async def heads(self, adapter_id, *, unstopped=False, **query):
        heads = await super().heads(adapter_id, unstopped=unstopped, **query)
        self.returned += len(heads)
        return heads


class ReleasedStore(CountingStore):
    async def heads(self, adapter_id, *, after=None, limit=None, parked=False, due=None):
        return await super().heads(adapter_id, after=after, limit=limit, parked=parked, due=due)


@pytest.mark.parametrize(("store_class", "returned"), [(CountingStore, 1), (ReleasedStore, 100)])
async def test_stopped_sessions_are_read_only_if_the_store_cannot_skip_them(store_class, returned):
    store = store_class()
    for n in range(100):
        await store.append(head(f"s{n}", 1, status="idle" if n == 7 else "closed"), [b"x"])
    options = {"base_url": "http://127.0.0.1:1", "api_key": "none", "model": "m"}
    async with Bus() as bus, OpenAIAdapter(bus, adapter_id="one", store=store, **options):
        listed = await bus.request(ListAgents(adapter_id="one", limit=10))
        assert [agent.session_id for agent in listed.agents] == ["s7"]
        assert store.returned == returned
