"""Tools and hooks see the ContextVars of their own message's sender."""

import asyncio
import gc
import weakref
from contextvars import ContextVar

import makaio_contracts as c
from makaio_adapters import AgentClient, Bus, Hooks, Toolset, agent_tool, tool
from makaio_adapters.bus import callers
from makaio_adapters.testing import Answer, Call, Hold
from tests.core.rig import rig

tenant = ContextVar("tenant", default="nobody")


def plain() -> str:
    return str(tenant.get())


async def awaited() -> str:
    await asyncio.sleep(0)
    return str(tenant.get())


@tool(requires_approval=True)
def guarded() -> str:
    return str(tenant.get())


async def acting_as(name, work):
    async def run():
        tenant.set(name)
        return await work

    return await asyncio.create_task(run())


def results(reply):
    return [call.result for call in reply.tool_calls]


async def test_each_queued_message_has_its_own(where):
    seen, hold = [], Hold()

    def note(ctx, value):
        seen.append((ctx.message_id, tenant.get()))

    hooks = Hooks(before_turn=note, before_model=note, after_turn=note)
    both = Answer(hold, Call("plain"), Call("awaited"))
    async with rig(*[both, "ok"] * 3, tools=[plain, awaited], hooks=hooks, **where) as r:
        async with r.agent() as agent:
            for name in "ab":
                await acting_as(name, agent.send("go", message_id=name))
            await agent.send("go", message_id="nobody")
            hold.release()
            for name in ("a", "b", "nobody"):
                assert results(await agent.wait(name)) == [name, name]
    assert sorted(seen) == [(name, name) for name in ("a", "b", "nobody") for _ in range(4)]


async def test_what_a_hook_sets_reaches_its_own_tools_and_no_later_message():
    def first_only(ctx, message):
        if message.text == "first":
            tenant.set("hook")

    hooks = Hooks(before_turn=first_only)
    async with rig(*[Call("plain"), "ok"] * 2, tools=[plain], hooks=hooks) as r, r.agent() as agent:
        assert results(await agent.ask("first")) == ["hook"]
        assert results(await agent.ask("second")) == [tenant.get()] == ["nobody"]


async def test_a_steering_message_is_screened_with_its_own_and_the_turn_keeps_its_own():
    seen, hold = [], Hold()
    hooks = Hooks(before_turn=lambda ctx, message: seen.append((message.text, tenant.get())))
    steps = Answer(hold, Call("plain")), Call("plain"), "ok"
    async with rig(*steps, tools=[plain], hooks=hooks) as r, r.agent() as agent:
        first = await acting_as("a", agent.send("a"))
        await hold.reached()
        await acting_as("b", agent.send("b", delivery_mode="steer"))
        hold.release()
        assert results(await agent.wait(first)) == ["a", "a"]
    assert seen == [("a", "a"), ("b", "b")]


async def test_an_initial_message_has_its_senders():
    async with rig(Call("plain"), "ok", tools=[plain]) as r:
        agent = await acting_as("a", r.bus.enter(r.open("s", initial_message="go")))
        assert results(await agent.wait(agent.message_id)) == ["a"]


async def test_a_message_from_another_process_has_none(nats_url):
    async with rig(*[Call("plain"), "ok"] * 2, tools=[plain], url=nats_url) as r:
        async with r.open("s") as near, Bus(nats_url) as bus:
            assert results(await acting_as("a", near.ask("go"))) == ["a"]
            async with AgentClient.open(bus, r.id, session_id="s") as far:
                assert results(await acting_as("b", far.ask("go"))) == ["nobody"]


async def unloaded(r, *session_ids):
    async with asyncio.timeout(20):
        for session_id in session_ids:
            while (await r.adapter._store.head(r.id, session_id)).owner:  # noqa: ASYNC110
                await asyncio.sleep(0.005)


async def test_a_sub_agent_keeps_the_senders_across_an_unload_whoever_answers():
    steps = Call("helper", {"task": "go"}), Call("guarded"), lambda r: r.results[0]
    async with rig(*steps, tools=[guarded], unload_after=0.001) as r:
        helper = agent_tool(r.bus, r.id, name="helper", description="Helps.")
        async with Toolset(r.bus, [helper], name="helpers"), r.open("s") as agent:
            paused = await acting_as("asker", agent.ask("go"))
            (approval,) = paused.approvals
            await unloaded(r, "s", approval.session_id)
            await acting_as("manager", agent.resolve(approval.approval_id, c.Allow()))
            assert results(await agent.wait(paused.message_id)) == ["asker"]


async def test_only_so_many_unloaded_sessions_keep_theirs(monkeypatch):
    monkeypatch.setattr(callers, "MAX_UNLOADED_SESSIONS", 1)
    steps, found = [Call("guarded")] * 2 + ["ok"] * 2, []
    async with rig(*steps, tools=[guarded], unload_after=0.001) as r:
        agents = [await r.bus.enter(r.open(name)) for name in "ab"]
        pauses = []
        for agent in agents:
            pauses.append(await acting_as(agent.session_id, agent.ask("go")))
            await unloaded(r, agent.session_id)
        for agent, paused in zip(agents, pauses, strict=True):
            await agent.resolve(paused.approvals[0].approval_id, c.Allow())
            found += results(await agent.wait(paused.message_id))
    assert found == ["nobody", "b"]


async def test_nothing_is_kept_of_a_message_that_has_ended():
    class Request:
        pass

    alive, hold = weakref.WeakSet(), Hold()

    async def send(agent, **options):
        alive.add(request := Request())
        return await acting_as(request, agent.send("go", output_type=str, **options))

    steps = Answer(hold, Call("plain")), "ok", "ok"
    async with rig(*steps, tools=[plain]) as r, r.agent() as agent:
        ids = [await send(agent)]
        await hold.reached()
        ids += [await send(agent), await send(agent, delivery_mode="replace")]
        hold.release()
        outcomes = [(await agent.wait(each)).outcome for each in ids]
        await r.until(c.Idle)
        # A cancelled timer keeps its context until the loop clears it out, as it does for so many.
        for _ in range(1000):
            asyncio.get_running_loop().call_later(1, print).cancel()
        await asyncio.sleep(0)
        gc.collect()
        assert (outcomes, len(alive)) == (["completed", "superseded", "completed"], 0)
