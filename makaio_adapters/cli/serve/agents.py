"""The agents that `makaio serve --http` serves: manifests, assistants and bare adapters."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import makaio_contracts as c
from makaio_adapters.assistant import Assistant
from makaio_adapters.bus import Bus
from makaio_adapters.bus.subjects import as_key
from makaio_adapters.core import find_adapter
from makaio_adapters.gateway import Gateway, Served
from makaio_adapters.manifest import Manifest, load_manifest

from ..assistants import load_assistant
from ..connect import RUN
from ..errors import BAD_INPUT, CommandError
from ..terminal.text import line, warn
from ..toolbox import Toolbox
from .config import AgentConfig, ServeConfig
from .http import HttpServer

_MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")


def add_agents(config: ServeConfig, flags: Sequence[str]) -> None:
    """Add the `--agent` flags and the default agents, and an adapter for each manifest."""
    named: set[str] = set()
    for flag in flags:
        given = re.fullmatch(r"([\w-]+)=(.*)", flag)
        name, source = given.groups() if given else (as_key(_load(flag).name), flag)
        if name in named:
            raise CommandError(f"{name!r} is given twice. Write each as NAME=SOURCE.", BAD_INPUT)
        named.add(name)
        config.agents.setdefault(name, AgentConfig()).source = source
    if not config.agents:
        config.adapters = config.adapters or {"assistant": {"adapter": "openai"}}
        config.agents = {name: AgentConfig() for name in config.adapters}
    for name, agent in config.agents.items():
        if _is_manifest(agent.source) and not agent.adapter:
            config.adapters.setdefault(name, {})


class Agents:
    """The agents and their HTTP server. Making one checks the settings of both.

    It loads each agent's source, and completes the settings of a manifest's adapter.
    """

    def __init__(self, config: ServeConfig) -> None:
        self._config = config
        self._server = HttpServer(config.http)
        self._sources = {name: _load(a.source) for name, a in config.agents.items() if a.source}
        self._toolboxes: dict[str, Toolbox] = {}
        files, mcp = (Path(each) if each else None for each in (config.files, config.mcp))
        for name, agent in config.agents.items():
            source = self._sources.get(name)
            if isinstance(source, Manifest):
                self._toolboxes[name] = Toolbox(source, list(config.tools.values()), files, mcp)
                if not agent.adapter:
                    config.adapters[name] = _adapter_settings(source, config.adapters[name] or {})
            elif source and (agent.adapter or agent.toolsets):
                message = f"The agent {name} is an Assistant, which has its own adapter and tools."
                raise CommandError(message, BAD_INPUT)
            if not (source or config.bus or (agent.adapter or name) in config.adapters):
                message = f"The agent {name} has no adapter. Give it a source, or give --bus."
                raise CommandError(message, BAD_INPUT)

    @property
    def need_toolsets(self) -> bool:
        """Whether `--tools` are served as they are. A manifest binds its own copies."""
        agents = self._config.agents.values()
        return not self._toolboxes or any(each.toolsets or not each.source for each in agents)

    def assistants(self) -> list[Assistant]:
        """The agents that bring their own adapters. They get the process's `drain_timeout`."""
        found = [each for each in self._sources.values() if isinstance(each, Assistant)]
        for each in found:
            each._service.defaults["drain_timeout"] = self._config.drain_timeout
        return found

    async def prepare(self, stack: AsyncExitStack, bus: Bus) -> None:
        """Serve the manifests' tools and the default approvers, before any adapter starts."""
        config, approvers = self._config, set(self._config.approvers)
        for name, toolbox in self._toolboxes.items():
            await toolbox.serve(stack, bus, f"{RUN}{name}"[:64])
            for note in toolbox.notes:
                warn(line(f"{name}: {note}"))
            if name not in approvers:
                bus.handle(c.ToolApprove, partial(_approve, toolbox), approver=name)
                approvers.add(name)
        # On a shared bus, a default would silently replace an approver in another process.
        for name in () if config.bus else config.adapters.keys() - approvers:
            plain = Toolbox(Manifest(name=name), (), None, None)
            bus.handle(c.ToolApprove, partial(_approve, plain), approver=name)

    @asynccontextmanager
    async def serving(self, bus: Bus, toolsets: list[str]) -> AsyncIterator[Gateway]:
        """Serve them over HTTP. `toolsets` are those that this process serves to all."""
        served = {name: self._served(name, bus, toolsets) for name in self._config.agents}
        async with self._server.serving(served) as gateway:
            self._server.announce()
            yield gateway

    def _served(self, name: str, bus: Bus, toolsets: list[str]) -> Served:
        agent, source = self._config.agents[name], self._sources.get(name)
        options: dict[str, Any] = {
            "description": agent.description or getattr(source, "description", None) or "",
            "self_approve": agent.self_approve,
            "client_tools": agent.client_tools,
            "user_answers": agent.user_answers,
        }
        if isinstance(source, Assistant):
            return Served.on(source.bus, source.name, **options, **source.start_options())
        adapter_id = agent.adapter or name
        if source:
            toolbox = self._toolboxes[name]
            model = (self._config.adapters.get(adapter_id) or {}).get("model")
            options |= source.start_options(
                model=model or (source.options.model if source.names_model else None),
                disallowed_tools=toolbox.blocked,
                toolsets=toolbox.toolsets,
                approver=name,
            )
        elif self._toolboxes:
            options["toolsets"] = toolsets
        if agent.toolsets is not None:
            if not self._config.bus and (unknown := set(agent.toolsets) - set(toolsets)):
                message = f"The agent {name} names the toolset {min(unknown)}, which is not served."
                raise CommandError(message, BAD_INPUT)
            options["toolsets"] = agent.toolsets
        return Served.on(bus, adapter_id, **options)


def _is_manifest(source: str | None) -> bool:
    return bool(source and source.endswith(_MANIFEST_SUFFIXES))


def _load(source: str) -> Manifest | Assistant:
    return load_manifest(Path(source)) if _is_manifest(source) else load_assistant(source)


def _adapter_settings(manifest: Manifest, given: dict[str, Any]) -> dict[str, Any]:
    provider = given.get("adapter", manifest.provider)
    definition, _ = find_adapter(provider)
    if "adapter" not in given and given.get("base_url") and provider in definition.providers:
        # A preset brings its key, and a manifest does not choose which key goes to the user's URL.
        provider = definition.name
    settings = {"adapter": provider, "fallback_models": list(manifest.fallback_models)}
    if manifest.names_model or provider == "openai":
        settings["model"] = manifest.options.model
    return settings | given


def _approve(toolbox: Toolbox, call: c.ToolApprove) -> c.Decision:
    """The table of `makaio run`, with `Confirm` where that would ask."""
    if call.confirmed:
        return c.Allow(basis="confirmed")
    reason = toolbox.reason_to_ask(call)
    return c.Confirm(reason) if reason else c.Allow(basis="needs no approval")
