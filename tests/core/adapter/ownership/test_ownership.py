"""No answer comes from a copy of a session that another replica has taken."""

import asyncio
from contextlib import asynccontextmanager

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError, Sessions
from makaio_adapters.stores import StoreError
from makaio_adapters.testing import Answer, Call, Hold
from tests.core.disk import Disk
from tests.core.rig import recorder, refusal, rig

PAY = Call("pay", {"amount": 9})


@asynccontextmanager
async def taken_over(*steps, **options):
    """The first replica has a session loaded, and cannot tell that the second has taken it."""
    disk = Disk()
    shared = {"store": disk, "adapter_id": "main", "lease_seconds": 600}
    async with (
        rig("hi", **shared) as first,
        first.open("s") as stale,
        rig(*steps, **shared, **options) as second,
    ):
        await stale.ask("hello")
        await disk.lease((await disk.head("main", "s")).owner, None)
        async with second.open("s") as fresh:
            yield disk, first, stale, fresh


@pytest.mark.parametrize("request_", ["history", "wait", "resolve", "interrupt", "open", "model"])
async def test_a_stale_copy_answers_nothing(request_):
    options = {"tools": [recorder([])], "approve": lambda call: c.Confirm("?")}
    async with taken_over(PAY, **options) as (disk, first, stale, fresh):
        paused = await fresh.ask("pay")
        [approval] = paused.approvals
        await disk.unloaded(fresh)
        match request_:
            case "history":
                assert (await stale.history()).approvals == [approval]
            case "wait":
                assert (await stale.wait(paused.message_id)).approvals == [approval]
            case "resolve":
                await stale.resolve(approval.approval_id, c.Deny(should_abort=True))
                assert (await stale.wait(paused.message_id)).outcome == "cancelled"
            case "interrupt":
                await stale.interrupt()
                assert (await stale.wait(paused.message_id)).outcome == "cancelled"
            case "open":
                await fresh.stop()
                async with first.open("s"):
                    assert (await disk.head("main", "s")).status == "idle"
            case "model":
                change = first.request(c.ChangeModel, agentId=stale.agent_id, newModel="other")
                assert (await refusal(change)).code == "turn_active"


async def test_a_read_is_refused_while_the_store_cannot_confirm_it():
    disk = Disk()
    async with rig("hi", store=disk) as r, r.agent() as agent:
        reply = await agent.ask("hello")
        disk.errors["head"] = StoreError("the disk is away")
        assert (await refusal(agent.history())).code == "storage"
        assert (await agent.wait(reply.message_id)).text == "hi"
        disk.errors.clear()


async def test_an_outage_that_all_replicas_share_gives_no_message_a_second_outcome():
    disk, hold = Disk(), Hold()
    shared = {"store": disk, "adapter_id": "main", "lease_seconds": 1.5}
    async with rig(Answer(hold, "late"), **shared) as owner, owner.open("s") as agent:
        async with rig(**shared) as other:
            await agent.send("go", message_id="go")
            await hold.reached()
            disk.down, disk.errors["lease"] = True, StoreError("the disk is away")
            hold.release()
            with pytest.raises(AgentError, match="disk is away"):
                await agent.wait("go")
            await asyncio.sleep(1.6)  # Both leases lapse.
            disk.down, disk.errors = False, {}
            refused = await refusal(other.open("s").__aenter__())
            assert refused.code == "owner_unreachable"
            assert not other.events
        assert [event.outcome for event in owner.of(c.Complete)] == ["error"]


@pytest.mark.parametrize(("mode", "outcome"), [("replace", "superseded"), ("immediate", "merged")])
async def test_a_message_is_not_announced_as_ended_until_that_is_stored(mode, outcome):
    disk, hold = Disk(), Hold()
    async with rig(lambda request: Answer(hold, "late"), store=disk) as r, r.open("s") as agent:
        await agent.send("running", message_id="running")
        await hold.reached()
        await agent.send("waiting", message_id="waiting")
        # The store fails after the new message is stored, or after the turn that it ends is.
        disk.holds["Accepted" if mode == "replace" else "Ended"] = storing = Hold()
        sending = asyncio.create_task(agent.send("new", delivery_mode=mode))
        await storing.reached()
        disk.down = True
        storing.release()
        await sending
        hold.release()
        with pytest.raises(AgentError, match="disk is away"):
            await agent.wait("running" if mode == "replace" else await sending)
        ended = [event.message_id for event in r.of(c.Complete)]
        assert ended == ([] if mode == "replace" else ["running"])
        disk.down = False
        held = await r.until(c.Complete, len(ended) + 1)
        assert (held.message_id, held.outcome) == ("waiting", outcome)


