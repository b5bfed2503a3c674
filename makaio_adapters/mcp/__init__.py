"""An MCP server's tools, served on the bus."""

from importlib.util import find_spec

if find_spec("mcp") is None or find_spec("jsonc") is None:
    raise ImportError('MCP needs its extra: pip install "makaio-adapters[mcp]"')

from .config import load_mcp_config
from .toolset import McpToolset

__all__ = ["McpToolset", "load_mcp_config"]
