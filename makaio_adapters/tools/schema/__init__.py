"""JSON Schema: checking values in bounded time, and the copy that a provider is sent."""

from .checking import Schema
from .providers import for_providers

__all__ = ["Schema", "for_providers"]
