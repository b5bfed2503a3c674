"""The routes that are about no thread and no approval."""

import asyncio
from typing import Annotated

from markdown_it import MarkdownIt
from msgspec import Meta

from makaio_contracts import Done
from makaio_contracts.base import Payload, Strict

from ..context import Context
from ..errors import HttpError
from ..routing import Route

# HTML is off. So are images, whose URLs could carry an answer's data to another site.
_MARKDOWN = MarkdownIt("js-default").disable("image")


class Me(Payload, frozen=True):
    """The caller."""

    subject: str
    roles: list[str]
    parties: list[str]


class ServedAgent(Payload, frozen=True):
    """An agent, and what its users may answer."""

    name: str
    description: str
    self_approve: bool
    client_tools: bool
    user_answers: list[str]


class ServedAgents(Payload, frozen=True):
    """The agents that the caller may use."""

    agents: list[ServedAgent]


class Texts(Strict, frozen=True):
    """Markdown."""

    texts: Annotated[list[str], Meta(max_length=2000)]


class Rendered(Payload, frozen=True):
    """The HTML of each text."""

    html: list[str]


async def health() -> Done:
    """Whether this process answers."""
    return Done(success=True)


async def me(ctx: Context) -> Me:
    """Who the token belongs to."""
    return Me(ctx.caller.subject, sorted(ctx.caller.roles), sorted(ctx.caller.parties))


async def list_agents(ctx: Context) -> ServedAgents:
    """The agents that the caller may use."""
    served = [(agent.name, agent.served) for agent in ctx.agents]
    return ServedAgents(
        [
            ServedAgent(name, s.description, s.self_approve, s.client_tools, sorted(s.user_answers))
            for name, s in served
        ]
    )


async def render_markdown(ctx: Context, body: Texts) -> Rendered:
    """Render texts to HTML that is safe to put in a page."""
    if sum(map(len, body.texts)) > (limit := ctx.limits.max_markdown):
        raise HttpError(413, "body_too_large", f"Send at most {limit:,} characters at once.")
    with ctx.stream():
        return Rendered(await asyncio.to_thread(lambda: list(map(_MARKDOWN.render, body.texts))))


ROUTES = [
    Route("GET", "/healthz", health, public=True),
    Route("GET", "/me", me),
    Route("GET", "/agents", list_agents),
    Route("POST", "/markdown", render_markdown),
]