@pytest.mark.parametrize("mode", ["replace", "immediate", "steer"])
async def test_a_refused_message_changes_no_other(mode):
    disk, hold = Disk(), Hold()
    async with rig(Answer(hold, "one"), "two", store=disk) as r, r.open("s") as agent:
        running = await agent.send("running")
        await hold.reached()
        waiting = await agent.send("waiting")
        disk.down = True
        assert (await refusal(agent.send("new", delivery_mode=mode))).code == "storage"
        disk.down = False
        hold.release()
        assert [(await agent.wait(each)).text for each in (running, waiting)] == ["one", "two"]
        assert r.texts() == ["running", "one", "waiting"]


async def test_a_waiting_message_waits_out_an_outage():
    disk, hold = Disk(), Hold()
    async with rig(Answer(hold, "one"), "two", store=disk) as r, r.open("s") as agent:
        running = await agent.send("running")
        await hold.reached()
        waiting = await agent.send("waiting")
        disk.down = True
        hold.release()
        with pytest.raises(AgentError, match="disk is away"):
            await agent.wait(running)
        assert not r.of(c.Complete)
        assert (await refusal(agent.history())).code == "storage"
        disk.down = False
        assert (await agent.wait(waiting)).text == "two"
        ended = [(event.message_id, event.error_category) for event in r.of(c.Complete)]
        assert ended == [(running, "storage"), (waiting, None)]


@pytest.mark.parametrize(("mode", "lost"), [("replace", "waiting"), ("immediate", "running")])
async def test_the_next_owner_carries_out_a_stored_delivery_mode(mode, lost):
    disk, hold, storing = Disk(), Hold(), Hold()
    shared = {"store": disk, "adapter_id": "main", "drain_timeout": 0}
    async with rig(Answer(hold, "late"), **shared) as r, r.open("s") as agent:
        await agent.send("running", message_id="running")
        await hold.reached()
        await agent.send("waiting", message_id="waiting")
        disk.holds["Accepted"] = storing
        sending = asyncio.create_task(agent.send("new", delivery_mode=mode))
        await storing.reached()
        disk.down = True
        storing.release()
        new = await sending
    disk.down = False
    async with rig(lambda request: "ok", **shared) as r, r.open("s") as agent:
        assert (await agent.wait(new)).text == "ok"
        assert (await agent.wait(lost)).outcome == "superseded"


async def test_an_unexpected_error_from_the_store_does_not_stop_expiries(caplog):
    disk = Disk()
    options = {"tools": [recorder([])], "store": disk, "lease_seconds": 0.1}
    async with rig(PAY, "ok", approve=lambda call: c.Confirm("?", 600), **options) as r:
        async with r.agent() as agent:
            disk.errors["heads"] = KeyError("odd")
            await agent.ask("go")
            [call] = (await r.until(c.Complete)).tool_calls
    assert call.result == "The call was denied. No answer came in time."
    assert "KeyError: 'odd'" in caplog.text


async def test_a_delete_succeeds_if_the_owner_stores_its_mark_and_is_then_replaced():
    disk, marking = Disk(), Hold()
    async with rig("hi", store=disk) as r, r.open("s") as agent:
        await agent.ask("hello")
        disk.holds["Released"] = marking
        deleting = asyncio.create_task(Sessions(r.bus, r.id).delete("s"))
        await marking.reached()
        await disk.delete(r.id, "s")  # As the replica that took over would.
        marking.release()
        await deleting
        assert await disk.head(r.id, "s") is None
