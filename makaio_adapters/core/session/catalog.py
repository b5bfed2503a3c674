"""The tools that an agent may use, under names that every provider accepts."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial

from msgspec.structs import asdict

from makaio_adapters.log import logger
from makaio_adapters.tools.registry import ToolRegistry
from makaio_adapters.tools.schema import Schema, for_providers
from makaio_adapters.tools.schema.budget import on_loop
from makaio_contracts import AgentOptions, ExternalTool, ToolInfo
from makaio_contracts.base import Json

from ..connector.base import ToolSpec
from ..errors import TurnError
from ..state.calls import ToolScope
from ..state.state import State

_ACCEPTED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# The toolset of the tools that a message brings. No real toolset can have this name.
FROM_MESSAGE = "(message)"
_MAX_CACHED = 256
_MAX_WARNINGS = 1000
_Names = frozenset[str] | None


def wire_name(name: str) -> str:
    """The name itself, or a stable replacement for one that a provider would refuse."""
    if _ACCEPTED.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)[:55]
    return f"{stem}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class AvailableTool:
    """A tool that a session may call."""

    def __init__(self, info: ToolInfo) -> None:
        self.info = info
        self.rerunnable = info.annotations.read_only or info.annotations.idempotent
        self._schema: Schema | None = None

    @cached_property
    def spec(self) -> ToolSpec:
        """What the model is told of it."""
        info = self.info
        return ToolSpec(wire_name(info.name), info.description, for_providers(info.input_schema))

    async def fault(self, args: Json) -> str | None:
        """Why these arguments do not fit."""
        try:
            self._schema = self._schema or await on_loop(partial(Schema, self.info.input_schema))
        except ValueError as error:
            return f"the tool's own schema is unusable: {error}"
        return await self._schema.check(args)


class Catalog:
    """One selection of tools, by the names that the model sees."""

    def __init__(self, tools: Iterable[ToolInfo], base: "Catalog | None" = None) -> None:
        self.tools: dict[str, AvailableTool] = dict(base.tools) if base else {}
        self._prepared = False
        for tool in tools:
            name = wire_name(tool.name)
            if other := self.tools.get(name):
                raise TurnError(
                    "invalid_request",
                    f"The toolsets {other.info.toolset_name!r} and {tool.toolset_name!r} both "
                    f"offer {tool.name!r}. Rename one, or choose between them with `toolsets`.",
                )
            self.tools[name] = AvailableTool(tool)

    @cached_property
    def specs(self) -> list[ToolSpec]:
        """What the model is told of the tools. `prepare` makes this quick."""
        return [tool.spec for tool in self.tools.values()]

    async def prepare(self) -> None:
        """Read the schemas a few at a time, since all at once could hold up the event loop."""
        if not self._prepared:
            for tool in self.tools.values():
                await on_loop(partial(getattr, tool, "spec"))
            self._prepared = True

    def find(self, name: str) -> AvailableTool | None:
        """The tool with this name of its own, if it is in the selection."""
        return self.tools.get(wire_name(name))


class Catalogs:
    """Shares one catalog among the agents with the same tool lists, until the registry changes."""

    def __init__(self, registry: ToolRegistry) -> None:
        self._registry = registry
        self._version = registry.version
        self._cache: dict[tuple[_Names, ...], Catalog] = {}
        self._warned: set[tuple[str, str]] = set()

    def toolsets(self, state: State) -> list[str]:
        """The live toolsets that this session has chosen."""
        live, chosen = self._registry.toolsets(), state.options.toolsets
        return sorted(live if chosen is None else live.intersection(chosen))

    def warn_of_unknown_names(self, options: AgentOptions) -> None:
        """A misspelt name would silently leave a tool out, or leave a forbidden one in."""
        for option in ("toolsets", "allowed_tools", "disallowed_tools"):
            if names := getattr(options, option):
                for name in set(names) - self._names(option):
                    if (option, name) not in self._warned and len(self._warned) < _MAX_WARNINGS:
                        self._warned.add((option, name))
                        logger(option=option, value=name).warning(
                            "A name matches nothing on the bus"
                        )

    def _names(self, option: str) -> set[str]:
        if option == "toolsets":
            return self._registry.toolsets()
        return {tool.name for tool in self._registry.tools()}

    async def prepare(self, state: State) -> None:
        """Call this before building a request. A message's own tools are too small to need it."""
        await self.of(state, replace(state.scope, external=())).prepare()

    def of(self, state: State, scope: ToolScope | None = None) -> Catalog:
        """What this session may use now. Calls are looked up here too, which enforces its lists.

        `scope` is by default that of the running turn.
        """
        if self._version != self._registry.version or len(self._cache) > _MAX_CACHED:
            self._version, self._cache = self._registry.version, {}
        options, scope = state.options, scope or state.scope
        lists = (
            options.toolsets,
            options.allowed_tools,
            scope.names,
            options.disallowed_tools or (),
        )
        key = tuple([None if names is None else frozenset(names) for names in lists])
        if key not in self._cache:
            toolsets, allowed, own_tools, denied = key
            self._cache[key] = Catalog(
                tool
                for tool in self._registry.tools()
                if _within(tool.toolset_name, toolsets)
                and _within(tool.name, allowed)
                and _within(tool.name, own_tools)
                and not _within(tool.name, denied)
            )
        if not scope.external:
            return self._cache[key]
        external = [each for each in scope.external if not _within(each.name, key[-1])]
        return Catalog(map(_info, external), self._cache[key])


def _info(tool: ExternalTool) -> ToolInfo:
    return ToolInfo(toolset_name=FROM_MESSAGE, external=True, **asdict(tool))


def _within(name: str, names: _Names) -> bool:
    return names is None or name in names
