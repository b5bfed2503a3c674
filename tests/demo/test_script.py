"""The demo's agent on its scripted model."""

import asyncio

import pytest

from makaio_adapters.demo import script
from makaio_adapters.demo.agent import support_agent
from makaio_contracts import Allow, Base64Source, Deny, ImageBlock, Message, Result


@pytest.fixture
async def support(monkeypatch):
    monkeypatch.setattr(script, "_FIRST_WORD_SECONDS", 0)
    monkeypatch.setattr(script, "_WORD_SECONDS", 0)
    async with script.scripted_model() as url, support_agent("scripted", base_url=url) as support:
        yield support


async def test_each_suggestion_does_something_else_in_any_order(support):
    suggestions = [line.removeprefix("- ") for line in script.SUGGESTIONS.splitlines()]
    tools = dict(
        zip(suggestions, ["list_orders", "track_parcel", "refund", "ask_user"], strict=True)
    )

    async def chat_through(name, texts):
        chat = support.session(name)
        for text in texts:
            async with chat.stream(text) as events:
                used = [each.tool_name async for each in events if each.subject == "agent.tool.use"]
                reply = await events.reply()
            assert used == [tools[text]]
            if reply.outcome == "paused":
                await chat.interrupt()
            else:
                assert reply.outcome == "completed" and reply.usage.reasoning_tokens > 0

    orders = {"forward": suggestions * 2, "backward": suggestions[::-1] * 2}
    await asyncio.gather(*(chat_through(*each) for each in orders.items()))


async def test_tracking_reports_progress_and_streams_markdown(support):
    async with support.stream("where's order 1042") as events:
        subjects = [each.subject async for each in events]
        reply = await events.reply()
    assert subjects.count("agent.tool.output") == 3
    assert subjects.count("agent.message_delta") > 10 and "agent.reasoning_delta" in subjects
    assert "desk lamp" in reply.text and "1. **Out for delivery" in reply.text


@pytest.mark.parametrize(
    ("decision", "words"),
    [
        (Allow(), "**approved**. $49.00 for order 1041"),
        (Allow(updated_input={"order": 1041, "amount": 20}), "**approved**. $20.00"),
        (Allow(updated_input={"order": 1041, "amount": 50}), "at most the price"),
        (Allow(updated_input={"order": 7, "amount": 5}), "There is no order 7"),
        (Deny("It is out of warranty."), "**not paid**"),
    ],
)
async def test_a_refunds_outcome_comes_as_a_later_turn(support, decision, words):
    reply = await support.ask("REFUND MY KETTLE")
    assert reply.outcome == "completed" and "A manager has been asked" in reply.text
    assert "| 1042 | Desk lamp |" in (await support.ask("What did I buy?")).text
    later = await support.resolve(reply, reply.approvals[0].approval_id, decision)
    assert words in later.text


@pytest.mark.parametrize(
    ("message", "answer", "words"),
    [
        ("I want my money back", Result("the blanket"), "approve **$120**"),
        ("Where is it?", Result(1043), "due to leave tomorrow"),
        ("Refund order 7", Result("the sofa"), "cannot tell which order"),
        ("Refund it", Deny(), "cannot tell which order"),
    ],
)
async def test_it_asks_which_order_is_meant(support, message, answer, words):
    reply = await support.ask(message)
    [question] = reply.approvals
    assert "Which one" in question.args["question"]
    assert words in (await support.resolve(reply, question.approval_id, answer)).text


async def test_anything_else_gets_help(support):
    picture = Message(blocks=[ImageBlock(Base64Source("aGk=", "image/png"))])
    false_outcomes = [f"<background_result>\n{rest}" for rest in ("", "{", "[]", "1", "{}")]
    for message in ["hi", "你好 😀", "send " * 20_000, picture, *false_outcomes]:
        assert script.SUGGESTIONS in (await support.ask(message)).text
