"""A sub-agent that could not be stopped at once is stopped later."""

import asyncio
import dataclasses
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters import AgentClient, Toolset, agent_tool
from makaio_adapters.bus import BusError
from makaio_adapters.core.adapter.ownership import waking
from makaio_adapters.core.calls import gate, orphans
from makaio_adapters.core.state import records
from makaio_adapters.core.state.fold import fold
from makaio_adapters.ids import now
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import Answer, Call, Hold
from makaio_adapters.tools import Tool, ToolContext
from tests.core.calls.test_cut_off import Bank, listed, outcomes, respond, shop
from tests.core.disk import Disk
from tests.core.rig import recorder, refusal, rig

HOUR_MS = 3_600_000
USAGE = c.TokenUsage(input_tokens=1, output_tokens=1, total_tokens=2)


@pytest.fixture
def an_hour_passes(monkeypatch):
    """No stop is tried again until this is called."""
    monkeypatch.setattr(orphans, "FIRST_DELAY_MS", HOUR_MS)

    def advance():
        for module in orphans, waking:
            monkeypatch.setattr(module, "now", lambda: now() + HOUR_MS)

    return advance


@pytest.fixture
def soon(monkeypatch):
    monkeypatch.setattr(orphans, "FIRST_DELAY_MS", 1)


def unreachable(r, agent_id, hold=None):
    """While this is entered, every stop of the agent fails. Each but the first waits at `hold`."""
    tries = []

    async def fail(request):
        tries.append(request)
        if hold and len(tries) > 1:
            await hold.wait()
        raise BusError("timeout", "No answer.")

    return r.bus.handle(c.StopAgent, fail, priority=1, agent_id=agent_id)


def nested(request):
    """`inner` calls a sub-agent that pays, through a tool with a short timeout."""
    is_inner = request.messages[-1].text == "inner"
    return Call("inner", {"task": "pay 9"}) if is_inner else respond(request)


async def paying(r, agent, bank, text="help pay 9"):
    """Returns the id of the sub-agent whose payment is running."""
    await agent.send(text, message_id="first")
    await bank.started.wait()
    return r.asked[-1].agent_id


async def collected(r, store, session_id="s"):
    """Wait until the caller has no sub-agent left to stop."""
    async with asyncio.timeout(20):
        while (await store.head(r.id, session_id)).subagents:
            await store.changed()


async def settle(r, agent, wait):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gate, "now", lambda: now() + HOUR_MS)  # No worker can start it any more.
        await agent.resolve(wait.approval_id, c.Result("receipt 7"))
    assert (await listed(r, agent), await outcomes(agent)) == ([], ["receipt 7"])


async def assert_all_counted(r, store):
    """Every sub-agent is stopped, and the caller's usage is that of every response, once."""
    tokens = 0
    for head in await store.heads(r.id):
        assert (head.status == "closed" or head.session_id == "s") and not head.subagents
        for each in map(records.decode, await store.read(r.id, head.session_id)):
            tokens += each.response.usage.total_tokens if type(each) is records.Responded else 0
    assert fold(await store.read(r.id, "s")).total_usage.total_tokens == tokens


async def test_a_loaded_caller_tries_again_even_during_a_turn(soon):
    bank, store, turn = Bank(requires_approval=True), Disk(), Hold()
    steps = Call("helper", {"task": "pay"}), Call("pay", {"amount": 9}), turn
    async with rig(*steps, tools=[bank.pay], store=store) as r:
        helper = agent_tool(r.bus, r.id, name="helper", description="Help.")
        async with Toolset(r.bus, [helper], name="helpers"), r.open("s") as agent:
            [wait] = (await agent.ask("go")).approvals
            with unreachable(r, wait.agent_id):
                await agent.interrupt(by="ann")
                await agent.send("next")
                await turn.reached()
                assert (await r.request(c.ListApprovals)).approvals == [wait]
            await collected(r, store)
            assert (await r.request(c.ListApprovals)).approvals == []
            [outcome] = fold(await store.read(r.id, wait.session_id)).outcomes.values()
            assert (outcome.ending.outcome, outcome.ending.by) == ("cancelled", "ann")
            await assert_all_counted(r, store)


