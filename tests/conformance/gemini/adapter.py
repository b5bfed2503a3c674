"""Gemini's `streamGenerateContent`, which names the model in the URL."""

import json
from urllib.parse import quote

import aiohttp

from makaio_adapters.core import (
    Adapter,
    Connector,
    SseParser,
    http_failure,
    read_start,
    stream_failure,
    transport_failure,
)
from makaio_contracts import (
    Base64Source,
    DocumentBlock,
    ImageBlock,
    ModelInfo,
    ReasoningBlock,
    TextBlock,
    TokenUsage,
    ToolCallBlock,
    ToolOutputBlock,
    UrlSource,
)

MODES = {None: "AUTO", "auto": "AUTO", "none": "NONE", "required": "ANY"}
LEVELS = {"none": "minimal", "xhigh": "high"}
REASONS = {"STOP": "stop", "MAX_TOKENS": "length"}


class GeminiConnector(Connector):
    name = provider = "gemini-style"
    capabilities = frozenset(
        {"tools", "reasoning", "usage", "images", "documents", "native_schema", "models"}
    )

    def __init__(self, base_url, api_key):
        self.url, self.secrets = base_url, [api_key]
        self.origin = f"gemini:{base_url}"

    async def open(self):
        self.http = aiohttp.ClientSession(
            headers={"x-goog-api-key": self.secrets[0]},
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
        )

    async def close(self):
        await self.http.close()

    async def stream(self, request, draft):
        path = f"/models/{quote(request.model, safe='')}:streamGenerateContent?alt=sse"
        parser = SseParser()
        async with await self.send("POST", path, write_request(request, self.origin)) as response:
            async for chunk in response.content.iter_any():
                for _, data in parser.feed(chunk):
                    draft.alive()
                    read_event(data, draft)

    async def list_models(self):
        async with await self.send("GET", "/models") as response:
            models = (await response.json())["models"]
        return [ModelInfo(name=model["name"].removeprefix("models/")) for model in models]

    def classify(self, error):
        return transport_failure(error)

    async def send(self, method, path, body=None):
        reply = await self.http.request(method, self.url + path, json=body, allow_redirects=False)
        if reply.status == 200:
            return reply
        async with reply:
            said = await read_start(reply.content.iter_any())
        # A daily quota comes as 429, but does not pass in a moment.
        raise http_failure(402 if b"PerDay" in said else reply.status, reply.headers, said)


def write_request(request, origin):
    settings, effort = request.settings, request.reasoning_effort
    contents, names = [], {}
    for entry in request.history:
        if parts := list(write_parts(entry, entry.origin == origin, names)):
            role = "model" if entry.role == "assistant" else "user"
            contents.append({"role": role, "parts": parts})
    config = {
        "temperature": settings.temperature,
        "topP": settings.top_p,
        "stopSequences": settings.stop,
        "seed": settings.seed,
        "maxOutputTokens": settings.max_tokens,
        "thinkingConfig": effort and {"thinkingLevel": LEVELS.get(effort, effort)},
    }
    if schema := request.response_schema:
        config |= {"responseMimeType": "application/json", "responseJsonSchema": schema}
    body = {
        "contents": contents,
        "generationConfig": {name: value for name, value in config.items() if value is not None},
    }
    if request.system:
        body["systemInstruction"] = {"parts": [{"text": request.system}]}
    if request.tools:
        functions = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": t.schema}
            for t in request.tools
        ]
        choice = settings.tool_choice
        calling = {"mode": MODES.get(choice, "ANY")}
        if choice not in MODES:
            calling["allowedFunctionNames"] = [choice]
        body["tools"] = [{"functionDeclarations": functions}]
        body["toolConfig"] = {"functionCallingConfig": calling}
    return body


def write_parts(entry, own, names):
    """`names` has the tool of each call so far, since a result names its tool."""
    for part in entry.parts:
        signed = {"thoughtSignature": part.opaque["signature"]} if own and part.opaque else {}
        match part.block:
            case TextBlock(text) if text:
                yield {"text": text, **signed}
            case ReasoningBlock(text) if signed:
                yield {"text": text, "thought": True, **signed}
            case ToolCallBlock(call_id, name, args):
                names[call_id] = name
                yield {"functionCall": {"id": call_id, "name": name, "args": args}, **signed}
            case ToolOutputBlock(call_id, output, is_error):
                said = {"error" if is_error else "output": output}
                result = {"id": call_id, "name": names[call_id], "response": said}
                yield {"functionResponse": result}
            case ImageBlock(Base64Source(data, mime)) | DocumentBlock(Base64Source(data, mime)):
                yield {"inlineData": {"mimeType": mime, "data": data}}
            case ImageBlock(UrlSource(url)) | DocumentBlock(UrlSource(url)):
                yield {"fileData": {"fileUri": url}}


def read_event(data, draft):
    if draft.raw:
        draft.raw(data)
    event = json.loads(data)
    if "error" in event:
        raise stream_failure(data)
    (candidate,) = event["candidates"]
    for part in candidate.get("content", {}).get("parts", ()):
        signature = part.get("thoughtSignature")
        if call := part.get("functionCall"):
            step = draft.call(call["name"])
            draft.arguments(step, json.dumps(call.get("args", {})))
        else:
            kind = "reasoning" if part.get("thought") else "text"
            step = draft.begin(kind) if signature else None
            (draft.reasoning if kind == "reasoning" else draft.text)(part.get("text", ""))
        if signature:
            step.opaque = {"signature": signature}
    if counts := event.get("usageMetadata"):
        read, thought = counts["promptTokenCount"], counts.get("thoughtsTokenCount", 0)
        written = counts["candidatesTokenCount"] + thought
        cached = counts.get("cachedContentTokenCount", 0)
        draft.usage = TokenUsage(read, cached, written, thought, read + written)
    if reason := candidate.get("finishReason"):
        draft.model = event["modelVersion"]
        draft.finish(REASONS.get(reason, "content_filter"))


def build(bus, *, base_url, api_key, **options):
    return Adapter(bus, GeminiConnector(base_url, api_key), **options)
