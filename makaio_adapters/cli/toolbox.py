"""The tools of one `makaio run`, and which of their calls need a person's yes."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from makaio_adapters.bus import Bus
from makaio_adapters.bus.subjects import as_key
from makaio_adapters.core.state.state import State
from makaio_adapters.manifest import Manifest
from makaio_adapters.tools import Tool, Toolset, file_tools
from makaio_adapters.tools.registry import ToolRegistry
from makaio_contracts import ToolApprove

from .connect import RUN
from .errors import BAD_INPUT, CommandError
from .sources import load_object, tools_in


class Toolbox:
    """A manifest that declares tools, or names MCP servers, gets only those."""

    def __init__(
        self, manifest: Manifest, sources: Sequence[str], files: Path | None, mcp: Path | None
    ) -> None:
        self._manifest, self._mcp = manifest, mcp
        self._functions = [tool for each in sources for tool in tools_in(load_object(each), each)]
        self._files: list[Tool] = file_tools(files) if files else []
        # For each MCP tool: its server, and the server's own name for it.
        self._origins: dict[str, tuple[str, str]] = {}
        self.toolsets: list[str] = []
        self.names: list[str] = []
        self.blocked: list[str] = []
        self.notes: list[str] = []

    async def serve(self, stack: AsyncExitStack, bus: Bus, prefix: str) -> None:
        """Put the tools on the bus, in toolsets that no other run takes for its own."""
        self.notes, self.blocked = [], list(self._manifest.options.disallowed_tools or ())
        offered = (await ToolRegistry.of(bus)).tools()
        workers = [tool for tool in offered if not tool.toolset_name.startswith(RUN)]
        toolsets = await self._start_servers(stack, bus, prefix)
        elsewhere = {tool.name for tool in workers} | {own for _, own in self._origins.values()}
        bound, missing = self._bound(elsewhere)
        own = Toolset(bus, bound, name=prefix, drain_timeout=0)
        toolsets.append(await stack.enter_async_context(own))
        self.toolsets = sorted({each.name for each in toolsets} | {t.toolset_name for t in workers})
        names = [tool.name for each in toolsets for tool in each.tools] + [t.name for t in workers]
        self.names = [name for name in names if name not in {*self.blocked, *missing}]

    def reason_to_ask(self, call: ToolApprove) -> str | None:
        """Why this call needs a person's yes, if it does."""
        names = (call.tool_name, *self._origins.get(call.tool_name, ()))
        if self._manifest.requires_approval(*names):
            return "the manifest requires approval"
        if call.annotations.requires_approval:
            return "the tool requires approval"
        if call.annotations.read_only or not self._manifest.unattended.isdisjoint(names):
            return None
        return "the tool is not read-only"

    def check_offered(self, state: State) -> None:
        """Refuse to carry on a turn without the tools that it is in the middle of calling."""
        calls = state.turn.calls.values() if state.turn else ()
        needed = {call.name for call in calls if call.stage not in ("new", "done")}
        if missing := needed - {*self.names, *self.blocked}:
            raise CommandError(
                f"The session's unfinished turn needs {', '.join(sorted(missing))}. "
                "Give the manifest and the --tools or --mcp that it ran with.",
                BAD_INPUT,
            )

    def _bound(self, elsewhere: set[str]) -> tuple[list[Tool], list[str]]:
        """The tools to serve here, and the names of those that only stand in for a handler."""
        manifest, handlers = self._manifest, [*self._files, *self._functions]
        if not manifest.tools:
            return handlers, []
        matched = manifest.match(handlers)
        unbound = [name for name, handler in matched.items() if not handler]
        if missing := [name for name in unbound if name not in {*elsewhere, *self.blocked}]:
            self.notes.append(f"No handler for {', '.join(missing)}. Give one with --tools.")
        used = {handler.name for handler in matched.values() if handler}
        if unused := [tool.name for tool in self._functions if tool.name not in used]:
            self.notes.append(f"Not in the manifest, so not offered: {', '.join(unused)}.")
        served_by_others = elsewhere.intersection(unbound)
        bound = [tool for tool in manifest.bind(handlers) if tool.name not in served_by_others]
        bound += [tool for tool in self._files if tool.name not in {*used, *matched}]
        return bound, missing

    async def _start_servers(self, stack: AsyncExitStack, bus: Bus, prefix: str) -> list[Toolset]:
        found: dict[str, Toolset] = {}
        if self._mcp:
            from makaio_adapters.mcp import load_mcp_config

            found = {toolset.name: toolset for toolset in load_mcp_config(bus, self._mcp)}
        named = {each.name: as_key(each.name) for each in self._manifest.mcp_servers}
        started: list[Toolset] = []
        for server, key in (named or {key: key for key in found}).items():
            if server in self.blocked:
                continue
            if (toolset := found.get(key)) is None:
                self.notes.append(f"No MCP server is bound to {server}. Give one with --mcp.")
                continue
            if bus.remote:
                toolset.name = f"{prefix}-{key}"[:64]
            started.append(await stack.enter_async_context(toolset))
            self.blocked += [
                f"{key}_{name}" for name in self._manifest.options.disallowed_tools or ()
            ]
            for tool in toolset.tools:
                self._origins[tool.name] = server, tool.name.removeprefix(f"{key}_")
        return started
