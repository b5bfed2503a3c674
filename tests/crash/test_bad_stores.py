"""A failing store or a bad journal gives a clear error, runs no tool, and spares the others."""

import sqlite3
from contextlib import closing

import pytest

from makaio_adapters import AgentError, Bus
from makaio_adapters.bus import BusError
from makaio_adapters.testing import Hold
from makaio_contracts import Allow, Deny, ToolApprove
from tests.crash.rig import ADAPTER, SESSION, App, Trap
from tests.crash.test_matrix import confirmed
from tests.stores.helpers import disk_of

on_sqlite = pytest.mark.parametrize("store_kind", ["sqlite"])


async def rewrite(site, old, new):
    """Alter a journal as someone who can write to the store might."""
    async with site.store() as store:
        head, journal = await store.head(ADAPTER, SESSION), await store.read(ADAPTER, SESSION)
        assert any(old in record for record in journal)
        await store.delete(ADAPTER, SESSION)
        await store._store.append(head, [record.replace(old, new) for record in journal])


async def park(site):
    async with site.running() as app:
        agent = await app.open()
        [approval] = (await app.ask(agent, "pay confirm")).approvals
    return approval


async def check_only_others_work(app):
    assert (await app.ask(await app.open("another"), "pay other")).outcome == "completed"
    assert app.site.effects == ["other"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version":3', b'"version":4', "version 4.*written by a newer release.*upgrade"),
        (b'"type":"heard"', b'"type":"dreamt"', "dreamt.*written by a newer release.*upgrade"),
        (b'"type":"began"', b'"type":"be', "damaged"),
    ],
)
async def test_a_journal_that_is_not_understood_is_refused(site, old, new, message):
    approval = await park(site)
    await rewrite(site, old, new)
    async with site.running() as app:
        with pytest.raises(BusError, match=message):
            await app.open()
        with pytest.raises(BusError, match=message):
            answer = {"approvalId": approval.approval_id, "decision": Allow()}
            await app.bus.request("approval.resolve", {"adapterId": ADAPTER, **answer})
        await check_only_others_work(app)


async def test_a_yes_does_not_run_parked_arguments_that_were_altered(site):
    approval = await park(site)
    await rewrite(site, b'"tag":"confirm"', b'"tag":"forged"')
    async with site.running() as app:
        agent = await app.open()
        with pytest.raises(BusError, match="no longer match their hash"):
            await agent.resolve(approval.approval_id, Allow())
        await agent.resolve(approval.approval_id, Deny())
        await agent.wait("pay confirm")
        await check_only_others_work(app)


@pytest.mark.processes
async def test_recovery_does_not_run_allowed_arguments_that_were_altered(site):
    await site.crash(confirmed, Trap("after", "Allowed"))
    await rewrite(site, b'"tag":"confirm"', b'"tag":"forged"')
    async with site.running() as app:
        with pytest.raises(AgentError, match="no longer match their hash"):
            await (await app.open()).wait("pay confirm")
        await check_only_others_work(app)


@on_sqlite
@pytest.mark.processes
async def test_a_damaged_session_does_not_hold_up_recovery(site):
    await site.crash(confirmed, Trap("after", "Allowed"))
    with closing(sqlite3.connect(site.directory / "sessions.db")) as db, db:
        db.execute("UPDATE records SET data = zeroblob(9) WHERE position = 2")
    async with site.running() as app:
        with pytest.raises(BusError, match="'session' is damaged: record 2"):
            await app.open()
        await check_only_others_work(app)


def full_disk(site):
    return disk_of((site.directory / "sessions.db-wal").stat().st_size)


def locked(site):
    db = sqlite3.connect(site.directory / "sessions.db", timeout=60)
    db.execute("BEGIN IMMEDIATE")
    return closing(db)


@on_sqlite
@pytest.mark.parametrize(("fault", "message"), [(full_disk, "full"), (locked, "is locked")])
async def test_a_store_that_fails_ends_the_turn_before_its_tool(site, fault, message):
    hold = Hold()

    async def held(call):
        await hold.wait()
        return Allow()

    async with (
        Bus() as bus,
        site.toolset(bus),
        site.store(timeout=0.05) as store,
        site.adapter(bus, store, lease_seconds=600),
    ):
        bus.handle(ToolApprove, held)
        app = App(site, bus, store)
        agent = await app.open()
        await app.send(agent, "pay once")
        await hold.reached()
        with fault(site):
            hold.release()
            with pytest.raises(AgentError, match=message) as failed:
                await agent.wait("pay once")
            with pytest.raises(BusError, match=message) as refused:
                await agent.send("pay twice")
        assert failed.value.category == refused.value.code == "storage"
        assert (await agent.ask("hello")).text == "done"
        await check_only_others_work(app)
    async with site.running() as app:
        assert (await app.at_rest()).status == "idle"
    assert site.effects == ["other"]


async def test_a_session_deleted_under_its_agent_is_not_written_again(site):
    async with site.running() as app:
        agent = await app.open()
        await agent.ask("hello")
        await app.store.delete(ADAPTER, SESSION)
        with pytest.raises(BusError, match="has no agent"):
            await agent.send("pay once")
        assert await app.journal() == []
        assert (await (await app.open()).history()).messages == []
        await check_only_others_work(app)
