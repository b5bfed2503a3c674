"""The hooks around a turn."""

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError, Hooks, Reject, Respond
from makaio_adapters.testing import Answer, Call, Hold, Thought
from tests.core.rig import recorder, rig

PAY = Call("pay", {"amount": 1})


async def test_before_turn_rewrites_answers_or_rejects(where):
    async def screen(ctx, message):
        choices = {"ping": Respond(f"pong {ctx.principal}"), "evil": Reject("no")}
        return choices.get(message.text, message.text.replace("secret", "***"))

    async with rig("ok", hooks=Hooks(before_turn=screen), **where) as r:
        async with r.agent(principal="ann") as agent:
            assert (await agent.ask("ping")).text == "pong ann"
            with pytest.raises(AgentError, match="no"):
                await agent.ask("evil")
            await agent.ask("my secret")
        assert r.texts() == ["ping", "pong ann", "my ***"]


async def test_a_steering_message_passes_before_turn_too():
    hold, hooks = Hold(), Hooks(before_turn=lambda ctx, message: message.text.upper())
    async with rig(Answer(hold, PAY), "ok", tools=[recorder([])], hooks=hooks) as r:
        async with r.agent() as agent:
            first = await agent.send("one")
            await hold.reached()
            await agent.send("two", delivery_mode="steer")
            hold.release()
            await agent.wait(first)
        assert r.model.requests[1].text == "TWO"


async def test_before_model_filters_the_request_and_keeps_the_journal_and_signatures():
    def hide(ctx, messages):
        messages[0].blocks[:] = [c.TextBlock("hidden")]
        return messages

    steps = [Answer(Thought("hm", "sig-1"), PAY), Answer(Thought("hm", "sig-2"), PAY), "ok"]
    async with rig(*steps, tools=[recorder([])], hooks=Hooks(before_model=hide)) as r:
        async with r.agent() as agent:
            await agent.ask("secret")
            assert (await agent.history()).messages[0].text == "secret"
        sent = str(r.model.requests[2].json)
        assert ("secret" in sent, "sig-1" in sent, "sig-2" in sent) == (False, True, True)


@pytest.mark.parametrize("verdict", ["clean", Reject("blocked"), KeyError("bug")])
async def test_no_text_gets_past_after_turn(verdict, where):
    def check(ctx, text):
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    steps = [Answer("leak", PAY), Answer("le", "ak")]
    async with rig(*steps, tools=[recorder([])], hooks=Hooks(after_turn=check), **where) as r:
        async with r.agent() as agent:
            await agent.send("go")
            done = await r.until(c.Complete)
            assert "leak" not in repr((r.events, await agent.history()))
    outcome = {str: "completed", Reject: "rejected", KeyError: "error"}[type(verdict)]
    shown = "".join(event.text for event in r.of(c.MessageDelta))
    assert (done.outcome, shown) == (outcome, "clean" if outcome == "completed" else "")


@pytest.mark.parametrize(
    "hooks",
    [
        Hooks(before_turn=lambda ctx, message: 1 / 0),
        Hooks(before_turn=lambda ctx, message: 42),
        Hooks(before_turn=lambda ctx, message: "\ud800"),
        Hooks(before_turn=lambda ctx, m: c.Message(blocks=[c.ToolOutputBlock("a", "b")])),
        Hooks(before_model=lambda ctx, m: [c.Message(blocks=[c.ToolOutputBlock("a", "b")])]),
    ],
)
async def test_a_hook_that_goes_wrong_fails_the_turn(hooks):
    async with rig(hooks=hooks) as r, r.agent() as agent:
        with pytest.raises(AgentError, match="hook"):
            await agent.ask("go")


def screen(ctx, message):
    if message.text == "broken":
        raise KeyError("odd")
    return Reject("No.") if message.text == "bad" else None


@pytest.mark.parametrize(
    ("mode", "texts", "outcomes", "seen"),
    [
        ("steer", ["bad", "good"], ["rejected", "merged"], ["good"]),
        ("steer", ["broken", "good"], ["error", "merged"], ["good"]),
        (
            "immediate",
            ["bad", "good", "last"],
            ["rejected", "merged", "completed"],
            ["good", "last"],
        ),
        ("immediate", ["good", "bad"], ["completed", "rejected"], ["ok", "good"]),
    ],
)
async def test_only_the_message_that_a_hook_rejects_is_rejected(mode, texts, outcomes, seen):
    hold = Hold()
    steps = Answer(hold, PAY), lambda request: "ok"
    async with rig(*steps, tools=[recorder([])], hooks=Hooks(before_turn=screen)) as r:
        async with r.agent() as agent:
            await agent.send("first", message_id="first")
            await hold.reached()
            for text in texts:
                waits = mode == "immediate" and text != texts[-1]
                await agent.send(text, message_id=text, delivery_mode="enqueue" if waits else mode)
            hold.release()
            await r.until(c.Complete, 1 + len(texts))
        ended = {event.message_id: event.outcome for event in r.of(c.Complete)}
        superseded = mode == "immediate" and outcomes[-1] != "rejected"
        assert ended.pop("first") == ("superseded" if superseded else "completed")
        assert ended == dict(zip(texts, outcomes, strict=True))
        assert [text for text in r.texts() if text] == ["first", *seen]
