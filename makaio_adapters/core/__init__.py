"""The provider-neutral layers. What is exported here is what an adapter's author needs."""

from typing import TYPE_CHECKING

from makaio_adapters.lazy import export_lazily

if TYPE_CHECKING:
    from .adapter.adapter import Adapter
    from .adapter.discovery import AdapterDefinition
    from .adapter.factory import AgentSetup
    from .agent.agent import Agent
    from .config import AdapterOptions
    from .connector.base import Connector, ModelRequest, ToolSpec
    from .connector.draft import Draft, Step
    from .connector.failures import http_failure, read_start, stream_failure, transport_failure
    from .connector.secrets import resolve_secret
    from .connector.sse import SseParser
    from .errors import ProviderError
    from .history import Entry, Part

# Imported on first use, so that reading a journal does not load the whole core.
_HOMES = {
    "adapter.adapter": ("Adapter",),
    "adapter.discovery": ("AdapterDefinition",),
    "adapter.factory": ("AgentSetup",),
    "agent.agent": ("Agent",),
    "config": ("AdapterOptions",),
    "connector.base": ("Connector", "ModelRequest", "ToolSpec"),
    "connector.draft": ("Draft", "Step"),
    "connector.failures": ("http_failure", "read_start", "stream_failure", "transport_failure"),
    "connector.secrets": ("resolve_secret",),
    "connector.sse": ("SseParser",),
    "errors": ("ProviderError",),
    "history": ("Entry", "Part"),
}
export_lazily(__name__, _HOMES)

__all__ = [
    "Adapter",
    "AdapterDefinition",
    "AdapterOptions",
    "Agent",
    "AgentSetup",
    "Connector",
    "Draft",
    "Entry",
    "ModelRequest",
    "Part",
    "ProviderError",
    "SseParser",
    "Step",
    "ToolSpec",
    "http_failure",
    "read_start",
    "resolve_secret",
    "stream_failure",
    "transport_failure",
]
