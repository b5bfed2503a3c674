"""What an adapter asks of a store in order to list."""

from msgspec.structs import replace

from makaio_adapters import Bus, Sessions
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.stores import MemoryStore
from makaio_contracts import ListAgents
from tests.core.rig import refusal, rig
from tests.stores.helpers import head


class CountingStore(MemoryStore):
    returned = 0

    async def heads(self, adapter_id, *, unstopped=False, **query):
        heads = await super().heads(adapter_id, unstopped=unstopped, **query)
        self.returned += len(heads)
        return heads


async def test_listing_agents_reads_no_stopped_session():
    store = CountingStore()
    for n in range(100):
        await store.append(head(f"s{n}", 1, status="idle" if n == 7 else "closed"), [b"x"])
    options = {"base_url": "http://127.0.0.1:1", "api_key": "none", "model": "m"}
    async with Bus() as bus, OpenAIAdapter(bus, adapter_id="one", store=store, **options):
        listed = await bus.request(ListAgents(adapter_id="one", limit=10))
        assert [agent.session_id for agent in listed.agents] == ["s7"]
        assert store.returned == 1


async def test_a_store_that_drops_titles_is_an_error_and_not_an_endless_list():
    class Forgetful(MemoryStore):
        async def append(self, head, records):
            await super().append(replace(head, title=None), records)

    async with rig(store=Forgetful()) as r, r.open("s"):
        assert "does not keep a head's `title`" in str(await refusal(Sessions(r.bus, r.id).list()))
