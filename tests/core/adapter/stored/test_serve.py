"""Reading a store with no adapter running."""

import pytest
from msgspec.structs import replace

from makaio_adapters import Sessions
from makaio_adapters.core import serve_store
from makaio_adapters.stores import MemoryStore, SqliteStore
from makaio_adapters.testing import Call
from makaio_contracts import Confirm, ListApprovals
from tests.core.rig import recorder, refusal, rig
from tests.stores.helpers import opened


async def answers(bus):
    sessions = Sessions(bus, "a")
    return [
        # A stream's position differs between a loaded session and a stored one.
        replace(await sessions.history("s"), epoch=0, seq=0),
        await sessions.list(),
        await sessions.audit("s"),
        await sessions.timeline("s"),
        await bus.request(ListApprovals(adapter_id="a")),
    ]


async def test_a_store_answers_as_its_adapter_did_and_is_not_changed(tmp_path):
    options = {"tools": [recorder([])], "approve": lambda call: Confirm("Sure?")}
    async with opened(SqliteStore(tmp_path / "s.db")) as store:
        async with rig(Call("pay", {"amount": 1}), store=store, adapter_id="a", **options) as r:
            async with r.open("s") as agent:
                paused = await agent.ask("Pay.")
                await agent.send("And then?")
            live = await answers(r.bus)
        head = await store.head("a", "s")
        async with serve_store(store) as bus:
            history, *_ = stored = await answers(bus)
            assert len((await Sessions(bus, "a").export("s")).records) == head.length
            assert (await refusal(Sessions(bus, "b").history("s"))).code == "unknown_session"
        assert stored == live
        assert (history.message_id, history.approvals) == (paused.message_id, paused.approvals)
        assert (len(history.messages), len(history.waiting)) == (2, 1)
        assert (await store.head("a", "s"), await store.leases()) == (head, {})


async def test_heads_without_titles_are_listed_in_order_and_left_as_they_are():
    store = MemoryStore()
    async with rig(lambda request: "Hi.", store=store, adapter_id="a") as r:
        for name in "wxyz":
            async with r.open(name, principal="bo" if name == "y" else "ann") as agent:
                await agent.ask(f"I am {name}.")
    for head in (await store.heads("a"))[1:]:
        await store.append(replace(head, title=None, principal=None, journal_id=None), [])
    heads = await store.heads("a")
    async with serve_store(store) as bus:
        first = await Sessions(bus, "a").list(principal="ann", limit=1)
        rest = await Sessions(bus, "a").list(principal="ann", after=first.next)
    titles = [each.title for each in first.sessions + rest.sessions]
    assert titles == ["I am z.", "I am x.", "I am w."]
    assert await store.heads("a") == heads


async def test_a_session_is_deleted_only_if_no_process_has_it_loaded(tmp_path):
    async with opened(SqliteStore(tmp_path / "s.db")) as store, serve_store(store) as bus:
        async with rig("Hi.", store=store, adapter_id="a") as r, r.open("s") as agent:
            await agent.ask("Hello.")
            assert (await refusal(Sessions(bus, "a").delete("s"))).code == "session_active"
        await Sessions(bus, "a").delete("s")
        assert await store.adapters() == []
        assert (await refusal(Sessions(bus, "a").delete("s"))).code == "unknown_session"


async def test_a_url_is_refused_at_once():
    with pytest.raises(TypeError, match="takes an open store"):
        async with serve_store("memory"):
            pass
