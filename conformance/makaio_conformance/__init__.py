"""The suites that authors of adapters, stores and transports run: subclass one in your tests."""

from typing import TYPE_CHECKING

from makaio_adapters.lazy import export_lazily
from makaio_adapters.testing import AdapterTestConfig, create_test_config

from .world import Endpoint

if TYPE_CHECKING:
    from .stores import StoreSuite
    from .suite import AdapterSuite
    from .transports import TransportSuite

__all__ = [
    "AdapterSuite",
    "AdapterTestConfig",
    "Endpoint",
    "StoreSuite",
    "TransportSuite",
    "create_test_config",
]

# The suites import pytest, which `makaio conformance` does without.
_HOMES = {"suite": ("AdapterSuite",), "stores": ("StoreSuite",), "transports": ("TransportSuite",)}
export_lazily(__name__, _HOMES)
