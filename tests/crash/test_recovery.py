"""What the next start does with a session that a crash or a deploy cut short."""

import asyncio

import pytest

from makaio_adapters import Bus, Hooks, Toolset
from makaio_adapters.bus import BusError
from makaio_adapters.core.hooks import Respond
from makaio_adapters.core.state import records
from makaio_adapters.ids import now
from makaio_adapters.testing import Answer, Call, Hold, ScriptedModel
from makaio_contracts import Allow, Confirm, Deny, Result, Retry, ToolApprove
from tests.crash.rig import App, Trap, until
from tests.crash.test_matrix import confirmed, idempotent, plain

pytestmark = pytest.mark.processes


async def test_a_person_decides_an_unknown_outcome(new_site):
    async def case(answer, effects, result):
        site = new_site()
        await site.crash(plain, Trap("after", "tool"))
        async with site.running() as app:
            [approval] = (await app.at_rest()).approvals
            assert (approval.kind, site.effects) == ("outcome_unknown", ["once"])
            await asyncio.sleep((approval.not_before + 10 - now()) / 1000)
            agent = await app.open()
            await agent.resolve(approval.approval_id, answer, by="Ada")
            [call] = (await agent.wait("pay once")).tool_calls
            assert (call.result, len(site.effects)) == (result, effects)

    await asyncio.gather(
        case(Allow(), 2, "did once"),
        case(Result("receipt 7"), 1, "receipt 7"),
        case(
            Deny("Leave it."),
            1,
            "Making the call again was denied. Leave it. The tool may have run.",
        ),
    )


async def test_an_approved_payment_that_a_crash_cut_off_is_not_made_again(new_site):
    async def case(button):
        site = new_site()
        await site.crash(confirmed, Trap("after", "tool"))
        async with site.running() as app:
            [before] = (await app.at_rest()).approvals
            agent = await app.open()
            if button != "edit":
                await (agent.interrupt() if button == "stop" else agent.rewind("pay confirm"))
            again = {"replaces": "pay confirm"} if button == "edit" else {}
            [call] = (await agent.ask("pay confirm", **again)).tool_calls
            assert "may have run" in call.result and site.effects == ["confirm"]
            assert [each.approval_id for each in await app.approvals()] == [before.approval_id]

    await asyncio.gather(*map(case, ("stop", "rewind", "edit")))


async def test_a_crash_during_recovery_repeats_nothing(site):
    await site.crash(plain, Trap("after", "tool"))
    for trap in Trap("after", "Loaded"), Trap("before", "Parked"), Trap("after", "Parked"):
        await site.crash(stay, trap)
    async with site.running() as app:
        assert [each.kind for each in (await app.at_rest()).approvals] == ["outcome_unknown"]
    assert site.effects == ["once"]


async def stay(app):
    await asyncio.Event().wait()


async def test_an_approval_expires_while_no_adapter_runs(site):
    async with site.running() as app:
        app.bus.handle(ToolApprove, lambda call: Confirm("Really?", timeout_ms=1000), priority=1)
        await app.send(await app.open(), "pay once")
        await app.at_rest()
    async with site.running() as app:

        async def ended():
            return any(isinstance(record, records.Ended) for record in await app.journal())

        await until(ended)
        [call] = (await (await app.open()).wait("pay once")).tool_calls
    assert (call.result, site.effects) == ("The call was denied. No answer came in time.", [])


async def test_leaving_suspends_a_turn_and_its_queue_for_the_next_start(site):
    hold, retries = Hold(), []
    async with ScriptedModel(Answer("half", hold), "whole", "second") as model:
        site.model_url = model.url
        # With so long a lease, the next start can only go on if the first let go.
        async with site.running(drain_timeout=0, lease_seconds=600) as app:
            first = await app.open()
            await app.send(first, "one")
            await app.send(first, "two")
            await hold.reached()
        async with Bus() as bus, site.store() as store:
            bus.on(Retry, retries.append)
            async with site.toolset(bus), site.adapter(bus, store):
                app = App(site, bus, store)
                await app.at_rest()
                agent = await app.open()
                history = (await agent.history()).messages
    assert agent.agent_id == first.agent_id
    assert [message.text for message in history] == ["one", "whole", "two", "second"]
    assert [retry.discard for retry in retries] == [True]


async def test_a_yes_is_kept_for_a_toolset_that_starts_late(site):
    await site.crash(confirmed, Trap("after", "Allowed"))
    async with site.running(tools=False) as app:

        async def taken():
            return any(isinstance(record, records.Loaded) for record in await app.journal())

        await until(taken)
        async with site.toolset(app.bus):
            agent = await app.open()
            for approval in (await app.at_rest()).approvals:
                await agent.resolve(approval.approval_id, Allow())
            [call] = (await agent.wait("pay confirm")).tool_calls
    assert (call.result, site.effects) == ("did confirm", ["confirm"])


async def test_a_tool_that_is_no_longer_idempotent_is_not_run_again(site):
    async def put(tag: str) -> None:
        site.note("effects", tag)

    await site.crash(idempotent, Trap("after", "tool"))
    async with Bus() as bus, Toolset(bus, [put]), site.store() as store, site.adapter(bus, store):
        approvals = (await App(site, bus, store).at_rest()).approvals
    assert ([each.kind for each in approvals], site.effects) == (["outcome_unknown"], ["once"])


def turn_away(context, message):
    return Respond("Not here.")


async def test_a_message_that_a_hook_answered_never_reaches_the_model(site, model):
    hooks = Hooks(before_turn=turn_away)
    await site.crash(plain, Trap("after", "Heard"), hooks=hooks)
    async with site.running(hooks=hooks) as app:
        assert (await (await app.open()).wait("pay once")).text == "Not here."
    assert model.requests == site.effects == []


@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_two_processes_on_one_file_obey_the_lease(site):
    with site.process(hold_a_session, lease_seconds=3) as owner:
        await until(lambda: site.lines("acknowledged"))
        async with site.running() as app:
            with pytest.raises(BusError, match="Another running process") as refused:
                await app.open()
            assert refused.value.code == "owner_unreachable"
            assert (await app.ask(await app.open("another"), "hello")).text == "done"
            owner.kill()
            await app.outlive(owner)
            agent = await app.open()
            assert (await agent.wait("pay once")).outcome == "completed"
    assert site.effects == ["once"]


async def hold_a_session(app):
    agent = await app.open()
    await agent.ask("pay once", message_id="pay once")
    app.site.note("acknowledged", "pay once")
    await stay(app)


async def test_leaving_does_not_cancel_a_sub_agent(site):
    hold = Hold()
    steps = Call("helper", {"task": "Add it up."}), Answer(hold), "It is 7.", "done"
    async with ScriptedModel(*steps) as model:
        site.model_url = model.url
        async with site.running(drain_timeout=0) as app:
            app.bus.handle(ToolApprove, lambda call: Allow(), priority=1)
            await app.send(await app.open(), "go")
            await hold.reached()
        async with site.running() as app:
            [call] = (await (await app.open()).wait("go")).tool_calls
            assert call.result == "It is 7."