@pytest.mark.parametrize("how", ["interrupt", "stop"])
@pytest.mark.parametrize("text", ["help pay 9", "help help pay 9"])
async def test_an_unloaded_caller_is_woken_and_gets_the_unknown_outcome(how, text, an_hour_passes):
    bank, store = Bank(), Disk()
    options = {"store": store, "unload_after": 0.01, "lease_seconds": 1.5}
    async with shop(bank.pay, **options) as r, r.open("s") as agent:
        with unreachable(r, await paying(r, agent, bank, text)):
            await getattr(agent, how)()
            await store.unloaded(agent)
            assert await listed(r, agent) == []
        with pytest.MonkeyPatch.context() as patch:
            # The upper of two levels may be tried before the lower, and then needs another try.
            patch.setattr(orphans, "FIRST_DELAY_MS", 1)
            an_hour_passes()
            await collected(r, store)
        [wait] = await listed(r, agent)
        assert (wait.kind, wait.tool_name) == ("outcome_unknown", "pay")
        await settle(r, agent, wait)
        await assert_all_counted(r, store)
        assert (await store.unloaded(agent)).status == ("closed" if how == "stop" else "idle")


@pytest.mark.parametrize("ephemeral", [False, True])
async def test_it_is_tried_again_after_a_restart(ephemeral, an_hour_passes):
    bank, store = Bank(requires_approval=True), Disk()
    async with shop(bank.pay, store=store) as r, r.open("s", ephemeral=ephemeral) as agent:
        [wait] = (await agent.ask("help pay 9")).approvals
        with unreachable(r, wait.agent_id):
            await agent.interrupt()
    an_hour_passes()
    async with shop(bank.pay, store=store, adapter_id=r.id) as r:
        await collected(r, store)
        assert (await r.request(c.ListApprovals)).approvals == []
        await assert_all_counted(r, store)


async def test_a_caller_that_dies_before_its_first_try_is_due():
    bank, store, hold = Bank(requires_approval=True), Disk(), Hold()
    async with shop(bank.pay, store=store) as r, r.open("s") as agent:
        await agent.ask("help pay 9", message_id="first")
        store.holds["Closed"] = hold
        async with asyncio.TaskGroup() as group:
            group.create_task(agent.rewind("first"))
            await hold.reached()
            due = [each.session_id for each in await store.heads(r.id, due=now())]
            hold.release()
        assert "s" in due


async def test_the_cost_is_unknown_only_until_it_is_stopped(soon):
    steps = [Answer(Call("helper", {"task": "pay"}), usage=USAGE)]
    steps.append(Answer(Call("pay", {"amount": 9}), usage=USAGE))
    prices = {"scripted": {"input": 1e6, "output": 1e6}}
    bank, store = Bank(requires_approval=True), Disk()
    async with rig(*steps, tools=[bank.pay], store=store, prices=prices) as r:
        helper = agent_tool(r.bus, r.id, name="helper", description="Help.")
        async with Toolset(r.bus, [helper], name="helpers"), r.open("s") as agent:

            async def totals():
                [turn] = (await r.request(c.GetTimeline, sessionId="s")).turns
                both = (await agent.history()).usage, turn.usage
                return {(each.total_tokens, each.cost) for each in both}

            [wait] = (await agent.ask("go")).approvals
            with unreachable(r, wait.agent_id):
                await agent.interrupt()
                assert await totals() == {(4, None)}
            await collected(r, store)
            assert await totals() == {(4, 4)}


async def test_an_unknown_outcome_that_the_caller_had_heard_of_keeps_its_wait(soon):
    bank, store = Bank(timeout=0.05), Disk()
    async with shop(bank.pay, store=store) as r, r.open("s") as agent:
        [wait] = (await agent.ask("help pay 9")).approvals
        with unreachable(r, wait.agent_id):
            await agent.interrupt()
            [before] = (await agent.history()).approvals
        await collected(r, store)
        [after] = (await agent.history()).approvals
        assert after.approval_id == before.approval_id
        await settle(r, agent, wait)


