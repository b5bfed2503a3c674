"""Keeps one name to one agent in a store.

An adapter carries on every unfinished turn that is stored under its name. If a staff assistant and
a customers' one are both `assistant` in one file, either may carry the other's turns on, with its
own tools.

So unnamed assistants with different tools cannot share a store while both are in use, and a
server refuses any two agents of one name and durable store. Sub-agents count, under their names.
"""

import gc
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

from makaio_adapters.stores import location_of
from makaio_adapters.tools import Tool

from .definition import Definition, SubAgent

_NAME_THEM = 'Give each a name of its own, as in Assistant(..., name="support").'
_ticks = count()
# Not guarded by a lock, since the garbage collector removes from it, in any thread.
_claims: set["Claim"] = set()


class Claim:
    """An unnamed assistant's hold on its stores, from its first use until it is collected.

    One that was closed gives way to an assistant that is made afterwards, as in a deploy.
    """

    def __init__(self, definition: Definition, mcp: object) -> None:
        self._definition, self._mcp = definition, mcp
        self._made_at = next(_ticks)
        self._closed_at: int | None = None
        self._places: set[Hashable] = set()

    def take(self) -> None:
        """Hold the assistant's stores, or raise `ValueError`."""
        places: set[Hashable] = {place for place, _ in _places(self._definition, None)}
        if not places:
            return
        self._places, self._closed_at = places, None
        _claims.add(self)
        if self._is_contested():
            gc.collect()  # The other may be one that a notebook or a test has dropped.
            if self._is_contested():
                self.withdraw()
                raise ValueError(
                    "Two unnamed assistants with different tools share a store, so each would "
                    f"carry on the other's turns. {_NAME_THEM}"
                )

    def close(self) -> None:
        """Note that the assistant was closed."""
        self._closed_at = next(_ticks)

    def withdraw(self) -> None:
        """Hold nothing."""
        _claims.discard(self)

    def blocks(self, places: set[Hashable], made_at: int, tools: object) -> bool:
        """Whether an assistant that was made then, with these tools, must stay out of there."""
        replaced = self._closed_at is not None and self._closed_at < made_at
        return not replaced and not places.isdisjoint(self._places) and tools != self._tools

    def _is_contested(self) -> bool:
        others = _claims - {self}
        return any(each.blocks(self._places, self._made_at, self._tools) for each in others)

    @cached_property
    def _tools(self) -> object:
        servers = set(self._mcp) if isinstance(self._mcp, Mapping) else str(self._mcp)
        return _tools_of(self._definition), servers


def check_distinct(agents: Iterable[tuple[Definition, object]]) -> None:
    """Refuse two agents of one name and store, if that is durable or is their default store."""
    owners: dict[Hashable, Definition] = {}
    for definition, default in agents:
        for place, store in _places(definition, default):
            counts = store is default or isinstance(store, str) or store.durable
            if counts and owners.setdefault(place, definition) is not definition:
                raise ValueError(
                    f"Two different agents have the name {place[0]!r} and the same store, so each "
                    f"would carry on the other's turns. {_NAME_THEM}"
                )


def renamed(definition: Definition, name: str) -> Definition:
    """The agent under another name. A sub-agent that has its own store keeps its name there."""
    return replace(_pinned(definition), name=name)


def _pinned(caller: Definition) -> Definition:
    def pinned(tool: SubAgent) -> SubAgent:
        hosted = caller.of_subagent(tool)
        if "store" in hosted.adapter_options:
            return replace(tool, adapter_id=hosted.name)
        return replace(tool, definition=_pinned(replace(tool.definition, name=hosted.name)))

    return replace(
        caller, tools=[pinned(t) if isinstance(t, SubAgent) else t for t in caller.tools]
    )


def _places(definition: Definition, default: object) -> Iterator[tuple[tuple[str, Hashable], Any]]:
    """For the agent and each sub-agent that has a store: its name and location, and the store."""
    store = definition.adapter_options.get("store", default)
    if store is not None and store != "memory":
        yield (definition.name, location_of(store)), store
    for each in definition.tools:
        if isinstance(each, SubAgent):
            yield from _places(definition.of_subagent(each), store)


def _tools_of(definition: Definition) -> dict[str, object]:
    """Each tool's name, with the module that it is from, or with a sub-agent's own tools."""
    found: dict[str, object] = {}
    for each in definition.tools:
        if isinstance(each, SubAgent):
            found[each.name] = _tools_of(each.definition)
        else:
            tool = Tool.of(each)
            found[tool.name] = getattr(tool.function, "__module__", None)
    return found
