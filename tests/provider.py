"""A loopback server that applies a provider's rule to each request, and an agent to ask it."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

from makaio_adapters import AgentClient, AgentError, Bus, Tool, Toolset
from makaio_adapters.anthropic import AnthropicAdapter
from makaio_adapters.openai import OpenAIAdapter
from makaio_contracts import Allow, GetHistory, ToolApprove

APIS = ["chat", "responses", "anthropic"]


class Refused(Exception):
    """Raised by a rule, to answer with an HTTP error."""

    def __init__(self, message, status=400, **fields):
        self.status, self.body = status, {"error": {"message": message, **fields}}


def chat(finish="stop", **delta):
    return [{"choices": [{"delta": delta, "finish_reason": finish}]}]


def items(*output):
    """A Responses stream."""
    events = [
        {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
        for index, item in enumerate(output)
        for stage in ("added", "done")
    ]
    return [*events, {"type": "response.completed", "response": {}}]


def message(text, annotations=(), **fields):
    part = {"type": "output_text", "text": text, "annotations": annotations}
    return {"type": "message", "content": [part], **fields}


def blocks(*content, reason="end_turn", **ending):
    """A Messages stream. A block may be a list of its start and its deltas."""
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 7}}}]
    for index, block in enumerate(content):
        start, *deltas = block if isinstance(block, list) else [block]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"type": "message_delta", "delta": {"stop_reason": reason, **ending}}
    return [*events, stop, {"type": "message_stop"}]


def text(content, **fields):
    return {"type": "text", "text": content, **fields}


def says(api, words):
    streams = {"chat": chat(content=words), "responses": items(message(words))}
    return streams.get(api) or blocks(text(words))


CALL = {
    "chat": {"index": 0, "id": "c", "function": {"name": "look", "arguments": "{}"}},
    "responses": {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"},
    "anthropic": {"type": "tool_use", "id": "c", "name": "look", "input": {}},
}


def calls(api):
    streams = {"chat": chat(tool_calls=[CALL[api]]), "responses": items(CALL[api])}
    return streams.get(api) or blocks(CALL[api])


class Provider:
    """`rule` may refuse a request's body. Otherwise the next of `answers` is played, or "Fine.".

    An answer is a list of events, in which a number is a wait of that many seconds.
    """

    def __init__(self, api, answers, rule, result, options):
        self.api, self.answers, self.rule, self.result = api, list(answers), rule, result
        self.options = {"max_retries": 0, "retry_delay": 0, "context_window": 10**6} | options
        self.bodies, self.headers, self.events, self.runs, self.refused = [], [], [], 0, 0
        self.tracer = None

    async def serve(self, request):
        self.bodies.append(body := await request.json())
        self.headers.append(request.headers)
        try:
            self.rule(body)
        except Refused as refusal:
            self.refused += 1
            return web.json_response(refusal.body, status=refusal.status)
        answer = self.answers.pop(0) if self.answers else says(self.api, "Fine.")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in answer(body) if callable(answer) else answer:
            if isinstance(event, float):
                await asyncio.sleep(event)
            else:
                name = f"event: {event['type']}\n" if "type" in event else ""
                await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        return response

    async def look(self, args):
        self.runs += 1
        return self.result

    @asynccontextmanager
    async def agent(self, session_id="s", **start):
        """An agent on a new adapter, so that only the journal can remember anything."""
        tool = Tool.from_schema(
            name="look", description="", input_schema={"type": "object"}, handler=self.look
        )
        kind, api = OpenAIAdapter, {"api": self.api}
        if self.api == "anthropic":
            kind, api = AnthropicAdapter, {}
        async with (
            Bus(tracer=self.tracer) as self.bus,
            Toolset(self.bus, [tool]),
            kind(self.bus, adapter_id="a", api_key="x", model="m", **api, **self.options),
            AgentClient.open(self.bus, "a", session_id=session_id, **start) as agent,
        ):
            self.bus.on("agent.*", self.events.append)
            self.bus.handle(ToolApprove, lambda call: Allow())
            yield agent

    async def ask(self, *messages, **start):
        """Each message's answer, or its error's category."""
        async with self.agent(**start) as agent:
            return [await self._outcome(agent, each) for each in messages]

    async def _outcome(self, agent, message):
        try:
            self.reply = await agent.ask(message)
        except AgentError as error:
            self.reply = error.reply
            return error.category
        return self.reply.text

    async def history(self):
        async with self.agent() as agent:
            request = GetHistory(adapter_id="a", agent_id=agent.agent_id)
            return (await self.bus.request(request)).messages

    def on(self, subject):
        return [event for event in self.events if event.subject == subject]

    @property
    def sent(self):
        return json.dumps(self.bodies[-1])


@asynccontextmanager
async def serving(api, folder, *answers, rule=lambda body: None, result="Seen.", **options):
    provider = Provider(api, answers, rule, result, options)
    app = web.Application()
    app.router.add_post("/{path:.+}", provider.serve)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    provider.options["base_url"] = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    provider.options["store"] = f"sqlite:///{folder}/sessions.db"
    try:
        yield provider
    finally:
        await runner.cleanup()