@pytest.mark.parametrize("text", ["help pay 9", "help help pay 9"])
async def test_a_call_that_it_is_still_running_is_not_repeated(text, an_hour_passes):
    bank = Bank()
    async with shop(bank.pay) as r, r.open("s") as agent:
        await paying(r, agent, bank, text)
        with unreachable(r, r.asked[0].tool_call_id):
            await agent.interrupt()
            for again in "pay 9", "help pay 9", "pay 8":
                await agent.ask(again)
            assert bank.paid == [9, 8]


def fork_of(r, agent):
    return AgentClient(r.bus, r.id, mode="fork", source_session_id=agent.session_id)


@pytest.mark.parametrize("text", ["help pay 9", "help help pay 9"])
async def test_a_fork_does_not_repeat_a_call_that_it_is_still_running(text, an_hour_passes):
    bank = Bank()
    async with shop(bank.pay) as r, r.open("s") as agent:
        await paying(r, agent, bank, text)
        with unreachable(r, r.asked[0].tool_call_id):
            await agent.interrupt()
            async with fork_of(r, agent) as fork:
                for again in "pay 9", "help pay 9", "pay 8":
                    await fork.ask(again)
            assert bank.paid == [9, 8]


@asynccontextmanager
async def two_stores(pay, **options):
    """A shop whose sub-agents are on another adapter, with a store of its own."""
    async with rig(respond, tools=[pay], **options) as r:
        helper = agent_tool(r.bus, "other", name="helper", description="Help.")
        other = OpenAIAdapter(r.bus, base_url=r.model.url, model="scripted", adapter_id="other")
        async with other, Toolset(r.bus, [helper], name="helpers"):
            yield r


@pytest.mark.parametrize("again", ["pay 9", "help pay 9"])
@pytest.mark.parametrize("forked", [False, True])
async def test_with_another_store_a_person_is_asked_about_each_unsafe_call(
    forked, again, an_hour_passes
):
    bank = Bank()
    async with two_stores(bank.pay) as r, r.open("s") as agent:
        with unreachable(r, await paying(r, agent, bank)):
            await agent.interrupt()
            async with fork_of(r, agent) as fork:
                asker = fork if forked else agent
                reply = await asker.ask(again, message_id="again")
                assert bank.paid == [9]
                [wait] = reply.approvals
                assert "could not be stopped" in wait.prompt and r.asked[-1].may_have_run
                await asker.resolve(wait.approval_id, c.Allow())
                assert ((await asker.wait("again")).text, bank.paid) == ("ok", [9, 9])


async def test_with_another_store_nobody_is_asked_about_a_safe_call(an_hour_passes):
    bank = Bank(idempotent=True)
    async with two_stores(bank.pay) as r, r.open("s") as agent:
        with unreachable(r, await paying(r, agent, bank)):
            await agent.interrupt()
            await agent.ask("pay 9")
            assert (bank.paid, r.asked[-1].may_have_run) == ([9, 9], False)


async def test_with_another_store_nobody_is_asked_once_it_is_stopped(soon):
    bank, store = Bank(), Disk()
    async with two_stores(bank.pay, store=store) as r, r.open("s") as agent:
        with unreachable(r, await paying(r, agent, bank)):
            await agent.interrupt()
        await collected(r, store)
        for again in "pay 9", "pay 8":
            await agent.ask(again)
        assert bank.paid == [9, 8]


async def test_a_person_is_asked_if_the_stop_fails_while_the_approver_decides(an_hour_passes):
    bank, deciding = Bank(), Hold()

    async def slow(request):
        await deciding.wait()  # It returns nothing, so the approver then gets the request.

    async with two_stores(bank.pay) as r, r.open("s") as agent, fork_of(r, agent) as fork:
        with unreachable(r, await paying(r, agent, bank)):
            with r.bus.handle(c.ToolApprove, slow, priority=1):
                await fork.send("pay 9", message_id="again")
                await deciding.reached()
                await agent.interrupt()
                deciding.release()
            reply = await fork.wait("again")
            assert bank.paid == [9]
            [wait] = reply.approvals
            assert "could not be stopped" in wait.prompt
            await fork.resolve(wait.approval_id, c.Allow())
            assert ((await fork.wait("again")).text, bank.paid) == ("ok", [9, 9])


