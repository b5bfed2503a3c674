"""What an assistant is made of: a bus, an approver, toolsets and an adapter."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

import msgspec

from makaio_adapters.approvals import Policy
from makaio_adapters.bus import Bus
from makaio_adapters.bus.subjects import as_key
from makaio_adapters.bus.subscription import Subscriber
from makaio_adapters.client import agent_tool
from makaio_adapters.tools import Tool, Toolset
from makaio_adapters.tools.deps import DepsSource
from makaio_contracts import AgentOptions, Decision, ToolApprove
from makaio_contracts.base import Json
from makaio_contracts.semantic import ResponseUsage

from .hooks import result_of
from .options import laid_over

Approver = Callable[[ToolApprove], object]
OnUsage = Callable[[ResponseUsage], object]
McpServers = str | os.PathLike[str] | Mapping[str, Any]
# A session loses these when the assistant no longer has them.
_CLEARED = ("system_prompt", "agents", "reasoning_effort", "settings", "limits", "response_schema")


@dataclass(frozen=True)
class SubAgent:
    """An assistant among another's `tools`."""

    parts: "Parts"
    name: str
    options: Json


@dataclass(frozen=True, kw_only=True)
class Parts:
    """How to put an assistant on a bus."""

    name: str
    make_adapter: Callable[..., Any]
    adapter_options: Json
    tools: Sequence[Callable[..., Any] | Tool | SubAgent]
    mcp: McpServers | None
    deps: DepsSource
    approve: Approver
    # Its own listener, and those of the assistants that call it.
    on_usage: Sequence[OnUsage]
    # `StartAgent`'s fields, for every session.
    start: Json
    # The names of the MCP servers' toolsets, once they have started.
    _servers: list[str] = field(default_factory=list, init=False)

    def start_options(self) -> Json:
        """The options with which each session is opened."""
        given = {name: value for name, value in self.start.items() if value is not None}
        clear = [name for name in _CLEARED if name not in given]
        return given | {"toolsets": [self.name, *self._servers], "clear": clear}

    def adapter_ids(self) -> list[str]:
        """Its own adapter's id, and then its sub-agents'."""
        subagents = [self._parts_of(each) for each in self.tools if isinstance(each, SubAgent)]
        return [self.name, *(name for parts in subagents for name in parts.adapter_ids())]

    @asynccontextmanager
    async def serving(self, bus: Bus, defaults: Json) -> AsyncIterator[None]:
        """Serve on the bus. `defaults` are adapter options, such as `store`, under its own."""
        approvers: dict[str, Approver] = {}

        def approve(call: ToolApprove) -> object:
            return approvers.get(call.adapter_id, self.approve)(call)

        async with AsyncExitStack() as stack:
            stack.enter_context(bus.handle(ToolApprove, approve, approver=self.name))
            await self._start(stack, bus, defaults, approvers)
            yield

    async def _start(
        self, stack: AsyncExitStack, bus: Bus, defaults: Json, approvers: dict[str, Approver]
    ) -> None:
        """The adapter starts last, since it carries unfinished turns on at once."""
        options = defaults | self.adapter_options
        inherited = {"store": options["store"]}
        if "drain_timeout" in defaults:
            # A sub-agent's adapter stops after its caller's, so it has had that time already.
            inherited["drain_timeout"] = 0
        approvers[self.name] = self.approve
        tools = []
        for each in self.tools:
            if isinstance(each, SubAgent):
                parts = self._parts_of(each)
                await parts._start(stack, bus, inherited, approvers)
                each = parts._as_tool(bus, each)
            tools.append(each)
        own = Toolset(bus, tools, name=self.name, deps=self.deps.shared, deps_for=self.deps.make)
        servers = _mcp_toolsets(bus, self.mcp) if self.mcp else []
        for server in servers:
            server.name = as_key(f"{self.name}-{server.name}")
        self._servers[:] = [server.name for server in servers]
        for toolset in (own, *servers):
            await stack.enter_async_context(toolset)
        adapter = self.make_adapter(bus, adapter_id=self.name, **options)
        # Every replica would hear `agent.usage`. This event stays in the process that paid.
        usage = f"adapter:{adapter.name}.usage"
        for listener in self.on_usage:
            # `close` would discard what an async listener has yet to read.
            stack.callback(cast(Subscriber, bus.on(usage, listener, adapter_id=self.name)).finish)
        await stack.enter_async_context(adapter)

    def _parts_of(self, subagent: SubAgent) -> "Parts":
        """A sub-agent's calls need both its own approver's yes and its caller's."""
        both = Policy(as_guard(self.approve), as_guard(subagent.parts.approve))
        name = as_key(f"{self.name}-{subagent.name}")
        # A function that both were given must count each response once.
        own = [each for each in subagent.parts.on_usage if each not in self.on_usage]
        return replace(subagent.parts, name=name, approve=both, on_usage=[*self.on_usage, *own])

    def _as_tool(self, bus: Bus, subagent: SubAgent) -> Tool:
        kept = (*AgentOptions.__struct_fields__, "context")
        start = {name: value for name, value in self.start_options().items() if name in kept}
        return agent_tool(bus, self.name, name=subagent.name, **laid_over(start, subagent.options))


def as_guard(approver: Approver) -> Callable[[ToolApprove], Any]:
    """A guard's `None` is no objection, but an approver's is no yes, so it raises here."""

    async def approve(call: ToolApprove) -> Any:
        return msgspec.convert(msgspec.to_builtins(await result_of(approver, call)), Decision)

    return approve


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
