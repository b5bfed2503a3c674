"""What the model is shown of a conversation."""

from makaio_adapters.testing import Answer, Request
from makaio_contracts import (
    Base64Source,
    DocumentBlock,
    ImageBlock,
    Message,
    ReasoningBlock,
    SessionContext,
    TextBlock,
    ToolCallBlock,
    ToolOutputBlock,
)

from ..case import Group
from ..checks import check, holds, same
from ..world import World

history = Group("history")
media = Group("media")


def _said(request: Request) -> list[tuple[str, str]]:
    return [(message.role, message.text) for message in request.messages]


@history()
async def continuation(w: World) -> None:
    """Each turn carries the earlier ones in order, and the system prompt once."""
    agent = await w.start("One.", "Two.", "Three.", system_prompt="Count.")
    for text in ("a", 'b "é😀"\n', "c"):
        await agent.ask(text)
    said = [("user", "a"), ("assistant", "One."), ("user", 'b "é😀"\n'), ("assistant", "Two.")]
    same("The history", _said(w.sent), [*said, ("user", "c")])
    same("The system prompt", w.sent.system, "Count.")


@history(live=True)
async def second_turn(w: World) -> None:
    """The provider accepts its own answer as history, also after the session is resumed."""
    agent = await w.start("Hi.", "Bye.")
    first = await agent.ask("Say hi.")
    await agent.stop()
    resumed = await w.start(mode="resume", session_id=agent.started.session_id)
    second = await resumed.ask("Say bye.")
    texts = [message.text for message in (await resumed.history()).messages]
    same("The history", texts, ["Say hi.", first.message, "Say bye.", second.message])


@history()
async def empty_answer(w: World) -> None:
    """A response with nothing in it ends the turn, and does not spoil the history."""
    agent = await w.start(Answer())
    check(not (await agent.ask()).message, "The answer is not empty")
    await agent.goes_on()


@history()
async def injected(w: World) -> None:
    """`messageHistory` comes before the first message."""
    earlier = [
        Message(blocks=[TextBlock("I am Ada.")]),
        Message(role="assistant", blocks=[TextBlock("Hello, Ada.")]),
    ]
    agent = await w.start("Ada.", session_context=SessionContext(message_history=earlier))
    await agent.ask("Who am I?")
    said = [("user", "I am Ada."), ("assistant", "Hello, Ada."), ("user", "Who am I?")]
    same("The history", _said(w.sent), said)


@history("tools", live=True)
async def from_another_provider(w: World) -> None:
    """A history with foreign call ids and unsigned reasoning continues, with its calls intact."""
    call_id = "other.provider|" + "x" * 80
    call = ToolCallBlock(call_id, "get_weather", {"city": "Oslo"})
    earlier = [
        Message(blocks=[TextBlock("Weather in Oslo?")]),
        Message(role="assistant", blocks=[ReasoningBlock("Look it up."), call]),
        Message(role="tool", blocks=[ToolOutputBlock(call_id, "Sleet")]),
        Message(role="assistant", blocks=[TextBlock("Sleet.")]),
    ]
    context = SessionContext(message_history=earlier)
    agent = await w.start("Bye.", session_context=context, allowed_tools=["get_weather"])
    await agent.ask("Say bye.")
    if not w.live:
        blocks = [block for message in w.sent.messages for block in message.blocks]
        calls = [(b.name, b.args) for b in blocks if isinstance(b, ToolCallBlock)]
        same("The calls", calls, [("get_weather", {"city": "Oslo"})])
        same("The results", [b.output for b in blocks if isinstance(b, ToolOutputBlock)], ["Sleet"])
        same("The tools that ran", w.tools.ran, [])


@history()
async def turn_context(w: World) -> None:
    """The model sees `turnContext` for that turn only."""
    agent = await w.start("Noted.", "Fine.")
    await agent.ask(session_context=SessionContext(turn_context={"page": "checkout-7"}))
    holds("The request", repr(w.sent), "checkout-7")
    await agent.ask()
    check("checkout-7" not in repr(w.sent), "The next turn was shown the context too")


@media("images")
async def image(w: World) -> None:
    """An image reaches the provider with its message's text."""
    await _carries(w, ImageBlock(Base64Source("iVBORw0KGgo=", "image/png")))


@media("documents")
async def document(w: World) -> None:
    """A document reaches the provider with its message's text."""
    await _carries(w, DocumentBlock(Base64Source("JVBERi0xLjQK", "application/pdf")))


async def _carries(w: World, block: ImageBlock | DocumentBlock) -> None:
    await (await w.start("Seen.")).ask(Message(blocks=[TextBlock("Look."), block]))
    same("The text", w.sent.text, "Look.")
    # Some wire formats have no place for the media type, so only the data is compared.
    sent = [b.source for b in w.sent.messages[-1].blocks if isinstance(b, type(block))]
    data = [source.data for source in (*sent, block.source) if isinstance(source, Base64Source)]
    same("The media", data[:-1], data[-1:])
