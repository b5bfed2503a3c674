"""An agent with a bus, a toolset and an adapter of its own."""

from .assistant import Assistant
from .session import Session

__all__ = ["Assistant", "Session"]
