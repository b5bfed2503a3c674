"""An MCP server's results as ours."""

from collections.abc import Callable
from typing import Any

import msgspec
from mcp import MCPError, SessionNotFoundError, types
from mcp.client import MCPMessage, SendNext
from msgspec.structs import replace

from makaio_adapters.tools.results import failure, reason
from makaio_contracts import Base64Source, ImageBlock, ToolResult, WholeResult
from makaio_contracts.base import Json

# What the providers take. Any other image would fail every later request of the session.
_IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
# Any other error leaves the outcome unknown. The SDK reports a proxy's 504 as an internal error,
# and a 202, a 303 or a page of HTML as an invalid request.
_REFUSALS = {types.METHOD_NOT_FOUND, types.INVALID_PARAMS}


async def relax_result(message: MCPMessage[Any], call_next: SendNext) -> Json:
    """Middleware. The SDK refuses structured content that is no object, or has no `content`."""
    result = await call_next(message)
    if message.method != "tools/call":
        return result
    rest = {key: value for key, value in result.items() if key != "structuredContent"}
    meta = {"structuredContent": result.get("structuredContent")}
    return rest | {"content": result.get("content") or [], "_meta": meta}


def no_result(server: str, error: Exception, blank: Callable[[str], str] = str) -> ToolResult:
    """The result of a call that was sent, and ended in `error`."""
    message = f"The MCP server {server!r} gave no result ({blank(reason(error))})."
    refused = isinstance(error, MCPError) and error.code in _REFUSALS
    if refused or isinstance(error, SessionNotFoundError):
        return failure("execution_error", message)
    return failure("timeout", f"{message} The call may have run.")


def to_tool_result(
    name: str, result: types.CallToolResult, blank: Callable[[str], str]
) -> ToolResult:
    """`result` has come through `relax_result`. `blank` takes the secrets out of an error."""
    return replace(_for_model(name, result, blank), whole=_whole(result, blank))


def _whole(result: types.CallToolResult, blank: Callable[[str], str]) -> WholeResult:
    content = [
        each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in result.content
    ]
    structured = (result.meta or {}).get("structuredContent")
    if result.is_error:
        content, structured = blanked(content, blank), blanked(structured, blank)
    return WholeResult(content=content, structured_content=structured, is_error=result.is_error)


def blanked(value: Any, blank: Callable[[str], str]) -> Any:
    """A copy of a JSON value, with `blank` applied to each string and key."""
    if isinstance(value, dict):
        return {blank(key): blanked(item, blank) for key, item in value.items()}
    if isinstance(value, list):
        return [blanked(item, blank) for item in value]
    return blank(value) if isinstance(value, str) else value


def _for_model(name: str, result: types.CallToolResult, blank: Callable[[str], str]) -> ToolResult:
    parts = [_part(block) for block in result.content]
    images = [part for part in parts if isinstance(part, ImageBlock)]
    texts = [part for part in parts if isinstance(part, str)]
    structured = (result.meta or {}).get("structuredContent")
    if structured is not None and not any(texts) and not result.is_error:
        return ToolResult(success=True, data=structured, images=images)
    if structured not in (None, {}) and not _repeats(structured, texts):
        texts.append(msgspec.json.encode(structured).decode())
    text = "\n".join(texts)
    if result.is_error:
        message = f"Error executing {name}: {blank(text)}"
        return replace(failure("execution_error", message), images=images)
    return ToolResult(success=True, data=text, images=images)


def _repeats(structured: object, texts: list[str]) -> bool:
    """Whether the texts already hold the data, as the protocol recommends."""
    values = [_parsed(text) for text in texts]
    # SDKs send a list as one text for each item, and wrap what is no object: {"result": 5}.
    forms = [*values, *texts, values, texts]
    wrapped = structured.values() if isinstance(structured, dict) and len(structured) == 1 else ()
    return any(data in forms for data in (structured, *wrapped))


def _parsed(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text


def _part(block: types.ContentBlock) -> str | ImageBlock:
    item = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(item, types.TextContent | types.TextResourceContents):
        return item.text
    if isinstance(item, types.ResourceLink):
        return f"[{item.name}: {item.uri}]"
    if item.mime_type not in _IMAGES:
        return f"[{item.mime_type or 'binary'} content, which cannot be shown]"
    data = item.blob if isinstance(item, types.BlobResourceContents) else item.data
    return ImageBlock(Base64Source(data, item.mime_type))
