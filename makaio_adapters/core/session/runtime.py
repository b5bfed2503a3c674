"""What the agents of one adapter share."""

from dataclasses import dataclass, field
from time import monotonic

from makaio_adapters.bus import Bus
from makaio_adapters.stores import Store

from ..config import Config
from ..connector.client import ModelClient
from ..events.publisher import AdapterOutlets
from ..hooks import Hooks
from .catalog import Catalogs


@dataclass(frozen=True, slots=True)
class Runtime:
    """One started adapter's parts."""

    bus: Bus
    config: Config
    store: Store
    models: ModelClient
    catalogs: Catalogs
    stage: AdapterOutlets
    hooks: Hooks
    started_at: float = field(default_factory=monotonic)

    @property
    def capabilities(self) -> list[str]:
        """The connector's, and those that the core gives every adapter."""
        return sorted(self.models.connector.capabilities | {"streaming", "structured_output"})

    @property
    def default_model(self) -> str | None:
        """The model of an agent that names none."""
        return self.config.model or self.models.connector.default_model
