"""OpenAI, and every server that speaks its Chat Completions or Responses API.

`OpenAIAdapter`, `create_openai_adapter`, `Preset` and `DEFINITION` are stable. The rest is for
implementers, and provisional. Where a layer needs nothing from OpenAI, its name here is an
alias of the core's class.
"""

from typing import TYPE_CHECKING

from makaio_adapters.lazy import export_lazily

if TYPE_CHECKING:
    from .adapter import DEFINITION, OpenAIAdapter, create_openai_adapter
    from .connector import OpenAIConnector
    from .presets import Preset
    from .provisional import *

# Imported on first use, so that the presets can be read without the SDK.
_HOMES = {
    "adapter": ("DEFINITION", "OpenAIAdapter", "create_openai_adapter"),
    "connector": ("OpenAIConnector",),
    "presets": ("Preset",),
}

__all__ = [
    "DEFINITION",
    "OPENAI_NAMESPACE",
    "OpenAIAdapter",
    "OpenAIAgent",
    "OpenAIConnector",
    "OpenAIConnectorNamespace",
    "OpenAIConnectorSession",
    "OpenAIConnectorSubjects",
    "OpenAIConnectorTurn",
    "OpenAISessionConfig",
    "Preset",
    "SdkEvent",
    "SdkEventMessage",
    "UserMessageQueue",
    "create_openai_adapter",
    "create_test_config",
]

export_lazily(__name__, _HOMES, rest="provisional")
