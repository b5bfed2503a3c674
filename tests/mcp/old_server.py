"""A stdio MCP server on the 2025 protocol, with one tool to a page. It starts in milliseconds."""

import json
import os
import sys

ANY = {"type": "object"}
TOOLS = [
    *({"name": name, "inputSchema": ANY} for name in ("about", "fail", "hang", "die", "grow")),
    {"name": "invalid", "inputSchema": {**ANY, "properties": {"a": {"$ref": "other.json"}}}},
]
cancelled = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name):
    if name == "die":
        os._exit(1)
    if name == "grow":
        TOOLS.append({"name": "grown", "inputSchema": ANY})
        send(method="notifications/tools/list_changed")
    if name == "fail":
        return {"content": [{"type": "text", "text": "no such row"}], "isError": True}
    about = {"pid": os.getpid(), "env": dict(os.environ), "cancelled": len(cancelled)}
    return {"content": [], "structuredContent": about}


if os.path.exists("refuse-to-start"):
    sys.exit(1)
if os.path.exists("stay-silent"):
    sys.stdin.read()
for line in sys.stdin:
    match json.loads(line):
        case {"method": "initialize", "id": key}:
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": {"name": "old", "version": "1"},
            }
            send(id=key, result=result)
        case {"method": "tools/list", "id": key} as message:
            page = int(message.get("params", {}).get("cursor", 0))
            more = {"nextCursor": str(page + 1)} if page + 1 < len(TOOLS) else {}
            send(id=key, result={"tools": [TOOLS[page]], **more})
        case {"method": "tools/call", "id": key, "params": {"name": name}}:
            if name != "hang":
                send(id=key, result=call(name))
        case {"method": "notifications/cancelled"}:
            cancelled.append(line)
        case {"id": key}:
            send(id=key, error={"code": -32601, "message": "Method not found"})
