"""What a history tells a client, and stopping one message."""

import makaio_contracts as c
from makaio_adapters.testing import Answer, Call, Hold, Thought
from tests.core.disk import Disk
from tests.core.rig import recorder, refusal, rig

PAY = Call("pay", {"amount": 1})


async def test_each_message_has_the_id_of_its_events(where):
    steps = Answer("Let me see.", PAY), "wrong", '{"fine": true}'
    team = [c.AgentDefinition(name="desk", instructions="Help.")]
    async with rig(*steps, tools=[recorder([])], **where) as r, r.agent(agents=team) as agent:
        await agent.ask("go", message_id="go", response_schema={"required": ["fine"]})
        messages = (await agent.history()).messages
        assert [(m.role, m.kind, m.agent) for m in messages] == [
            ("user", None, None),
            ("assistant", None, "desk"),
            ("tool", None, None),
            ("assistant", None, "desk"),
            ("user", "correction", None),
            ("assistant", None, "desk"),
        ]
        ids = [message.id for message in messages]
        assert (ids[0], len(set(ids))) == ("go", 6)
        assert all(message.at for message in messages)
        streamed = dict.fromkeys(event.entry_id for event in r.of(c.MessageDelta))
        assert list(streamed) == [event.entry_id for event in r.of(c.AgentMessage)] == ids[1::2]
        assert (r.of(c.ToolUse)[0].entry_id, r.of(c.ToolCompleted)[0].entry_id) == (*ids[1:3],)
        assert messages[0] == c.Message(blocks=[c.TextBlock("go")])

        async with r.agent(session_context={"message_history": messages}) as copy:
            imported = (await copy.history()).messages
        assert imported == messages
        assert not set(ids) & {message.id for message in imported}


async def test_a_snapshot_has_what_is_in_progress():
    hold, calls = Hold(), Answer(PAY, Call("pay", {"amount": 2}), Call("pay", {"amount": 3}))
    decisions = {1: c.Allow(), 2: c.Deny(), 3: c.Confirm("?")}
    steps = calls, Answer(Thought("Hm."), "So", hold)
    async with rig(
        *steps, tools=[recorder([])], approve=lambda c: decisions[c.args["amount"]]
    ) as r:
        async with r.agent() as agent:
            paused = await agent.ask("go")
            await agent.send("next", message_id="next")
            history = await agent.history()
            assert [(each.id, each.text) for each in history.waiting] == [("next", "next")]
            paid, denied = history.partial_results.blocks
            assert (paid.output, history.partial_results.denied) == (
                "paid 1",
                [denied.tool_call_id],
            )

            await agent.interrupt("next")
            await agent.resolve(paused.approvals[0].approval_id, c.Deny())
            delta = await r.until(c.MessageDelta)
            history = await agent.history()
            assert (history.partial_reasoning, history.partial_text) == ("Hm.", "So")
            await agent.interrupt()
            assert history.partial_id == delta.entry_id == (await agent.history()).messages[-1].id


async def test_a_page_that_is_cut_for_size_says_so():
    async with rig("a", "b") as r, r.agent() as agent:
        await agent.ask("x" * 3_000_000)
        assert not (await agent.history()).cut
        await agent.ask("x" * 3_000_000)
        history = await agent.history()
        assert (history.cut, history.offset, len(history.messages)) == (True, 1, 3)


async def test_reading_writes_nothing():
    disk = Disk()
    options = {"tools": [recorder([])], "approve": lambda call: c.Confirm("?"), "store": disk}
    async with rig("ok", PAY, **options) as r, r.agent() as agent:
        done, paused = await agent.ask("hello"), await agent.ask("go")
        await disk.unloaded(agent)
        head = await disk.head(r.id, agent.session_id)
        assert (await agent.history()).total == 4
        assert (await agent.wait(done.message_id)).text == "ok"
        assert (await agent.wait(paused.message_id)).approvals == paused.approvals
        assert (await refusal(agent.wait("never"))).code == "unknown_message"
        assert await disk.head(r.id, agent.session_id) == head


async def test_a_late_interrupt_of_one_message_does_not_cancel_the_next():
    first, second = Hold(), Hold()
    async with rig(Answer(first, "a"), Answer(second, "b")) as r, r.agent() as agent:
        one, two = await agent.send("one"), await agent.send("two")
        await first.reached()
        await agent.interrupt(one)
        await second.reached()
        await agent.interrupt(message_id=one)
        assert (await refusal(agent.interrupt("never"))).code == "unknown_message"
        second.release()
        assert [(await agent.wait(each)).outcome for each in (one, two)] == [
            "cancelled",
            "completed",
        ]
