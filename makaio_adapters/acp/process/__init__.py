"""The agents' child processes: how they start, how many there are, and how they end."""

from .child import AgentEnded, AgentProcess
from .pool import ProcessPool

__all__ = ["AgentEnded", "AgentProcess", "ProcessPool"]
