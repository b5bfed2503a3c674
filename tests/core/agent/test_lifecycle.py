"""Requests that cross each other, an unloading, a deploy or a store's outage."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError, Bus, Hooks, Respond, Toolset
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import Answer, Call, Hold
from tests.core.disk import Disk
from tests.core.rig import recorder, refusal, rig

PAY = Call("pay", {"amount": 9})


def confirm(call):
    return c.Confirm("?")


@pytest.mark.parametrize("ephemeral", [False, True])
async def test_a_turn_that_failed_in_an_outage_stays_failed_when_its_agent_stops(ephemeral):
    ran, disk = [], Disk()

    def approve(call):
        disk.down = not r.of(c.Complete)
        return c.Allow()

    async with rig(PAY, tools=[recorder(ran)], approve=approve, store=disk, lease_seconds=0.1) as r:
        with pytest.raises(AgentError, match="disk is away"):
            async with r.agent(ephemeral=ephemeral) as agent:
                await agent.ask("go", message_id="go")
        disk.down = False
        await r.until(c.SessionClosed)
        state = await disk.unloaded(agent)
    assert (state.status, state.outcomes["go"].ending.category, ran) == ("closed", "storage", [])
    assert len(r.of(c.Complete)) == 1


async def test_a_request_that_cannot_load_its_session_announces_nothing():
    disk = Disk()
    async with rig(PAY, tools=[recorder([])], approve=confirm, store=disk) as r, r.agent() as agent:
        (approval,) = (await agent.ask("go")).approvals
        await disk.unloaded(agent)
        disk.down, heard = True, len(r.events)
        assert (await refusal(agent.resolve(approval.approval_id, c.Deny()))).code == "storage"
        disk.down = False
        assert (await agent.history()).approvals == [approval]
        assert r.events[heard:] == []


async def test_an_outcome_that_is_stored_is_not_undone_by_the_next_append():
    disk, answer, first, second = Disk(), Hold(), Hold(), Hold()
    async with rig(Answer(answer, "ok"), store=disk) as r, r.agent() as agent:
        await agent.send("go", message_id="go")
        await answer.reached()
        disk.holds = {"Configured": first, "Ended": second}
        # The second of these gets the journal before the agent does, and stores the turn's end.
        opens = [r.open(agent.session_id, model=name).__aenter__() for name in "ab"]
        opening = asyncio.gather(*opens)
        await first.reached()
        answer.release()
        await r.until(c.StepFinished)
        first.release()
        await second.reached()
        disk.down, sending = True, asyncio.create_task(refusal(agent.send("late")))
        await r.request("adapter.getCapabilities")
        second.release()
        await asyncio.gather(opening, sending)
        disk.down = False
        assert (await agent.wait("go")).outcome == "completed"


async def test_a_message_begins_no_turn_while_it_may_still_be_refused():
    ran, disk, ending, accepting = [], Disk(), Hold(), Hold()
    steps = "ok", lambda request: PAY if request.messages[-1].text else "ok"
    async with rig(*steps, tools=[recorder(ran)], store=disk) as r, r.agent() as agent:
        disk.holds = {"Ended": ending}
        await agent.send("one")
        await ending.reached()
        disk.down, disk.holds = True, {"Accepted": accepting}
        sending = asyncio.create_task(refusal(agent.send("pay", message_id="pay")))
        await r.request("adapter.getCapabilities")
        ending.release()
        await accepting.reached()
        disk.down = False
        accepting.release()
        assert (await sending).code == "storage"
        assert (await refusal(agent.wait("pay"))).code == "unknown_message"
        await agent.stop()
        assert (len(r.of(c.TurnStarted)), len(r.of(c.Complete)), ran) == (1, 1, [])


async def test_a_slow_read_does_not_bring_back_an_old_state():
    disk, slow = Disk(), Hold()
    options = {"approve": confirm, "store": disk, "unload_after": 0.01}
    async with rig(PAY, "ok", tools=[recorder([])], **options) as r, r.agent() as agent:
        paused = await agent.ask("go")
        await disk.unloaded(agent)
        disk.holds["read"] = slow
        reading = asyncio.create_task(agent.history())
        await slow.reached()
        await agent.resolve(paused.approvals[0].approval_id, c.Deny())
        await agent.wait(paused.message_id)
        await disk.unloaded(agent)
        slow.release()
        assert (await reading).status == "idle"


async def test_a_replica_that_loses_the_race_for_a_session_refuses_nothing():
    disk, slow, claim = Disk(), Hold(), Hold()
    async with rig("ok", store=disk, unload_after=0.01) as r, r.agent() as agent:
        await disk.unloaded(agent)
        disk.holds["read"] = slow
        loading = asyncio.create_task(agent.interrupt())
        await slow.reached()
        await agent.ask("go", message_id="go")
        await disk.unloaded(agent)
        disk.holds["Loaded"] = claim
        slow.release()
        await claim.reached()
        waiting = asyncio.create_task(agent.wait("go"))
        await r.request("adapter.getCapabilities")
        claim.release()
        await loading
        assert ((await waiting).text, (await agent.history()).total) == ("ok", 2)


async def test_an_interrupt_just_after_an_immediate_message_cancels_that_message():
    hold = Hold()
    async with rig(lambda request: hold) as r, r.agent() as agent:
        await agent.send("one", message_id="1")
        await hold.reached()
        await asyncio.gather(
            agent.send("two", message_id="2", delivery_mode="immediate"), agent.interrupt()
        )
        assert [event.outcome for event in r.of(c.Complete)] == ["superseded", "cancelled"]


async def test_a_steering_message_is_merged_without_waiting_for_the_turn():
    hold = Hold()
    async with rig(Answer(hold, PAY), lambda request: Hold(), tools=[recorder([])]) as r:
        async with r.agent() as agent, asyncio.timeout(5):
            await agent.send("one")
            await hold.reached()
            waiting = asyncio.create_task(agent.wait(await agent.send("2", delivery_mode="steer")))
            hold.release()
            assert (await waiting).outcome == "merged"
            await r.model.until(lambda: len(r.model.requests) == 2)


async def test_a_hooks_answer_to_a_merged_message_is_not_the_turns():
    hold = Hold()
    hooks = Hooks(before_turn=lambda ctx, said: Respond("pong") if said.text == "ping" else None)
    async with rig(hold, "4", hooks=hooks) as r, r.agent() as agent:
        await agent.send("one")
        await hold.reached()
        await agent.send("ping")
        assert (await agent.ask("2 + 2?", delivery_mode="immediate")).text == "4"
        assert r.texts()[-3:] == ["ping", "pong", "2 + 2?"]


async def test_a_call_that_is_parked_anew_is_announced():
    def approve(call):
        return c.Escalate("board" if call.confirmed else "boss", "big")

    async with rig(PAY, tools=[recorder([])], approve=approve) as r, r.agent() as agent:
        await agent.resolve((await agent.ask("go")).approvals[0].approval_id, c.Allow())
        await r.until(c.Paused, 2)
        assert [event.approvals[0].to for event in r.of(c.Paused)] == ["boss", "board"]


async def test_a_signal_does_not_revive_a_call_whose_time_is_up(monkeypatch):
    ran, disk = [], Disk()
    options = {"approve": lambda call: c.Defer("stock", 60_000), "store": disk}
    async with rig(PAY, "ok", tools=[recorder(ran)], **options) as r, r.agent() as agent:
        paused = await agent.ask("go")
        await disk.unloaded(agent)
        r.bus.handle(c.ToolApprove, lambda call: c.Allow(), priority=1)
        monkeypatch.setattr("makaio_adapters.core.calls.gate.now", lambda: 2**50)
        await r.request("approval.signal", signal="stock")
        assert ((await agent.wait(paused.message_id)).text, ran) == ("ok", [])


async def test_a_signal_that_is_not_stored_is_not_acknowledged():
    disk = Disk()
    options = {"approve": lambda call: c.Defer("stock", 60_000), "store": disk}
    async with rig(PAY, tools=[recorder([])], **options) as r, r.agent() as agent:
        await agent.ask("go")
        disk.down = True
        assert (await refusal(r.request("approval.signal", signal="stock"))).code == "storage"
        disk.down = False


async def test_an_approver_that_names_a_new_signal_each_time_is_not_asked_for_ever():
    def approve(call):
        return c.Defer(f"job-{len(r.asked)}", 60_000)

    async with rig(PAY, "ok", tools=[recorder([])], approve=approve) as r, r.agent() as agent:
        async with asyncio.timeout(5):
            assert "deferred" in (await agent.ask("go")).tool_calls[0].result


async def test_a_toolset_that_left_does_not_delay_an_unloaded_agent(monkeypatch):
    disk = Disk()
    async with rig(PAY, "ok", tools=[recorder([])], approve=confirm, store=disk) as r:
        async with r.agent() as agent, asyncio.timeout(5):
            async with Toolset(r.bus, [], name="passing"):
                paused = await agent.ask("go")
            await disk.unloaded(agent)
            later = asyncio.get_running_loop().time() + 60
            monkeypatch.setattr("makaio_adapters.core.session.toolsets.monotonic", lambda: later)
            await agent.resolve(paused.approvals[0].approval_id, c.Allow())
            assert (await agent.wait(paused.message_id)).text == "ok"


async def test_a_client_answers_only_its_own_sessions_approvals():
    async with rig(PAY, tools=[recorder([])], approve=confirm) as r:
        async with r.agent(agent_id="ann_b") as ann, r.agent(agent_id="ann") as other:
            (approval,) = (await ann.ask("go")).approvals
            refused = await refusal(other.resolve(approval.approval_id, c.Allow()))
            assert refused.code == "unknown_approval"


async def test_a_client_gets_past_a_replica_that_is_leaving(nats_url):
    disk, hold = Disk(), Hold()
    options = {"url": nats_url, "store": disk, "drain_timeout": 20}
    async with rig(Answer(hold, "ok"), **options) as r, r.open("busy") as busy:
        await busy.send("go")
        await hold.reached()
        leaving = asyncio.create_task(r.adapter.close())
        same = {"adapter_id": r.id, "store": disk, "base_url": r.model.url, "model": "scripted"}
        async with Bus(nats_url) as bus, OpenAIAdapter(bus, **same), Bus(nats_url) as web:
            r.bus = web
            for number in range(10):
                async with r.open(f"web-{number}"):
                    pass
            hold.release()
            await leaving


async def test_a_refused_message_has_no_outcome_and_its_resend_has_one():
    disk = Disk()
    async with rig("ok", store=disk) as r, r.agent() as agent:
        disk.down = True
        assert (await refusal(agent.send("go", message_id="go"))).code == "storage"
        disk.down = False
        assert (await refusal(agent.wait("go"))).code == "unknown_message"
        assert (await agent.ask("go", message_id="go")).text == "ok"
        assert [event.outcome for event in r.of(c.Complete)] == ["completed"]
        assert len(r.of(c.UserMessageSent)) == 1


async def test_a_resend_that_crosses_a_refusal_is_accepted_and_runs():
    disk, accepting = Disk(), Hold()
    async with rig("ok", store=disk) as r, r.agent() as agent:
        disk.down, disk.holds = True, {"Accepted": accepting}
        first = asyncio.create_task(refusal(agent.send("go", message_id="go")))
        await accepting.reached()
        second = asyncio.create_task(agent.ask("go", message_id="go"))
        await r.request("adapter.getCapabilities")
        await asyncio.sleep(0)
        disk.down = False
        accepting.release()
        assert ((await first).code, (await second).text) == ("storage", "ok")
        assert len(r.of(c.Complete)) == 1


@pytest.mark.parametrize("unload", [False, True])
@pytest.mark.parametrize(("approver", "outcome"), [("raises", "approval"), ("left", "paused")])
async def test_unloading_does_not_change_what_a_failing_approver_means(unload, approver, outcome):
    disk = Disk()
    async with rig(PAY, PAY, tools=[recorder([])], approve=None, store=disk) as r:
        async with r.agent() as agent:
            with r.bus.handle(c.ToolApprove, confirm):
                paused = await agent.ask("go")
            if approver == "raises":
                r.bus.handle(c.ToolApprove, lambda call: 1 / 0)
            if unload:
                await disk.unloaded(agent)
            await agent.resolve(paused.approvals[0].approval_id, c.Deny())
            try:
                ended = (await agent.wait(paused.message_id)).outcome
            except AgentError as error:
                ended = error.category
            assert ended == outcome


async def test_unloading_does_not_give_a_turn_its_time_back():
    disk = Disk()

    async def slowly(request):
        await asyncio.sleep(1.2)
        return "late" if request.results else PAY

    async with rig(slowly, tools=[recorder([])], approve=confirm, store=disk) as r:
        async with r.agent(limits={"timeoutSeconds": 2.3}) as agent:
            paused = await agent.ask("go")
            await disk.unloaded(agent)
            await agent.resolve(paused.approvals[0].approval_id, c.Deny())
            with pytest.raises(AgentError, match="timeoutSeconds"):
                await agent.wait(paused.message_id)


async def test_a_burst_of_turns_lets_other_tasks_run_and_can_be_interrupted():
    begun = []
    hooks = Hooks(before_model=lambda ctx, messages: begun.append(ctx.agent_id))
    async with rig(lambda request: "Hello.", hooks=hooks) as r, AsyncExitStack() as stack:
        agents = [await stack.enter_async_context(r.agent()) for _ in range(50)]
        sent = [await agent.send("Hi.") for agent in agents]
        await asyncio.sleep(0)
        assert len(begun) == 16
        await agents[-1].interrupt()
        replies = [await agent.wait(each) for agent, each in zip(agents, sent, strict=True)]
    assert [reply.outcome for reply in replies] == ["completed"] * 49 + ["cancelled"]
    assert begun == [agent.agent_id for agent in agents[:-1]]


@pytest.mark.parametrize("mode", ["immediate", "enqueue"])
async def test_a_turn_that_is_stopped_in_a_burst_keeps_its_message_in_the_history(mode):
    async with rig(lambda request: "Hello.") as r, AsyncExitStack() as stack:
        agents = [await stack.enter_async_context(r.agent()) for _ in range(80)]
        for agent in agents:
            await agent.send("First.")
        await asyncio.sleep(0)
        last = agents[-1]
        if mode == "enqueue":
            await last.interrupt()
        await last.ask("Second.", delivery_mode=mode)
        history = await last.history()
    assert [each.text for each in history.messages] == ["First.", "Second.", "Hello."]
