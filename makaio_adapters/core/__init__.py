"""The provider-neutral core. Its exports serve to write an adapter, find one, or read a store."""

from typing import TYPE_CHECKING

from makaio_adapters.lazy import export_lazily

if TYPE_CHECKING:
    from ..log import logger
    from ..settings import Setting, resolve_secret, text_of
    from .adapter.adapter import Adapter
    from .adapter.discovery import ADAPTER_GROUP, AdapterDefinition, find_adapter, find_provider
    from .adapter.factory import AgentSetup
    from .adapter.models import endpoint_from_model
    from .adapter.stored.serve import is_stored, serve_store
    from .agent.agent import Agent
    from .attachments import media_type
    from .config import AdapterOptions
    from .connector.base import (
        Connector,
        ModelRequest,
        ToolSpec,
        checked_extra_body,
        checked_hosted_tools,
        once_each,
    )
    from .connector.draft import Draft, Step, too_deep
    from .connector.failures import (
        MAX_ERROR_BYTES,
        excerpt,
        http_failure,
        read_start,
        stream_failure,
        transport_failure,
    )
    from .connector.http import (
        HttpClient,
        SdkTransport,
        address_of,
        is_local,
        parse_url,
        read_stream,
        status_failure,
    )
    from .connector.keys import KeyContext, KeyFunction, key_function
    from .connector.reader import Reader, number, string
    from .connector.secrets import redacted, secrets_in
    from .connector.sse import SseParser
    from .driver import (
        CallReport,
        DrivenTurn,
        Driver,
        DriverFeature,
        FinishReason,
        Permission,
        TurnEnded,
    )
    from .errors import ProviderError
    from .history import Entry, Part, remembered

# Imported on first use, so that reading a journal does not load the whole core.
_HOMES = {
    "adapter.adapter": ("Adapter",),
    "adapter.discovery": ("ADAPTER_GROUP", "AdapterDefinition", "find_adapter", "find_provider"),
    "adapter.factory": ("AgentSetup",),
    "adapter.models": ("endpoint_from_model",),
    "adapter.stored.serve": ("is_stored", "serve_store"),
    "agent.agent": ("Agent",),
    "attachments": ("media_type",),
    "config": ("AdapterOptions",),
    "connector.base": (
        "Connector",
        "ModelRequest",
        "ToolSpec",
        "checked_extra_body",
        "checked_hosted_tools",
        "once_each",
    ),
    "connector.draft": ("Draft", "Step", "too_deep"),
    "connector.failures": (
        "MAX_ERROR_BYTES",
        "excerpt",
        "http_failure",
        "read_start",
        "stream_failure",
        "transport_failure",
    ),
    "connector.http": (
        "HttpClient",
        "SdkTransport",
        "address_of",
        "is_local",
        "parse_url",
        "read_stream",
        "status_failure",
    ),
    "connector.keys": ("KeyContext", "KeyFunction", "key_function"),
    "connector.reader": ("Reader", "number", "string"),
    "connector.secrets": ("redacted", "secrets_in"),
    "connector.sse": ("SseParser",),
    "driver": (
        "CallReport",
        "DrivenTurn",
        "Driver",
        "DriverFeature",
        "FinishReason",
        "Permission",
        "TurnEnded",
    ),
    "errors": ("ProviderError",),
    "history": ("Entry", "Part", "remembered"),
    ".log": ("logger",),
    ".settings": ("Setting", "resolve_secret", "text_of"),
}
export_lazily(__name__, _HOMES)

__all__ = [
    "ADAPTER_GROUP",
    "MAX_ERROR_BYTES",
    "Adapter",
    "AdapterDefinition",
    "AdapterOptions",
    "Agent",
    "AgentSetup",
    "CallReport",
    "Connector",
    "Draft",
    "DrivenTurn",
    "Driver",
    "DriverFeature",
    "Entry",
    "FinishReason",
    "HttpClient",
    "KeyContext",
    "KeyFunction",
    "ModelRequest",
    "Part",
    "Permission",
    "ProviderError",
    "Reader",
    "SdkTransport",
    "Setting",
    "SseParser",
    "Step",
    "ToolSpec",
    "TurnEnded",
    "address_of",
    "checked_extra_body",
    "checked_hosted_tools",
    "endpoint_from_model",
    "excerpt",
    "find_adapter",
    "find_provider",
    "http_failure",
    "is_local",
    "is_stored",
    "key_function",
    "logger",
    "media_type",
    "number",
    "once_each",
    "parse_url",
    "read_start",
    "read_stream",
    "redacted",
    "remembered",
    "resolve_secret",
    "secrets_in",
    "serve_store",
    "status_failure",
    "stream_failure",
    "string",
    "text_of",
    "too_deep",
    "transport_failure",
]
