"""Stands in for a model, by keywords. `python stand_in.py` serves it on port 8001."""

import asyncio
import re

from makaio_adapters.testing import Answer, Call, Request, ScriptedModel
from makaio_contracts import TokenUsage


def choose(request: Request) -> Call | str:
    said = " ".join(request.results) or request.text
    if "<background_result>" in said:
        return f"The decision has come: {said.splitlines()[1]}"
    if request.results and not said.isdigit():  # A number is the answer to "Which order?".
        return f"The tool says: {said}"
    if "refund" in request.tools and (said.startswith("Refund") or said.isdigit()):
        if number := re.search(r"\d+", said):
            return Call("refund", {"order": int(number[0])})
        return Call("ask_user", {"question": "Which order?"})
    if "remember" in request.tools and said.startswith("Remember"):
        return Call("remember", {"fact": said.removeprefix("Remember ")})
    lists = [name for name in request.tools if name.endswith("orders")]
    return Call(lists[0]) if lists and "order" in said else f"Hello! {request.system}"


def respond(request: Request) -> Answer:
    return Answer(choose(request), usage=TokenUsage(input_tokens=1000, output_tokens=100))


async def main() -> None:
    async with ScriptedModel(respond, port=8001) as model:
        print(f"export OPENAI_BASE_URL={model.url}", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
