"""OpenAI's two protocols, Chat Completions and Responses. In both, each agent is a model."""

from makaio_contracts.base import Json

from ..context import Context
from ..routing import Route
from .chat import create_completion


async def list_models(ctx: Context) -> Json:
    """The caller's agents."""
    model = {"object": "model", "created": 0, "owned_by": "makaio"}
    return {"object": "list", "data": [{"id": agent.name, **model} for agent in ctx.agents]}


ROUTES = [
    Route("GET", "/v1/models", list_models),
    Route("POST", "/v1/chat/completions", create_completion),
]
