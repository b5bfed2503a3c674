"""Gemini's side of the wire. It is as strict as Gemini about keys, signatures and arguments."""

import re
from base64 import b64decode, b64encode

from makaio_adapters.testing import AdapterTestConfig, Call, Fail, Features, Request, Thought, sse
from makaio_contracts import (
    Base64Source,
    DocumentBlock,
    ImageBlock,
    Message,
    ReasoningBlock,
    TextBlock,
    ToolCallBlock,
    ToolOutputBlock,
    UrlSource,
)

from .adapter import GeminiConnector, build

CHOICES = {"AUTO": "auto", "NONE": "none", "ANY": "required"}
REASONS = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
ERRORS = {
    "auth": (401, "UNAUTHENTICATED", ""),
    "context_overflow": (400, "INVALID_ARGUMENT", "The input token count exceeds the maximum. "),
    "invalid_request": (400, "INVALID_ARGUMENT", ""),
    "model_unavailable": (404, "NOT_FOUND", "models/scripted is not found. "),
    "provider": (500, "INTERNAL", ""),
    "quota_exceeded": (429, "RESOURCE_EXHAUSTED", "GenerateRequestsPerDayPerProjectPerModel. "),
    "rate_limit": (429, "RESOURCE_EXHAUSTED", ""),
    "timeout": (504, "DEADLINE_EXCEEDED", ""),
}


class GeminiDialect:
    base = "/v1beta"
    path = "/models/*:streamGenerateContent"
    models_path = "/models"
    content_type = "text/event-stream"
    features = Features(
        supports={
            *("temperature", "top_p", "stop", "seed", "tool_choice", "reasoning_effort"),
            *("is_error", "image_urls", "content_filter", "reasoning_tokens", "cached_tokens"),
        },
        key_header="x-goog-api-key",
        object_arguments=True,
    )

    def read(self, body, url, headers):
        if not url.endswith("?alt=sse") or headers["Content-Type"] != "application/json":
            raise ValueError("the request is not for a stream of events, in JSON")
        config = body.get("generationConfig", {})
        calling = body.get("toolConfig", {}).get("functionCallingConfig", {})
        functions = [f for tool in body.get("tools", ()) for f in tool["functionDeclarations"]]
        return Request(
            model=re.search(r"/models/(.+):", url)[1],
            system="".join(p["text"] for p in body.get("systemInstruction", {}).get("parts", ())),
            messages=[read_content(content) for content in body["contents"]],
            tools={f["name"]: f["parametersJsonSchema"] for f in functions},
            response_schema=config.get("responseJsonSchema"),
            temperature=config.get("temperature"),
            max_tokens=config.get("maxOutputTokens"),
            top_p=config.get("topP"),
            stop=config.get("stopSequences"),
            seed=config.get("seed"),
            tool_choice=calling.get("allowedFunctionNames", [CHOICES.get(calling.get("mode"))])[0],
            reasoning_effort=config.get("thinkingConfig", {}).get("thinkingLevel"),
        )

    def render(self, answer):
        def event(candidate, **more):
            return sse({"candidates": [candidate], "modelVersion": answer.model, **more})

        def content(part):
            return event({"content": {"role": "model", "parts": [part]}})

        # The signature of the reasoning comes on the part that follows it.
        signed = {}
        for part in answer.parts:
            match part:
                case str():
                    yield content({"text": part, **signed})
                    signed = {}
                case Thought(text, signature):
                    yield content({"text": text, "thought": True})
                    signed = {"thoughtSignature": as_bytes(signature)} if signature else {}
                case Call(name, args):
                    yield content({"functionCall": {"name": name, "args": dict(args)}, **signed})
                    signed = {}
                case Fail():
                    yield sse(self.error(part))
                    return
                case _:
                    yield part
        used = answer.usage
        counts = used and {
            "promptTokenCount": used.input_tokens,
            "cachedContentTokenCount": used.input_cached_tokens,
            "candidatesTokenCount": used.output_tokens - used.reasoning_tokens,
            "thoughtsTokenCount": used.reasoning_tokens,
        }
        yield event({"finishReason": REASONS[answer.finish]}, usageMetadata=counts)

    def error(self, fail):
        code, status, wording = ERRORS[fail.category]
        return {"error": {"code": code, "status": status, "message": wording + fail.message}}

    def models(self, models):
        return {"models": [{"name": f"models/{model.name}"} for model in models]}


def as_bytes(signature):
    """A signature is bytes to Gemini, so only valid base64 comes out as it went in."""
    return b64encode(b64decode(signature, validate=True)).decode()


def read_content(content):
    if not content["parts"]:
        raise ValueError("a content has no parts")
    blocks = [read_part(part) for part in content["parts"]]
    role = {"user": "user", "model": "assistant"}[content["role"]]
    return Message(role="tool" if isinstance(blocks[0], ToolOutputBlock) else role, blocks=blocks)


def read_part(part):
    as_bytes(part.get("thoughtSignature", ""))
    match part:
        case {"text": text}:
            return ReasoningBlock(text) if part.get("thought") else TextBlock(text)
        case {"functionCall": {"id": call_id, "name": name, "args": dict(args)}}:
            return ToolCallBlock(call_id, name, args)
        case {"functionResponse": {"id": call_id, "name": str(), "response": said}}:
            return ToolOutputBlock(call_id, *said.values(), "error" in said)
        case {"inlineData": {"mimeType": mime, "data": data}}:
            block = ImageBlock if mime.startswith("image/") else DocumentBlock
            return block(Base64Source(data, mime))
        case {"fileData": {"fileUri": url}}:
            return ImageBlock(UrlSource(url))
    raise ValueError(f"the part {part} is invalid")


CONFIG = AdapterTestConfig(
    build=build, dialect=GeminiDialect(), capabilities={*GeminiConnector.capabilities, "signatures"}
)
