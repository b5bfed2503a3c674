"""A forwarded request never takes its session back. The replica that sent it tries again."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.testing import Answer, Call, Hold
from makaio_contracts.adapter import Forward
from tests.core.disk import Disk
from tests.core.rig import recorder, refusal, rig

REQUESTS = {
    "message": (c.SendMessage, {"agentId": "a", "message": "more"}),
    "edit": (c.SendMessage, {"agentId": "a", "message": "other", "replaces": "first"}),
    "rewind": (c.Rewind, {"agentId": "a", "messageId": "first"}),
    "model": (c.ChangeModel, {"agentId": "a", "newModel": "other"}),
    "interrupt": (c.Interrupt, {"agentId": "a"}),
    "stop": (c.StopAgent, {"agentId": "a"}),
    "open": (c.StartAgent, {"sessionId": "s", "mode": "open", "initialMessage": "more"}),
    "signal": (c.SignalApprovals, {"sessionId": "s", "signal": "go"}),
    "tenant": (c.SetTenant, {"sessionId": "s", "newTenant": "acme"}),
    "delete": (c.DeleteSession, {"sessionId": "s"}),
}


class LapsingDisk(Disk):
    lapsed = False

    async def leases(self):
        return {} if self.lapsed else await super().leases()

    async def heads(self, *args, **filters):
        return []  # Only a request takes the session over.


def send(replica, name):
    subject, fields = REQUESTS[name]
    return replica.request(subject, **fields)


async def on_forward(disk, owner, handler):
    """Have the handler see the requests that are forwarded to the owner, before that does."""
    replica_id = (await disk.head("main", "s")).owner
    return owner.bus.handle(Forward, handler, priority=1, replica_id=replica_id)


@asynccontextmanager
async def read_late(url, hold, reopen=False):
    """A replica whose forwarded request the owner reads only after the block, to no effect."""
    disk, unread = LapsingDisk(), []

    async def freeze(forward):
        unread.append(forward)
        disk.lapsed = True
        await asyncio.Event().wait()

    shared = {"store": disk, "adapter_id": "main", "url": url}
    running = Hold()
    async with rig(Answer(running), **shared) as old, old.open("s", agent_id="a") as agent:
        await agent.send("first", message_id="first")
        await running.reached()
        frozen = await on_forward(disk, old, freeze)
        async with rig(lambda request: Answer(hold, "ok"), **shared, lease_seconds=1) as new:
            yield new
        frozen.close()
        if reopen:
            await old.request(c.StartAgent, sessionId="s", agentId="a", mode="open")
        before = await disk.head("main", "s")
        with suppress(BusError):
            await old.bus.request(unread[0])
        assert await disk.head("main", "s") == before


@pytest.mark.parametrize("reopen", [False, True])
@pytest.mark.parametrize("name", ["edit", "rewind", "model"])
async def test_the_last_owner_does_not_carry_out_what_the_next_refused(name, reopen, nats_url):
    hold = Hold()
    async with read_late(nats_url, hold, reopen) as new:
        assert (await refusal(send(new, name))).code == "turn_active"
        hold.release()
        await new.until(c.Complete)


@pytest.mark.parametrize(
    ("name", "then"), [("stop", "open"), ("open", "delete"), ("interrupt", "message")]
)
async def test_the_last_owner_does_not_repeat_what_the_next_did(name, then, nats_url):
    async with read_late(nats_url, Hold()) as new:
        await send(new, name)
        await send(new, then)


async def test_a_delete_that_is_read_late_spares_a_new_session_with_the_same_id(nats_url):
    async with read_late(nats_url, Hold(), reopen=True) as new:
        await send(new, "delete")


@asynccontextmanager
async def two_replicas(disk, url, **options):
    """The owner of an idle session, and another replica."""
    shared = {"store": disk, "adapter_id": "main", "url": url}
    async with (
        rig(lambda request: "ok", **shared) as new,
        rig(lambda request: "ok", **shared, **options) as old,
        old.open("s", agent_id="a", initial_message="first", message_id="first") as agent,
    ):
        await agent.wait("first")
        yield old, new


@pytest.mark.parametrize("name", REQUESTS)
async def test_a_request_succeeds_while_its_owner_releases_the_session(name, nats_url):
    disk = Disk()
    disk.holds["Released"] = releasing = Hold()
    async with two_replicas(disk, nats_url, unload_after=0.2) as (old, new):
        await releasing.reached()
        await on_forward(disk, old, lambda forward: releasing.release())
        await send(new, name)


@pytest.mark.parametrize("name", ["message", "interrupt"])
async def test_an_owner_loads_a_session_that_it_dropped_without_a_release(name, nats_url):
    disk = Disk()
    async with two_replicas(disk, nats_url) as (old, new):
        disk.down = True
        assert (await refusal(send(old, "rewind"))).code == "storage"
        disk.down = False
        await send(new, name)


async def test_a_request_waits_for_an_owner_that_is_storing_a_new_claim(nats_url):
    disk, forwards = Disk(), []
    async with two_replicas(disk, nats_url) as (old, new):
        disk.down = True
        await refusal(send(old, "rewind"))
        disk.down, disk.holds["Loaded"] = False, (claiming := Hold())
        first = asyncio.create_task(send(new, "message"))
        await claiming.reached()
        await on_forward(disk, old, forwards.append)
        # A slow store: this is time enough for a sender that does not wait to use up its tries.
        asyncio.get_running_loop().call_later(0.5, claiming.release)
        await asyncio.gather(first, send(new, "message"))
    assert len(forwards) <= 2


async def test_a_forwarded_delete_erases_the_audit_that_another_has_just_kept(nats_url):
    disk = Disk()
    shared = {"store": disk, "adapter_id": "main", "url": nats_url, "tools": [recorder([])]}
    async with rig(Call("pay", {"amount": 9}), "ok", **shared) as old, old.open("s") as agent:
        await agent.ask("pay")

        async def delete_first(forward):
            await old.request(c.DeleteSession, sessionId="s", keepAudit=True)
            assert await disk.heads("main")

        await on_forward(disk, old, delete_first)
        async with rig(**shared) as new:
            await send(new, "delete")
        assert not await disk.heads("main")


async def test_an_interrupt_is_not_repeated_if_its_owner_acted_and_then_gave_up(nats_url):
    disk, hold = Disk(), Hold()
    shared = {"store": disk, "adapter_id": "main", "url": nats_url}
    async with rig(lambda _: Answer(hold, "ok"), **shared) as old, old.open("s") as agent:
        await agent.send("first")
        second = await agent.send("second")
        await hold.reached()

        async def act_and_give_up(forward):
            once.close()
            await agent.interrupt()
            raise BusError("not_owner", "The session has moved to another replica.")

        once = await on_forward(disk, old, act_and_give_up)
        async with rig(**shared) as new:
            await new.request(c.Interrupt, agentId=agent.agent_id)
        hold.release()
        assert (await agent.wait(second)).outcome == "completed"