async def test_a_yes_to_a_prompt_without_the_warning_is_not_enough(an_hour_passes):
    bank = Bank(requires_approval=True)
    async with two_stores(bank.pay) as r, r.open("s") as agent:
        [first] = (await agent.ask("help pay 9")).approvals
        async with fork_of(r, agent) as fork:
            [plain] = (await fork.ask("pay 9", message_id="again")).approvals
            await agent.resolve(first.approval_id, c.Allow())
            await bank.started.wait()
            with unreachable(r, first.agent_id):
                await agent.interrupt()
                warned = (await fork.resolve(plain.approval_id, c.Allow())).approval
                assert ("could not be stopped" in warned.prompt, bank.paid) == (True, [9])
                # A person may have the approver's name.
                await fork.resolve(warned.approval_id, c.Allow(), by=r.id)
                assert ((await fork.wait("again")).text, bank.paid) == ("ok", [9, 9])


async def test_a_sub_agent_that_never_started_is_not_stopped_or_warned_of(an_hour_passes):
    paid, store = [], Disk()
    async with rig(respond, tools=[recorder(paid)], store=store) as r:
        helper = agent_tool(r.bus, "absent", name="helper", description="Help.")
        async with Toolset(r.bus, [helper], name="helpers"), r.open("s") as agent:
            [call] = (await agent.ask("help me")).tool_calls
            assert "helper could not be reached" in call.result
            await agent.ask("pay 9")
            assert (paid, (await store.head(r.id, "s")).orphans) == ([9], ())


async def test_a_sub_agent_that_answers_before_its_own_is_stopped_is_counted_later(soon):
    bank, store = Bank(), Disk()
    async with rig(nested, tools=[bank.pay], store=store) as r:
        helper = agent_tool(r.bus, r.id, name="helper", description="Help.")
        inner = agent_tool(r.bus, r.id, name="inner", description="Help.", timeout=2)
        async with Toolset(r.bus, [helper, inner], name="helpers"), r.open("s") as agent:
            with unreachable(r, await paying(r, agent, bank, "help inner")):
                [call] = (await agent.wait("first")).tool_calls
                assert (call.result, await listed(r, agent)) == ("ok", [])
            await collected(r, store)
            assert [each.kind for each in await listed(r, agent)] == ["outcome_unknown"]
            await assert_all_counted(r, store)


@pytest.mark.parametrize("keep_audit", [False, True])
async def test_a_try_that_hangs_holds_up_nothing(keep_audit, soon, monkeypatch):
    monkeypatch.setattr("makaio_adapters.core.calls.subagents._TIMEOUT", 600)
    bank, store, hold = Bank(requires_approval=True), Disk(), Hold()
    async with shop(bank.pay, store=store) as r, r.open("s") as agent:
        [wait] = (await agent.ask("help pay 9", message_id="first")).approvals
        with unreachable(r, wait.agent_id, hold):
            await agent.interrupt()
            await hold.reached()
            async with asyncio.timeout(20):
                assert (await agent.ask("hello")).text == "ok"
                await agent.rewind("first")
                await agent.stop()
                await r.request(c.DeleteSession, sessionId="s", keepAudit=keep_audit)
        assert [await store.head(r.id, each) for each in ("s", wait.agent_id)] == [None, None]


async def test_a_users_delete_is_refused_while_its_call_is_known_to_run(an_hour_passes):
    bank = Bank()
    async with shop(bank.pay) as r, r.open("s") as agent:
        with unreachable(r, await paying(r, agent, bank)):
            await agent.interrupt()
            error = await refusal(r.request(c.DeleteSession, sessionId="s", keepAudit=True))
            assert error.code == "call_in_progress"


async def test_it_backs_off_and_gives_up(soon, monkeypatch, caplog):
    monkeypatch.setattr(orphans, "MAX_TRIES", 4)
    bank, store = Bank(requires_approval=True), Disk()
    async with shop(bank.pay, store=store) as r, r.open("s") as agent:
        [wait] = (await agent.ask("help pay 9")).approvals
        with unreachable(r, wait.agent_id):
            await agent.interrupt()
            await collected(r, store)
        stored = map(records.decode, await store.read(r.id, "s"))
        tries = [each for each in stored if type(each) is records.Collected]
        assert [each.retry_at is None for each in tries] == [False, False, False, True]
        assert (await store.head(r.id, "s")).wake_at is None
        assert caplog.text.count("Gave up stopping a sub-agent") == 1


