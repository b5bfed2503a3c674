"""Talking to an agent from any process, using only the bus."""

from .client import AgentClient
from .reply import AgentError, Reply
from .subagents import agent_tool

__all__ = ["AgentClient", "AgentError", "Reply", "agent_tool"]
