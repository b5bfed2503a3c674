"""Serves the console's files. They are public: the page asks for a token, and sends it itself."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

_FOLDER = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # With no other origin allowed, an answer cannot carry data away in an image's URL.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Without this, a page could mix the modules of two releases.
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, bytes]:
    """Read once. A page asks for 50, and `StaticFiles` would go to a thread four times for each."""
    found = (path for path in sorted(_FOLDER.rglob("*")) if path.suffix in _TYPES)
    files = {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in found}
    # Without these links, the browser needs a round trip for each level of imports.
    links = [
        f'<link rel="modulepreload" href="{name}" />' for name in files if name.endswith(".js")
    ]
    page = files["index.html"].replace(b"</head>", "".join([*links, "</head>"]).encode())
    return files | {"index.html": page}


async def _serve(request: Request) -> Response:
    name = request.path_params["name"] or "index.html"
    if (content := _files().get(name)) is None:
        raise HTTPException(404)
    headers = _HEADERS | {"ETag": f'"{sha256(content).hexdigest()[:32]}"'}
    # A proxy that compresses a file puts `W/` before its tag.
    if headers["ETag"] in request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_TYPES[Path(name).suffix])


async def _redirect(request: Request) -> Response:
    # Relative, so that it holds under a mount and behind a proxy.
    return RedirectResponse("console/")


def routes() -> list[BaseRoute]:
    """The files under `/console/`, and the redirects to them."""
    redirects = [Route(path, _redirect) for path in ("/", "/console")]
    return [*redirects, Route("/console/{name:path}", _serve)]
