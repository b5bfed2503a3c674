"""The readers of a stored session share one load."""

import asyncio
import gc
from collections import Counter

import pytest

from makaio_adapters import Sessions
from makaio_adapters.core.adapter.stored import cache
from makaio_adapters.core.adapter.stored.serve import serve_store
from makaio_adapters.stores import SqliteStore
from makaio_contracts import StartAgent
from tests.core.rig import refusal, rig
from tests.stores.helpers import opened


class Counting(SqliteStore):
    """Counts each session's loads, and holds them up until `may_return` is set."""

    def __init__(self, path):
        super().__init__(path)
        self.loads, self.reading, self.most = Counter(), 0, 0
        self.has_read, self.may_return = asyncio.Event(), asyncio.Event()
        self.may_return.set()

    async def read(self, adapter_id, session_id, start=0, limit=None):
        self.loads[session_id] += 1
        self.reading += 1
        self.most = max(self.most, self.reading)
        gate = self.may_return
        records = await super().read(adapter_id, session_id, start, limit)
        self.has_read.set()
        await gate.wait()
        self.reading -= 1
        return records


@pytest.fixture
async def store(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "KEEP_SECONDS", 3600)
    async with opened(Counting(tmp_path / "s.db")) as store:
        yield store


def adapter(store):
    return rig(lambda request: "Hi.", store=store, adapter_id="a")


async def write(store, *session_ids, text="Hello."):
    """Add a turn to each session as another replica would, and leave them unloaded."""
    async with adapter(store) as r:
        for session_id in session_ids:
            async with r.open(session_id) as agent:
                await agent.ask(text)
    store.loads.clear()


def in_memory(text):
    gc.collect()
    journals = [each for each in gc.get_objects() if type(each) is cache.StoredJournal]
    return any(text.encode() in record for each in journals for record in each.records)


async def test_every_kind_of_read_shares_one_load_and_writes_nothing(store):
    await write(store, "s")
    head = await store.head("a", "s")
    async with adapter(store) as r:
        sessions = Sessions(r.bus, "a")
        find = StartAgent(adapter_id="a", session_id="s", mode="find")
        for _ in range(2):
            await asyncio.gather(
                *(sessions.history("s", offset=page, limit=1) for page in range(10)),
                sessions.audit("s"),
                sessions.timeline("s"),
                refusal(sessions.fetch("s", "none")),
                r.bus.request(find),
            )
    assert (store.loads["s"], await store.head("a", "s")) == (1, head)


async def test_a_read_has_what_another_replica_has_stored_since(store):
    await write(store, "s")
    async with adapter(store) as r:
        sessions = Sessions(r.bus, "a")
        assert (await sessions.history("s")).total == 2
        await write(store, "s")
        assert ((await sessions.history("s")).total, (await sessions.timeline("s")).total) == (4, 2)
        await store.delete("a", "s")
        assert (await refusal(sessions.history("s"))).code == "unknown_session"
        await write(store, "s", "s", text="Again.")
        assert (await sessions.history("s")).messages[0].text == "Again."


async def test_only_a_few_sessions_are_loaded_at_once_and_kept(store, monkeypatch):
    names = [f"s{number}" for number in range(12)]
    await write(store, *names, text="x" * 10_000)
    await write(store, "large", text="x" * 100_000)
    monkeypatch.setattr(cache, "MAX_BYTES", 50_000)
    async with adapter(store) as r:
        sessions = Sessions(r.bus, "a")
        await asyncio.gather(*map(sessions.history, names))
        assert store.most <= cache.LOADS_AT_ONCE
        for name in ["large", "s1", "large", "s1"]:
            await sessions.history(name)
        assert store.loads["large"] == 1
        await sessions.history("s0")
        assert store.loads["s0"] == 2


@pytest.mark.parametrize("running", [True, False])
async def test_a_deleted_session_leaves_memory_even_while_it_is_being_loaded(store, running):
    await write(store, "s", "t", text="A secret.")
    async with adapter(store) as r, serve_store(store) as bus:
        sessions = Sessions(r.bus if running else bus, "a")
        await sessions.history("s")
        assert in_memory("A secret.")
        await sessions.delete("s")
        store.has_read.clear()
        store.may_return = held = asyncio.Event()
        reading = asyncio.create_task(sessions.timeline("t"))
        await store.has_read.wait()
        store.may_return = store.has_read
        await sessions.delete("t")
        held.set()
        await reading
        assert not in_memory("A secret.")


async def test_a_session_that_nobody_reads_leaves_memory(store, monkeypatch):
    monkeypatch.setattr(cache, "KEEP_SECONDS", 0.01)
    await write(store, "s", text="Read once.")
    async with adapter(store) as r:
        await Sessions(r.bus, "a").history("s")
        while in_memory("Read once."):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
