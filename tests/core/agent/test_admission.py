"""`before_turn` runs before a message is stored."""

import asyncio
import re

import pytest

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Hooks, Reject, Respond
from makaio_adapters.stores import MemoryStore, SqliteStore
from makaio_adapters.testing import Answer, Call, Hold
from tests.core.rig import refusal, rig


def ok(request):
    return "ok"


def said(text, role="user"):
    return c.Message(role=role, blocks=[c.TextBlock(text)])


def redact(ctx, message):
    if "raise" in message.text:
        raise ValueError(f"cannot read {message.text[-6:]!r}")
    return Reject("No.") if "bad" in message.text else message.text.replace("SECRET", "***")


async def everything(r, store):
    heads = await store.heads(r.id)
    return repr(([await store.read(r.id, h.session_id, 0, 1000) for h in heads], heads, r.events))


class Slow:
    """A hook that holds the message "slow" until it is released."""

    def __init__(self):
        self.reached, self.released, self.seen = asyncio.Event(), asyncio.Event(), []
        self.hooks = Hooks(before_turn=self.hook)

    async def hook(self, ctx, message):
        self.seen.append(message.text)
        if message.text == "slow":
            self.reached.set()
            await self.released.wait()

    async def hold(self, agent, **options):
        sending = asyncio.create_task(agent.send("slow", message_id="slow", **options))
        await self.reached.wait()
        return sending


async def test_what_the_hook_removes_is_nowhere(where):
    store = MemoryStore()
    history = [said("old SECRET"), said("bad SECRET"), said("Sorry.", "assistant")]
    extra = c.SessionContext(message_history=history, turn_context={"card": "SECRET"})
    options = where | {"store": store, "hooks": Hooks(before_turn=redact)}
    async with rig(ok, **options) as r:
        async with r.agent(initial_message="one SECRET", session_context=extra) as agent:
            await agent.wait(agent.message_id)
            await agent.ask("two SECRET", session_context=extra)
            await r.until(c.Complete, 2)
        assert "SECRET" not in await everything(r, store)
    note = '<turn_context>\n{"card":"***"}\n</turn_context>\n\n'
    *before, last = r.texts()
    assert before == ["old ***", "Sorry.", "one ***", "ok", "old ***", "Sorry."]
    assert last.startswith(note)
    assert last.endswith("two ***")


@pytest.mark.parametrize("text", ["bad SECRET", "raise SECRET"])
@pytest.mark.parametrize("place", ["message", "context"])
async def test_a_message_that_does_not_pass_leaves_only_its_outcome(text, place, caplog):
    store, hold = MemoryStore(), Hold()
    message, facts = (text, None) if place == "message" else ("SECRET", {"a": text})
    options = {"session_context": c.SessionContext(turn_context=facts), "message_id": "m"}
    async with rig(Answer(hold, "ok"), "ok", store=store, hooks=Hooks(before_turn=redact)) as r:
        async with r.agent() as agent:
            ids = [await agent.send("running"), await agent.send("waiting")]
            for sent, mode in ((message, "replace"), ("fine", "immediate")):
                with pytest.raises(AgentError) as failed:
                    await agent.ask(sent, delivery_mode=mode, **options)
                assert failed.value.reply.outcome == ("rejected" if "bad" in text else "error")
            hold.release()
            assert [(await agent.wait(each)).outcome for each in ids] == ["completed"] * 2
        assert "CRET" not in await everything(r, store) + caplog.text
    assert [each.message_id for each in r.of(c.Complete)] == ["m", *ids]


async def test_an_error_that_does_not_quote_the_message_is_told():
    async with rig(hooks=Hooks(before_turn=lambda *_: 1 / 0)) as r, r.agent() as agent:
        with pytest.raises(AgentError, match="ZeroDivisionError: division by zero"):
            await agent.ask("Hello")


async def test_a_context_has_its_kind_and_may_become_plain_text():
    hooks = Hooks(before_turn=lambda ctx, m: "hidden" if m.kind == "context" else None)
    async with rig(ok, hooks=hooks) as r, r.agent() as agent:
        await agent.ask("go", session_context={"turnContext": {"a": 1}})
    assert '{"context":"hidden"}' in r.texts()[0]


@pytest.mark.parametrize("note", ["card:\n4111 1111", "4111\t1111", 'a "b" \\ 4111\r\n1111'])
async def test_an_escape_in_a_context_hides_nothing_from_the_hook(note):
    hooks = Hooks(before_turn=lambda ctx, m: re.sub(r"\b4111\s+1111\b", "***", m.text))
    async with rig(ok, hooks=hooks) as r, r.agent() as agent:
        await agent.ask("go", session_context={"turnContext": {"a": [note], note: "4111 1111"}})
    assert "1111" not in r.texts()[0]
    assert r.texts()[0].count("***") == 3


async def test_the_log_says_where_the_hook_raised(caplog):
    async with rig(hooks=Hooks(before_turn=redact)) as r, r.agent() as agent:
        with pytest.raises(AgentError, match="ValueError: its text is left out"):
            await agent.ask("raise SECRET")
    assert "in redact" in caplog.text


