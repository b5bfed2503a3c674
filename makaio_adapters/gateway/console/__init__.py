"""Serves the console's files. They are public: the page asks for a token, and sends it itself."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_HEADERS = {
    # With no other origin allowed, an answer cannot carry data away in an image's URL.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Or a page could mix the modules of two releases.
    "Cache-Control": "no-cache",
}


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


async def _redirect(request: Request) -> Response:
    # Relative, so that it holds under a mount and behind a proxy.
    return RedirectResponse("console/")


def routes() -> list[BaseRoute]:
    """The files under `/console/`, and the redirects to them."""
    files = _Files(directory=Path(__file__).with_name("static"), html=True)
    return [Route("/", _redirect), Route("/console", _redirect), Mount("/console", files)]
