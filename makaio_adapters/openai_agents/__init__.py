"""Runs agents that were written for the OpenAI Agents SDK."""

try:
    from agents import Agent as _Agent  # noqa: F401
except ImportError as error:
    raise ImportError("adopt needs: pip install 'makaio-adapters[openai-agents]'") from error

from .assistant import adopt

__all__ = ["adopt"]
