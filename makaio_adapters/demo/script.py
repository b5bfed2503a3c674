"""Stands in for a model: it picks an answer by keywords, and streams it at a model's pace."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from makaio_adapters.testing import Answer, Call, Hold, Request, ScriptedModel, Thought
from makaio_contracts import TokenUsage, ToolCallBlock

from .agent import ORDERS

SUGGESTIONS = """\
- What have I ordered?
- Where is my lamp?
- Refund the kettle, it leaks.
- I want to send something back."""
_HELP = f"""\
I am a **scripted** stand-in for a model, so I know only a few things. Try one of these:

{SUGGESTIONS}

For a real model, set `OPENAI_API_KEY` or give `--base-url`, and start `makaio demo` again."""
_REFUND = re.compile(r"\b(refund|return|money back|send\b.{0,40}\bback|cancel)", re.I)
_TRACK = re.compile(r"\b(where|track|parcel|deliver|arriv)", re.I)
_LIST = re.compile(r"\b(order|bought|buy|purchase)", re.I)
_FIRST_WORD_SECONDS, _WORD_SECONDS = 0.3, 0.025


class _Response(NamedTuple):
    reasoning: str
    text: str = ""
    call: Call | None = None


@asynccontextmanager
async def scripted_model() -> AsyncIterator[str]:
    """Serve the script on loopback, and give its base URL."""

    def respond(request: Request) -> Answer:
        model.requests.clear()  # Only a test reads them.
        return _paced(_choose(request), request)

    async with ScriptedModel(respond) as model:
        yield model.url
        model.faults.clear()  # Each was shown as a failed turn.


def _choose(request: Request) -> _Response:
    last = request.messages[-1]
    if last.role == "tool":
        call = next(b for b in request.messages[-2].blocks if isinstance(b, ToolCallBlock))
        return _after_call(call, request.results[-1], asked=request.text)
    return _after_decision(last.text) or _to_message(last.text, _order_in(last.text))


def _to_message(text: str, order: int | None) -> _Response:
    wants_refund = _REFUND.search(text)
    if order and wants_refund:
        price = ORDERS[order]["price"]
        call = Call("refund", {"order": order, "amount": price})
        return _Response(f"They want a refund for order {order}, which cost ${price}.", call=call)
    if order:
        call = Call("track_parcel", {"order": order})
        return _Response(f"That is order {order}. The carrier will know where it is.", call=call)
    if wants_refund or _TRACK.search(text):
        call = Call("ask_user", {"question": "Which one: the kettle, the lamp or the blanket?"})
        return _Response("There are three orders, and I cannot tell which is meant.", call=call)
    if _LIST.search(text):
        return _Response("They ask about their orders. I will list them.", call=Call("list_orders"))
    return _Response("My script has no answer to this. I will say what I can do.", _HELP)


def _after_call(call: ToolCallBlock, result: str, asked: str) -> _Response:
    if call.name == "ask_user":
        if order := _order_in(result):
            return _to_message(asked, order)
        text = "I still cannot tell which order you mean. Ask again with its item or its number."
        return _Response("The answer names none of their orders.", text)
    if call.name == "list_orders":
        rows = [
            f"| {number} | {order['item']} | ${order['price']} | {order['status']} |"
            for number, order in json.loads(result).items()
        ]
        table = "\n".join(["| Order | Item | Price | Status |", "|---|---|--:|---|", *rows])
        text = f"You have these orders:\n\n{table}\n\nI can **track** or **refund** any of them."
        return _Response("A table shows these best.", text)
    name = f"{ORDERS[call.args['order']]['item'].lower()} (order {call.args['order']})"
    if call.name == "track_parcel":
        *earlier, latest = json.loads(result)
        scans = "\n".join(f"1. {scan}" for scan in [*earlier, f"**{latest}**"])
        text = f"Here is what the carrier says of your {name}:\n\n{scans}"
        return _Response("The latest scan matters most.", text)
    text = (
        f"A manager has been asked to approve **${call.args['amount']}** for your {name}. "
        "You can go on chatting, and I will tell you when they decide.\n\n"
        "> In this demo you are the manager too: answer it here, or under **Approvals**."
    )
    return _Response("The refund waits for a manager, so I must not say that it is done.", text)


def _after_decision(text: str) -> _Response | None:
    """The answer to a background call's outcome, if that is what the message is."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        outcome = json.loads(text.split("<background_result>\n")[1].splitlines()[0])
        news = "Your refund was **approved**."
        if outcome["status"] != "succeeded":
            news = "I am sorry: your refund was **not paid**."
        # If the manager changed the arguments, a note of that comes first.
        result = outcome["result"].rpartition("]\n")[2]
        text = (
            f"{news} {result}\n\n"
            "> **Timeline**, at the top, shows each request, call and wait of this thread."
        )
        return _Response("The refund's outcome has come. I will pass it on.", text)
    return None


def _order_in(text: str) -> int | None:
    for number, order in ORDERS.items():
        if re.search(rf"\b({number}|{order['item'].split()[-1]}s?)\b", text, re.I):
            return number
    return None


class _Pause(Hold):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    async def wait(self) -> None:
        await asyncio.sleep(self._seconds)


def _paced(response: _Response, request: Request) -> Answer:
    parts: list[str | Thought | Call | Hold] = [_Pause(_FIRST_WORD_SECONDS)]
    pause = _Pause(_WORD_SECONDS)
    for word in _words(response.reasoning):
        parts += [Thought(word), pause]
    for word in _words(response.text):
        parts += [word, pause]
    if response.call:
        parts.append(response.call)
    usage = TokenUsage(
        input_tokens=_tokens(json.dumps(request.json)),
        output_tokens=_tokens(response.reasoning + response.text + str(response.call or "")),
        reasoning_tokens=_tokens(response.reasoning),
    )
    return Answer(*parts, usage=usage)


def _words(text: str) -> Iterator[str]:
    return (word[0] for word in re.finditer(r"\s*\S+", text))


def _tokens(text: str) -> int:
    return len(text) // 4