async def test_usage_that_a_sub_agent_collects_after_its_turn_reaches_its_caller(soon):
    bank, store, stop = Bank(), Disk(), Hold()

    async def held(request):
        await stop.wait()  # It returns nothing, so the adapter then gets the request.

    async with rig(nested, tools=[bank.pay], store=store) as r:
        helper = agent_tool(r.bus, r.id, name="helper", description="Help.")
        inner = agent_tool(r.bus, r.id, name="inner", description="Help.", timeout=2)
        async with Toolset(r.bus, [helper, inner], name="helpers"), r.open("s") as agent:
            lower, upper = await paying(r, agent, bank, "help inner"), r.asked[0].tool_call_id
            with r.bus.handle(c.StopAgent, held, priority=1, agent_id=upper):
                with unreachable(r, lower):
                    await stop.reached()
                await collected(r, store, upper)
                stop.release()
                await agent.wait("first")
            await assert_all_counted(r, store)


async def test_giving_up_keeps_the_usage_of_the_sub_agent_that_did_stop(soon, monkeypatch):
    monkeypatch.setattr(orphans, "MAX_TRIES", 2)
    bank, store = Bank(), Disk()
    async with shop(bank.pay, store=store) as r, r.open("s") as agent:
        upper = await paying(r, agent, bank)
        before = (await agent.history()).usage
        unfinished = c.Stopped(False, replace(USAGE, cost=1))
        with r.bus.handle(c.StopAgent, lambda _: unfinished, priority=1, agent_id=upper):
            await agent.interrupt()
            await collected(r, store)
        after = (await agent.history()).usage
        assert (after.total_tokens - before.total_tokens, after.cost) == (2, None)


async def test_an_answer_that_a_later_try_has_overtaken_drops_no_unknown_outcome():
    bank, store, slow = Bank(timeout=0.05), Disk(), Hold()
    async with shop(bank.pay, store=store) as r, r.open("s") as agent:
        [wait] = (await agent.ask("help pay 9")).approvals
        other = replace(wait, approval_id="other", tool_call_id="other")
        with unreachable(r, wait.agent_id):
            await agent.interrupt()
        answers = [c.Stopped(False, USAGE, [wait])]

        async def stop(request):
            if not answers:
                return c.Stopped(True, USAGE, [wait, other])
            first = answers.pop()
            await slow.wait()
            return first

        with r.bus.handle(c.StopAgent, stop, priority=1, agent_id=wait.agent_id):
            async with asyncio.TaskGroup() as group:
                group.create_task(r.request(c.SignalApprovals, sessionId="s", signal=wait.agent_id))
                await collected(r, store)
                slow.release()
        [left] = (await store.head(r.id, "s")).approvals
        assert [each.tool_call_id for each in left.waiting_on] == [wait.tool_call_id, "other"]


@pytest.mark.parametrize(("usage", "status"), [(None, "closed"), (USAGE, "idle")])
async def test_a_users_own_tool_keeps_its_sub_agent_only_by_reporting_usage(usage, status):
    store, started = Disk(), []
    async with rig(respond, store=store) as r:

        async def delegate(args, ctx: ToolContext):
            started.append(key := ctx.call.tool_call_id)
            async with r.open(key, agent_id=key) as child:
                return c.ToolResult(success=True, data=(await child.ask("hi")).text, usage=usage)

        schema = {"type": "object"}
        made = Tool.from_schema(
            name="helper", description="Help.", input_schema=schema, handler=delegate
        )
        helper = dataclasses.replace(made, annotations=replace(made.annotations, delegates_to=r.id))
        async with Toolset(r.bus, [helper], name="helpers"), r.open("s") as agent:
            [call] = (await agent.ask("help me")).tool_calls
            assert (call.result, (await store.head(r.id, started[0])).status) == ("ok", status)
            if not usage:
                await assert_all_counted(r, store)
