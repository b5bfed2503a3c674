"""An assistant's toolsets: one for its functions, and one for each MCP server."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from makaio_adapters.bus import Bus
from makaio_adapters.bus.subjects import as_key
from makaio_adapters.tools import Toolset
from makaio_adapters.tools.deps import DepsSource
from makaio_contracts.base import Json

from .definition import OwnTool

McpServers = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Toolsets:
    """Their names start with the assistant's, so that it uses no other tools on its bus."""

    deps: DepsSource
    mcp: McpServers | None

    async def serve(
        self, stack: AsyncExitStack, bus: Bus, name: str, tools: Sequence[OwnTool]
    ) -> Json:
        """As `ServeTools`."""
        own = Toolset(bus, tools, name=name, deps=self.deps.shared, deps_for=self.deps.make)
        servers = _mcp_toolsets(bus, self.mcp) if self.mcp else []
        for server in servers:
            server.name = as_key(f"{name}-{server.name}")
        return {
            "toolsets": [(await stack.enter_async_context(each)).name for each in (own, *servers)]
        }


def _mcp_toolsets(bus: Bus, servers: McpServers) -> Sequence[Toolset]:
    from makaio_adapters.mcp import McpToolset, load_mcp_config

    if not isinstance(servers, Mapping):
        return load_mcp_config(bus, servers)
    toolsets = []
    for name, server in servers.items():
        options: Json = dict(server) if isinstance(server, Mapping) else {"server": server}
        options = {"name": as_key(name), "prefix": f"{name}_"} | options
        toolsets.append(McpToolset(bus, **options))
    return toolsets
