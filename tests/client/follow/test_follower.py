"""Following a turn on an `AgentClient`, with no gateway."""

from contextlib import aclosing

import makaio_contracts as c
from makaio_adapters import AgentClient
from makaio_adapters.client.follow import updates as u
from makaio_adapters.client.follow.follower import Reader, Start, follow
from makaio_adapters.client.follow.history import whole_history
from makaio_adapters.testing import Answer, Call, Cut, Fail, Hold, Thought
from tests.core.rig import recorder, rig

PAY = Call("pay", {"amount": 1})
PART = [u.PartStart, u.PartDelta, u.PartEnd]


def sending(agent, **options):
    async def start():
        seen = await agent.history()
        return Start([await agent.send("go")], seen)

    return follow(agent, Reader(**{"pause_timeout": 20} | options), start)


def joining(agent):
    async def start():
        return Start()

    return follow(agent, Reader(pause_timeout=20), start)


def kinds(updates):
    return [type(each) for each in updates]


async def test_steps_and_parts_come_in_pairs():
    async with rig(Answer(Thought("Hm."), "Hi")) as r, r.agent() as agent:
        updates = [each async for each in sending(agent)]
    assert kinds(updates) == [u.Began, u.StepStart, *PART, *PART, u.StepEnd, u.Finished]
    assert updates[-1].result.message == "Hi"


async def test_a_reader_who_comes_mid_answer_gets_all_the_text_once():
    hold, text = Hold(), []
    async with rig(Answer("One ", hold, "two.")) as r, r.agent() as agent:
        await agent.send("go")
        await r.until(c.MessageDelta)
        async for update in joining(agent):
            hold.release()
            if isinstance(update, u.Snapshot):
                text.append(update.history.messages[-1].text)
            elif isinstance(update, u.PartDelta):
                text.append(update.text)
    assert text == ["go", "One ", "two."]


async def test_a_session_that_does_not_exist_is_empty_and_is_not_created():
    async with rig() as r:
        agent = AgentClient.at(r.bus, r.id, session_id="s", agent_id="a")
        assert kinds([each async for each in joining(agent)]) == [u.Began, u.Snapshot, u.Finished]
        assert (await r.request(c.ListSessions)).sessions == []


async def test_a_response_that_is_asked_for_again_is_discarded():
    async with rig(Answer("Wrong", Cut()), "Right") as r, r.agent() as agent:
        ends = [each async for each in sending(agent) if isinstance(each, u.PartEnd)]
    assert [(each.text, each.discarded) for each in ends] == [("Wrong", True), ("Right", False)]


async def test_a_pause_ends_at_once_for_the_readers_own_call_and_otherwise_times_out():
    for options, endings in (
        ({"own_calls": lambda calls: u.Parked(calls, [])}, [u.StepEnd, u.Parked]),
        ({"pause_timeout": 0.01}, [u.Paused, u.Waiting]),
    ):
        tools = [recorder([], requires_approval=True)]
        async with rig(PAY, tools=tools) as r, r.agent() as agent:
            updates = [each async for each in sending(agent, **options)]
        assert kinds(updates[-2:]) == endings
        assert [each.tool_name for each in updates[-1].approvals] == ["pay"]


async def test_a_failed_turn_has_its_category_and_its_outcome():
    async with rig(Fail("auth", "Wrong key.")) as r, r.agent() as agent:
        *_, failed = [each async for each in sending(agent)]
    assert (failed.code, failed.cause.outcome) == ("auth", "error")
    assert "Wrong key." in failed.message


async def test_leaving_does_not_stop_the_turn():
    hold = Hold()
    async with rig(Answer("One ", hold, "two.")) as r, r.agent() as agent:
        async with aclosing(sending(agent)) as updates:
            began = await anext(updates)
        hold.release()
        assert (await agent.wait(began.message_id)).text == "One two."


async def test_the_whole_history_has_every_page():
    past = [c.Message(blocks=[c.TextBlock(str(number))]) for number in range(2100)]
    async with rig("ok") as r, r.agent() as agent:
        await agent.ask("go", session_context=c.SessionContext(message_history=past))
        history = await whole_history(agent)
    assert [each.text for each in history.messages] == [*map(str, range(2100)), "go", "ok"]
