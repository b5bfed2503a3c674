"""An agent with a bus, a toolset and an adapter of its own."""

from .assistant import Assistant

__all__ = ["Assistant"]
