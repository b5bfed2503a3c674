"""The suites that authors of adapters, stores and transports run: subclass one in your tests."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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


def __getattr__(name: str) -> Any:
    # The suites import pytest, which `makaio conformance` does without.
    homes = {"AdapterSuite": ".suite", "StoreSuite": ".stores", "TransportSuite": ".transports"}
    if module := homes.get(name):
        return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
