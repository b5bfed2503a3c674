"""The tools that an agent may use, under names that every provider accepts.

A thousand agents may share a hundred tools, and preparing a schema is slow. So the agents with the
same tool lists share one `Catalog`, until the registry changes. A call is looked up in the same
catalog that the model was shown, so a tool that the lists leave out cannot be run either.
"""

import hashlib
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache, partial

from msgspec.json import decode, encode
from msgspec.structs import asdict

from makaio_adapters.log import logger
from makaio_adapters.tools.registry import ToolRegistry
from makaio_adapters.tools.schema import Schema, for_providers
from makaio_adapters.tools.schema.budget import on_loop
from makaio_adapters.tools.schema.digest import schema_digest
from makaio_contracts import AgentOptions, ExternalTool, ToolInfo
from makaio_contracts.base import Json

from ..connector.base import ToolList, ToolSpec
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
        self.wire_name = wire_name(info.name)
        self.rerunnable = info.annotations.read_only or info.annotations.idempotent
        self._schema: Schema | None = None

    @cached_property
    def spec(self) -> ToolSpec:
        """What the model is told of it."""
        info = self.info
        return ToolSpec(self.wire_name, info.description, for_providers(info.input_schema))

    @cached_property
    def digest(self) -> str:
        """The digest of its input schema."""
        return schema_digest(self.info.input_schema)

    async def fault(self, args: Json) -> str | None:
        """Why these arguments do not fit."""
        try:
            self._schema = self._schema or await on_loop(partial(Schema, self.info.input_schema))
        except ValueError as error:
            return f"the tool's own schema is unusable: {error}"
        return await self._schema.check(args)


class Catalog:
    """One selection of tools, by the names that the model sees."""

    def __init__(self, tools: Iterable[AvailableTool], base: "Catalog | None" = None) -> None:
        self.tools: dict[str, AvailableTool] = dict(base.tools) if base else {}
        self._prepared = False
        for tool in tools:
            if other := self.tools.get(tool.wire_name):
                first, second = other.info.toolset_name, tool.info.toolset_name
                raise TurnError(
                    "invalid_request",
                    f"The toolsets {first!r} and {second!r} both offer {tool.info.name!r}. "
                    "Rename one, or choose between them with `toolsets`.",
                )
            self.tools[tool.wire_name] = tool

    @cached_property
    def specs(self) -> ToolList:
        """What the model is told of the tools. `prepare` makes this quick."""
        return ToolList(tool.spec for tool in self.tools.values())

    async def prepare(self) -> None:
        """Read the schemas a few at a time, since all at once could hold up the event loop."""
        if not self._prepared:
            for tool in self.tools.values():
                if "spec" not in vars(tool):
                    await on_loop(partial(getattr, tool, "spec"))
            self._prepared = True

    def find(self, name: str) -> AvailableTool | None:
        """The tool with this name of its own, if it is in the selection."""
        return self.tools.get(wire_name(name))


class Catalogs:
    """Shares one catalog among the agents with the same tool lists, until the registry changes."""

    def __init__(self, registry: ToolRegistry) -> None:
        self._registry = registry
        self._version = -1
        # The registry's tools, by toolset and name.
        self._tools: dict[tuple[str, str], AvailableTool] = {}
        self._tool_names: set[str] = set()
        self._cache: dict[bytes, Catalog] = {}
        self._warned: set[tuple[str, str]] = set()

    def toolsets(self, state: State) -> list[str]:
        """The live toolsets that this session has chosen."""
        live, chosen = self._registry.toolsets(), state.options.toolsets
        return sorted(live if chosen is None else live.intersection(chosen))

    def warn_of_unknown_names(self, options: AgentOptions) -> None:
        """Log each misspelt name, which would leave a tool out or a forbidden one in."""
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
        self._refresh()
        return self._tool_names

    def _refresh(self) -> None:
        """Follow the registry. An unchanged tool keeps its compiled schema and its encodings."""
        if self._version == self._registry.version:
            return
        before, self._tools = self._tools, {}
        for info in self._registry.tools():
            known = before.get(key := (info.toolset_name, info.name))
            # Compared as JSON, since `==` takes 1 for true and ignores the order of properties.
            same = known and (known.info is info or encode(known.info) == encode(info))
            self._tools[key] = known if known and same else AvailableTool(info)
        self._tool_names = {name for _, name in self._tools}
        self._version, self._cache = self._registry.version, {}

    async def prepare(self, state: State) -> None:
        """Call this before building a request. A message's own tools are too small to need it."""
        await self._chosen(state.options, state.scope.names).prepare()

    def of(self, state: State, scope: ToolScope | None = None) -> Catalog:
        """What this session may use now. Calls are looked up here too, which enforces its lists.

        `scope` is by default that of the running turn.
        """
        options, scope = state.options, scope or state.scope
        catalog = self._chosen(options, scope.names)
        if not scope.external:
            return catalog
        denied = options.disallowed_tools or ()
        external = _from_message(encode(scope.external))
        return Catalog([tool for tool in external if tool.info.name not in denied], catalog)

    def _chosen(self, options: AgentOptions, names: _Names) -> Catalog:
        """The registry's tools that these lists allow."""
        self._refresh()
        lists = (options.toolsets, options.allowed_tools, names, options.disallowed_tools or ())
        if (key := encode(lists)) not in self._cache:
            if len(self._cache) > _MAX_CACHED:
                self._cache = {}
            toolsets, allowed, own, denied = (None if n is None else frozenset(n) for n in lists)
            self._cache[key] = Catalog(
                tool
                for (toolset, name), tool in self._tools.items()
                if _within(toolset, toolsets)
                and _within(name, allowed)
                and _within(name, own)
                and not _within(name, denied)
            )
        return self._cache[key]


@lru_cache(maxsize=32)
def _from_message(tools: bytes) -> list[AvailableTool]:
    """A message's tools. An application usually sends the same ones with every message."""
    return [
        AvailableTool(ToolInfo(toolset_name=FROM_MESSAGE, external=True, **asdict(tool)))
        for tool in decode(tools, type=list[ExternalTool])
    ]


def _within(name: str, names: _Names) -> bool:
    return names is None or name in names
