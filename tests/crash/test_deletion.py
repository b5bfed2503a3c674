"""A delete that is killed in the middle, and one whose session's owner is frozen."""

import asyncio
import os
import signal

import pytest

from makaio_adapters import BusError, Sessions
from makaio_contracts import Allow, DeleteSession, ResolveApproval
from tests.crash.rig import ADAPTER, SESSION, Trap, exit_code, until

pytestmark = pytest.mark.processes


async def deleted(app):
    await app.ask(await app.open(), "pay confirm")
    await Sessions(app.bus, ADAPTER).delete(SESSION)


async def test_a_killed_delete_happens_wholly_or_not_at_all(new_site):
    async def case(trap):
        site = new_site()
        await site.crash(deleted, trap)
        async with site.running() as app:

            async def gone():
                return not await app.store.read(ADAPTER, SESSION)

            if trap == Trap("before", "Closed"):
                assert len(await app.approvals()) == 1
            else:
                await until(gone)
                assert await app.store.heads(ADAPTER) == []
            assert site.effects == []

    await asyncio.gather(*(case(Trap(when, "Closed")) for when in ("before", "after")))


async def deleted_by_its_user(app):
    await app.ask(await app.open(), "pay once")
    await Sessions(app.bus, ADAPTER).delete(SESSION, keep_audit=True)


async def abandoned(app):
    await app.ask(await app.open(), "pay confirm")
    ids = {"adapter_id": ADAPTER, "session_id": SESSION}
    await app.bus.request(DeleteSession(**ids, keep_audit=True, when_settled=True))


# The matrix expects a session to be there afterwards, so these records have their kills here.
DELETE_TRAPS = [
    Trap("after", "Closed"),
    Trap("before", "Kept"),
    Trap("after", "Kept"),
    Trap("after", "Abandoned"),
]


@pytest.mark.parametrize("trap", DELETE_TRAPS, ids=str)
async def test_a_killed_delete_keeps_the_audit_once(site, trap):
    waits = trap.kind == "Abandoned"
    await site.crash(abandoned if waits else deleted_by_its_user, trap)
    async with site.running(unload_after=0.05) as app:
        if waits:
            [approval] = await app.approvals()
            answer = {"approval_id": approval.approval_id, "decision": Allow()}
            await app.bus.request(ResolveApproval(adapter_id=ADAPTER, **answer))

        async def gone():
            return not await app.store.read(ADAPTER, SESSION)

        await until(gone)
        [head] = await app.store.heads(ADAPTER)
        audit = await Sessions(app.bus, ADAPTER).audit(SESSION)
        assert (head.length, len(site.effects)) == (1, 1)
        assert [each.status for each in audit] == ["succeeded"] * (3 if waits else 1)


async def late(app):
    agent = await app.open()
    app.site.spring("before", {"message"})
    try:
        await app.ask(agent, "pay late")
    except BusError as error:
        app.site.note("refused", error.code)


async def test_a_frozen_owner_cannot_write_to_a_new_session_of_the_same_length(site):
    with site.process(late, Trap("before", "message", signal.SIGSTOP)) as process:
        await until(lambda: site.lines("sprung"))
        async with site.running() as app:
            length = (await app.store.head(ADAPTER, SESSION)).length
            await Sessions(app.bus, ADAPTER).delete(SESSION)
            await app.open()
            journal = await app.journal()
            assert len(journal) == length
            os.kill(process.pid, signal.SIGCONT)
            assert await exit_code(process) == 0
            assert await app.journal() == journal
    assert (site.lines("refused"), site.effects) == (["unknown_agent"], [])
