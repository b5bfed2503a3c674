"""The OpenAPI file, made from the routes' types."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from makaio_contracts.base import Json

from ..errors import ErrorBody
from .routing import Route
from .sse import EventStream


def openapi(routes: Sequence[Route]) -> Json:
    """Describe these routes."""
    used = [ErrorBody, *(kind for r in routes for kind in (*_inputs(r).values(), *_replies(r)))]
    refs, components = msgspec.json.schema_components(
        used, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(used, refs, strict=True))
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(
            route, schemas, components
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "Makaio gateway", "version": version("makaio-adapters")},
        # Relative to this file, so that it holds under a mount.
        "servers": [{"url": "."}],
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _inputs(route: Route) -> dict[str, Any]:
    return {name: route.types[name] for name in ("body", "query") if name in route.types}


def _replies(route: Route) -> Sequence[Any]:
    return route.replies or [route.types["return"]]


def _operation(route: Route, schemas: dict[Any, Json], components: Json) -> Json:
    types = {name: schemas[kind] for name, kind in _inputs(route).items()}
    replies = [schemas[kind] for kind in _replies(route)]
    reply = {"anyOf": replies} if replies[1:] else replies[0]
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    if "query" in types:
        fields = components[types["query"]["$ref"].rpartition("/")[2]]["properties"]
        parameters += [{"name": n, "in": "query", "schema": each} for n, each in fields.items()]
    media = "text/event-stream" if route.types["return"] is EventStream else "application/json"
    operation: Json = {
        "operationId": route.handler.__name__,
        "description": inspect.getdoc(route.handler),
        "parameters": parameters,
        "responses": {
            "2XX": {"description": "Done.", **_content(reply, media)},
            "default": {"description": "Refused.", **_content(schemas[ErrorBody])},
        },
    }
    if route.method == "POST":
        # Without a body, a generated client sends no Content-Type, and is refused.
        body = types.get("body", {"type": "object"})
        operation["requestBody"] = {"required": True, **_content(body)}
    return operation | ({"security": []} if route.public else {})


def _content(schema: Json, media: str = "application/json") -> Json:
    return {"content": {media: {"schema": schema}}}
