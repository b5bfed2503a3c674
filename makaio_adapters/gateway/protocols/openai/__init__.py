"""OpenAI's two protocols, Chat Completions and Responses. In both, each agent is a model."""

from makaio_contracts.base import Json

from ...http.context import Context
from ...http.routing import Route
from .chat import create_completion
from .responses import cancel_response, create_conversation, create_response, get_response


async def list_models(ctx: Context) -> Json:
    """The caller's agents."""
    model = {"object": "model", "created": 0, "owned_by": "makaio"}
    return {"object": "list", "data": [{"id": agent.name, **model} for agent in ctx.agents]}


ROUTES = [
    Route("GET", "/v1/models", list_models),
    Route("POST", "/v1/chat/completions", create_completion),
    Route("POST", "/v1/conversations", create_conversation),
    Route("POST", "/v1/responses", create_response),
    Route("GET", "/v1/responses/{response}", get_response),
    Route("POST", "/v1/responses/{response}/cancel", cancel_response),
]
