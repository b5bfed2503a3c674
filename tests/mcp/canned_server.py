"""A stdio MCP server that gives the answers in its argument, keyed by method and cursor."""

import json
import sys

answers = json.loads(sys.argv[1])
answers["initialize"] = {
    "protocolVersion": "2025-06-18",
    "capabilities": answers.get("capabilities", {"tools": {}}),
    "serverInfo": {"name": "canned", "version": "1"},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        cursor = request.get("params", {}).get("cursor")
        key = request["method"] if cursor is None else f"cursor {cursor}"
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        reply = {"result": answers[key]} if key in answers else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
