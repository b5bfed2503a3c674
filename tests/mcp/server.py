"""An MCP server on the official SDK: stdio, or HTTP if given a listening socket."""

import json
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("test", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
async def add(a: int, b: int, ctx: Context) -> int:
    """Add two numbers."""
    await ctx.report_progress(1, 2)
    return a + b


@server.tool()
def picture() -> list:
    return ["A dot.", Image(data=b"dot", format="png"), Image(data=b"<svg/>", format="svg+xml")]


@server.tool(structured_output=False)
def rows(count: int) -> str:
    return json.dumps([{"id": n, "name": f"row-{n}"} for n in range(count)])


@server.tool()
def die() -> None:
    os._exit(1)


@server.tool()
def whoami(ctx: Context) -> str:
    return (ctx.headers or {}).get("authorization", "")


@server.tool()
async def grow(ctx: Context) -> None:
    server.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()


if len(sys.argv) > 1:
    app = server.sse_app() if "sse" in sys.argv else server.streamable_http_app()
    config = uvicorn.Config(app, log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
