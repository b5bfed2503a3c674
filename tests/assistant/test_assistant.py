"""`Assistant`."""

import asyncio

import pytest

import makaio_contracts as c
from makaio_adapters import Assistant, BusError
from makaio_adapters.testing import Answer, Call, Hold, ScriptedModel
from tests.client.test_context import acting_as, guarded
from tests.client.test_typed import LOWER, TITLE, City
from tests.core.rig import recorder

PAY = Call("pay", {"amount": 1})


async def test_an_assistant_keeps_its_conversation_and_leaves_nothing_running():
    ran = []
    async with ScriptedModel(PAY, "1", "2", "3") as model:
        before = asyncio.all_tasks()
        assistant = Assistant("scripted", tools=[recorder(ran)], base_url=model.url)
        assert (await asyncio.to_thread(assistant.ask_sync, "a")).text == "1"
        assert (await assistant.ask("b")).text == "2"
        async with assistant.stream("c") as events:
            assert [e.text async for e in events if isinstance(e, c.MessageDelta)] == ["3"]
        await model.until(lambda: not model.open_connections)
        assert (ran, len(model.requests[-1].messages)) == ([1], 7)
    assert asyncio.all_tasks() == before


async def test_an_assistants_pause_can_be_answered_by_a_later_call():
    ran = []
    async with ScriptedModel(PAY, "ok") as model:
        assistant = Assistant("m", [recorder(ran, requires_approval=True)], base_url=model.url)
        paused = await assistant.ask("go")
        reply = await assistant.resolve(paused, paused.approvals[0].approval_id, c.Allow())
        assert (reply.text, ran) == ("ok", [1])


async def test_a_message_keeps_its_type_and_its_context_across_pauses():
    async with ScriptedModel(Call("guarded"), LOWER, Call("guarded"), TITLE) as model:
        assistant = Assistant("m", [guarded], base_url=model.url)
        reply = await acting_as("asker", assistant.ask("go", output_type=City))
        for _ in range(2):
            answer = assistant.resolve(reply, reply.approvals[0].approval_id, c.Allow())
            reply = await acting_as("manager", answer)
    assert reply.output == City(name="Lima")
    assert [call.result for call in reply.tool_calls] == ["asker", "asker"]


async def test_max_payload_bounds_a_message():
    async with ScriptedModel("ok") as model:
        with pytest.raises(BusError, match="max_payload"):
            await Assistant("m", base_url=model.url, max_payload=100_000).ask("x" * 200_000)
        roomy = Assistant("m", base_url=model.url, max_payload=10_000_000)
        assert (await roomy.ask("x" * 9_000_000)).text == "ok"


async def test_neither_a_refused_answer_nor_a_paused_streams_end_interrupts_the_turn():
    hold = Hold()
    async with ScriptedModel(PAY, Answer(hold, "paid")) as model:
        assistant = Assistant("m", [recorder([], requires_approval=True)], base_url=model.url)
        async with assistant.stream("go", message_id="1") as events:
            assert isinstance([event async for event in events][-1], c.Paused)
            paused = await assistant.ask("go", message_id="1")
            answer = (paused, paused.approvals[0].approval_id, c.Allow())
            first = asyncio.create_task(assistant.resolve(*answer))
            await hold.reached()
        with pytest.raises(BusError, match="already"):
            await assistant.resolve(*answer)
        hold.release()
        assert (await first).text == "paid"


async def test_a_queued_message_whose_sender_gave_up_does_not_run():
    hold = Hold()
    async with ScriptedModel(Answer(hold, "First."), "Third.") as model:
        assistant = Assistant("m", base_url=model.url)
        first = asyncio.create_task(assistant.ask("1"))
        await model.wait_for(1)
        async with assistant.stream("2"):
            pass
        hold.release()
        assert [(await first).text, (await assistant.ask("3")).text] == ["First.", "Third."]
    assert [each.text for each in model.requests] == ["1", "3"]
