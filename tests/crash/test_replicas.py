"""Replicas of one adapter, on one NATS bus and one store."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack

import nats
import pytest

from makaio_adapters import AgentClient, Bus
from makaio_adapters.bus import BusError
from makaio_adapters.core.state import records
from makaio_adapters.ids import now
from makaio_contracts import Allow, Deny, ResolveApproval, SignalApprovals
from tests.crash.rig import ADAPTER, PATIENCE, SESSION, Trap, exit_code, until


@pytest.fixture
def site(new_site, nats_url):
    site = new_site()
    site.bus_url = nats_url
    return site


async def two_replicas(stack, site, **options):
    # A request goes first to its own bus's replica, so a test chooses which one receives it.
    return [
        await stack.enter_async_context(site.running(lease_seconds=60, **options)) for _ in "12"
    ]


@pytest.mark.parametrize("loaded", [True, False])
async def test_twenty_answers_through_two_replicas_run_the_tool_once(site, loaded):
    async with AsyncExitStack() as stack:
        apps = await two_replicas(stack, site, unload_after=30 if loaded else 0.05)
        agent = await apps[0].open()
        [approval] = (await apps[0].ask(agent, "pay confirm")).approvals

        async def unloaded():
            return (await apps[0].store.head(ADAPTER, SESSION)).owner is None

        if not loaded:
            await until(unloaded)
        ids = {"adapter_id": ADAPTER, "approval_id": approval.approval_id}
        answers = [
            app.bus.request(ResolveApproval(**ids, decision=Allow(), by=str(n)))
            for n, app in enumerate(apps * 10)
        ]
        outcomes = await asyncio.gather(*answers, return_exceptions=True)
        codes = [getattr(outcome, "code", "won") for outcome in outcomes]
        assert sorted(codes) == ["approval_resolved"] * 19 + ["won"]
        assert (await agent.wait("pay confirm")).outcome == "completed"
        audits = [r.audit for r in await apps[1].journal() if isinstance(r, records.Judged)]
    assert [audit.by for audit in audits if audit.approval_id] == [str(codes.index("won"))]
    assert site.effects == ["confirm"]


async def test_any_replica_serves_a_session_that_one_owns(site):
    async with AsyncExitStack() as stack:
        apps = await two_replicas(stack, site)
        agents = await asyncio.gather(*(app.open() for app in apps * 5))
        assert len({agent.agent_id for agent in agents}) == 1
        asks = [agent.ask(f"pay {n % 5}", message_id=str(n % 5)) for n, agent in enumerate(agents)]
        assert {reply.outcome for reply in await asyncio.gather(*asks)} == {"completed"}
        assert not any(isinstance(record, records.Loaded) for record in await apps[0].journal())

        await agents[0].ask("pay defer", message_id="waits")
        assert await apps[0].approvals() == await apps[1].approvals() != []
        site.note("delivered", "yes")
        signal = SignalApprovals(adapter_id=ADAPTER, signal="delivered")
        assert (await apps[1].bus.request(signal)).resumed == 1
        assert (await agents[1].wait("waits")).outcome == "completed"
    assert sorted(site.effects) == [*"01234", "defer"]


async def serve(app):
    """Own the session, until told to leave."""
    await app.open()
    app.site.note("serving", "yes")
    await until(lambda: app.site.lines("leave"))


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_request_outlives_the_owner_that_it_was_forwarded_to(site, when):
    with site.process(serve, Trap(when, "Accepted"), lease_seconds=600) as owner:
        await until(lambda: site.lines("serving"))
        async with site.running() as app:
            _, agent = await asyncio.gather(
                app.outlive(owner), app.open(initial_message="pay once")
            )
            assert (await agent.wait(agent.message_id)).outcome == "completed"
            await app.at_rest()
    assert site.effects == ["once"]


async def pay_and_serve(app):
    await app.send(await app.open(), "pay once")
    await until(lambda: app.site.lines("leave"))


@pytest.mark.parametrize("trap", [("before", "Dispatched"), ("after", "Dispatched")], ids="-".join)
async def test_a_frozen_replica_wakes_to_write_nothing_and_run_nothing(site, trap):
    async with (
        Bus(site.bus_url) as bus,
        site.toolset(bus),
        await nats.connect(site.bus_url) as wire,
    ):
        calls = await wire.subscribe("makaio.rpc.default.tool.execute")
        with site.process(pay_and_serve, Trap(*trap, signal.SIGSTOP), tools=False) as frozen:
            await until(lambda: site.lines("sprung"))
            async with site.running(tools=False, start_within=30) as app:
                agent = await app.open()
                for approval in (await app.at_rest()).approvals:
                    await asyncio.sleep((approval.not_before + 10 - now()) / 1000)
                    await agent.resolve(approval.approval_id, Deny("It did not happen."))
                await agent.wait("pay once")
                journal, effects = await app.journal(), site.effects
                assert effects == (["once"] if trap[0] == "before" else [])

                os.kill(frozen.pid, signal.SIGCONT)
                # The successor's call, or else the late one, which must not run.
                await calls.next_msg(PATIENCE)
                site.note("leave", "yes")
                assert await exit_code(frozen) == 0
                assert (await app.journal(), site.effects) == (journal, effects)
        assert calls.pending_msgs == 0


async def test_an_unknown_outcome_cannot_be_answered_while_the_call_may_still_start(site):
    trap = Trap("after", "Dispatched", signal.SIGSTOP)
    with site.process(pay_and_serve, trap, start_within=600):
        await until(lambda: site.lines("sprung"))
        async with site.running() as app:
            [approval] = (await app.at_rest()).approvals
            with pytest.raises(BusError, match="may still start"):
                await (await app.open()).resolve(approval.approval_id, Allow())
    assert site.effects == []


async def test_a_client_sees_its_turn_through_a_rolling_deploy(site):
    async with Bus(site.bus_url) as bus, AsyncExitStack() as old:
        await old.enter_async_context(site.running(lease_seconds=600))
        async with AgentClient.open(bus, ADAPTER, session_id=SESSION) as agent:
            [approval] = (await agent.ask("pay confirm", message_id="first")).approvals
            await agent.send("pay next", message_id="second")
            async with site.running():
                await old.aclose()
                await agent.resolve(approval.approval_id, Allow())
                assert (await agent.wait("second")).outcome == "completed"
    assert site.effects == ["confirm", "next"]
