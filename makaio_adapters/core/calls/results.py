"""Makes the record of what a call returned, whether a worker ran it or a client answered it."""

from collections.abc import Sequence
from urllib.parse import quote

import makaio_contracts as c
from makaio_adapters.bus.codec import encode
from makaio_contracts.base import Json

from ..attachments import marked_text
from ..errors import safe_text
from ..session.journal import Journal
from ..session.runtime import Runtime
from ..state import records as r
from ..state.calls import CallState
from .big_results import as_text, shorten


def returned(
    runtime: Runtime,
    journal: Journal,
    call: CallState,
    data: object,
    media: Sequence[c.ImageBlock | c.DocumentBlock],
) -> r.Finished:
    """The data and any text files as text, and the other media if the model takes them."""
    texts = [as_text(data)]
    images = [each for each in media if isinstance(each, c.ImageBlock)]
    documents = []
    for each in media:
        if (text := marked_text(each)) is not None:
            texts.append(text)
        elif isinstance(each, c.DocumentBlock):
            documents.append(each)
    output = joined = "\n".join(filter(None, texts))
    if not call.wants_whole:  # Only our own model can fetch the parts of a big result.
        output = shorten(journal, joined, runtime.config.big_result_bytes)
    notice = _edit_notice(call)
    json_at = len(notice) if output == joined and not isinstance(data, str) else None
    for kind, blocks in (("images", images), ("documents", documents)):
        if blocks and kind not in runtime.models.route(journal.state.model).connector.capabilities:
            output += f"\n[{len(blocks)} {kind}, which this model cannot be shown]"
            blocks.clear()
    return r.Finished(
        call.id,
        call.name,
        notice + output,
        images=images,
        documents=documents,
        json_at=json_at,
        whole=_whole(data, media) if call.wants_whole else None,
    )


def _edit_notice(call: CallState) -> str:
    """What goes before the result of a call that did not run with the model's arguments."""
    if not call.edited or call.args == call.block.args:
        return ""
    return f"[The approver changed the arguments to {safe_text(encode(call.args).decode())}]\n"


def _whole(data: object, media: Sequence[c.ImageBlock | c.DocumentBlock]) -> c.WholeResult:
    """A result in MCP's form, for a tool that is not an MCP server's."""
    content = [{"type": "text", "text": as_text(data)}, *map(_content_block, media)]
    return c.WholeResult(
        content=content, structured_content=data if isinstance(data, dict) else None
    )


def _content_block(block: c.ImageBlock | c.DocumentBlock) -> Json:
    source, name = block.source, block.name or "file"
    kind = {"mimeType": source.mime_type} if source.mime_type else {}
    if isinstance(source, c.UrlSource):
        return {"type": "resource_link", "uri": source.url, "name": name, **kind}
    if isinstance(block, c.ImageBlock):
        return {"type": "image", "data": source.data, **kind}
    resource = {"uri": f"attachment:{quote(name)}", "blob": source.data, **kind}
    return {"type": "resource", "resource": resource}