async def test_a_slow_hook_keeps_the_order_and_holds_up_only_its_session():
    slow = Slow()
    async with rig(ok, hooks=slow.hooks, max_queue=2, unload_after=0.001) as r:
        async with r.agent() as agent, r.agent() as other:
            sending = [await slow.hold(agent)]
            sending += [
                asyncio.create_task(agent.send(each, message_id=each)) for each in ("slow", "next")
            ]
            await other.ask("other")
            assert (await refusal(agent.send("too many"))).code == "queue_full"
            slow.released.set()
            await asyncio.gather(*sending)
            await agent.wait("next")
    assert (r.texts(), slow.seen) == (["slow", "ok", "next"], ["slow", "other", "next"])


@pytest.mark.parametrize("how", ["interrupt", "by id", "stop", "timeout"])
async def test_a_message_whose_hook_hangs_can_be_ended(how):
    slow, limits = Slow(), {"timeoutSeconds": 0.05 if how == "timeout" else 100}
    async with rig(hooks=slow.hooks) as r, r.agent() as agent:
        sending = await slow.hold(agent, limits=limits)
        if how == "stop":
            await agent.stop()
        elif how != "timeout":
            await agent.interrupt("slow" if how == "by id" else None)
        await sending
        done = (await agent.settled("slow")).result
    wanted = ("error", "limit") if how == "timeout" else ("cancelled", None)
    assert (done.outcome, done.error_category) == wanted


async def test_a_sender_that_gives_up_frees_the_session():
    slow = Slow()
    async with rig(ok, hooks=slow.hooks) as r, r.agent() as agent:
        (await slow.hold(agent)).cancel()
        await agent.ask("next")
    assert r.texts() == ["next"]


@pytest.fixture
async def durable(tmp_path):
    store = SqliteStore(tmp_path / "db")
    yield {"store": store, "adapter_id": "shop"}
    await store.close()


async def test_a_shutdown_tells_the_sender_to_try_again(durable):
    slow = Slow()
    async with rig(hooks=slow.hooks, **durable) as r:
        async with r.open("s") as agent:
            sending = await slow.hold(agent)
            await r.adapter.__aexit__(None, None, None)
            assert (await refusal(sending)).code == "adapter_closing"


async def test_a_hook_may_send_to_its_own_session():
    async def hook(ctx, message):
        if message.text == "outer":
            ids = {"session_id": ctx.session_id, "agent_id": ctx.agent_id}
            await AgentClient.at(r.bus, r.id, **ids).ask("inner")

    async with rig(ok, hooks=Hooks(before_turn=hook)) as r, r.agent() as agent:
        await agent.ask("outer")
    assert r.texts() == ["inner", "ok", "outer"]


async def test_an_answer_is_stored_with_its_message(durable):
    hooks = Hooks(before_turn=lambda ctx, m: Respond("pong") if m.text == "ping" else None)
    async with rig(Answer(Hold(), "ok"), hooks=hooks, **durable) as r, r.open("s") as agent:
        await agent.send("first")
        await agent.send("ping", message_id="m")
    later = Hooks(before_turn=lambda *_: Reject("It ran again."))
    async with rig("ok", hooks=later, **durable) as r, r.open("s") as agent:
        assert (await agent.wait("m")).text == "pong"


async def test_a_message_that_was_stored_without_the_hook_passes_it_when_its_turn_begins(durable):
    hold = Hold()
    extra = c.SessionContext(message_history=[said("SECRET")], turn_context={"a": "SECRET"})
    async with rig(Answer(hold, "ok"), **durable) as r, r.open("s") as agent:
        await agent.send("first")
        await hold.reached()
        await agent.send("SECRET", message_id="m", session_context=extra)
    async with rig(ok, hooks=Hooks(before_turn=redact), **durable) as r, r.open("s") as agent:
        await agent.wait("m")
    assert "".join(r.texts()).count("***") == 3


async def test_the_hook_runs_again_only_if_the_active_agent_has_changed():
    seen, hold = [], Hold()
    hooks = Hooks(before_turn=lambda ctx, m: seen.append((ctx.message_id, ctx.active_agent)))
    agents = [{"name": each, "instructions": each} for each in "ab"]
    steps = Answer(hold, Call("transfer_to_b")), "ok", "ok", "ok"
    async with rig(*steps, hooks=hooks) as r, r.agent(agents=agents) as agent:
        await agent.send("go", message_id="1")
        await agent.send("go", message_id="2")
        await agent.send("go", message_id="3", active_agent="a")
        hold.release()
        await agent.wait("3")
    assert seen == [("1", "a"), ("2", "a"), ("3", "a"), ("2", "b")]


async def test_an_ephemeral_session_closes_after_a_rejected_message():
    async with rig(hooks=Hooks(before_turn=redact)) as r:
        async with r.agent(ephemeral=True, initial_message="bad"):
            await r.until(c.SessionClosed)
    assert [each.outcome for each in r.of(c.Complete)] == ["rejected"]
