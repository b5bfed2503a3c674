"""How long hostile schemas and arguments hold the event loop."""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from functools import partial, reduce
from time import process_time
from typing import Any

from pydantic import BaseModel

from makaio_adapters import Tool, ToolContext
from makaio_adapters.tools.schema import Schema, for_providers

from .report import Figure, Report, check

MOST_MS = 50


class And(BaseModel):
    both: list["And | Or | int"]


class Or(BaseModel):
    both: list["And | Or | int"]


class Row(BaseModel):
    name: str
    size: int


def query(where: And | Or) -> None: ...
def tag(tags: set[str] | None = None) -> None: ...
def insert(rows: list[Row]) -> None: ...


def _nested(levels: int, wrap: Callable[[Any], Any], inner: Any) -> Any:
    return reduce(lambda value, _: wrap(value), range(levels), inner)


def _doubling(keyword: str) -> dict[str, Any]:
    levels = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    return {"$ref": "#/$defs/d0", "$defs": levels | {"d40": {"type": "integer"}}}


def _both(levels: int, inner: Any) -> dict[str, Any]:
    return {"where": _nested(levels, lambda value: {"both": [value]}, inner)}


def _fields(count: int, schema: Callable[[int], Any]) -> dict[str, Any]:
    return {"properties": {f"p{n}": schema(n) for n in range(count)}}


_QUERY = Tool.of(query).input_schema
# For each: a schema, a value, and a word of the outcome.
_SCHEMAS: dict[str, Callable[[], tuple[dict[str, Any], Any, str]]] = {
    "a recursive union, 30 levels": lambda: (_QUERY, _both(30, 1), "fits"),
    "the same, with a fault at the bottom": lambda: (_QUERY, _both(30, None), "not of type"),
    "references that double 40 times": lambda: (_doubling("allOf"), "x", "not of type"),
    "the same, with `unevaluatedProperties`": lambda: (
        _doubling("anyOf") | {"unevaluatedProperties": False, "$dynamicRef": "#/$defs/d39"},
        {"a": 1},
        "within",
    ),
    "50,000 unique objects": lambda: (
        {"uniqueItems": True},
        [{"a": n} for n in range(50_000)],
        "fits",
    ),
    "4 MB of numbers, for a string": lambda: ({"type": "string"}, [1 / 3] * 210_000, "not of type"),
    "a pattern that backtracks": lambda: ({"pattern": r"^(a|aa)+\1$"}, "a" * 60 + "!", "within"),
    "a lookahead over 100 kB": lambda: ({"pattern": "(?=.*[xy].z)a"}, "a" * 100_000, "within"),
    "a pattern of a billion parts": lambda: ({"pattern": "((a{999}){999}){999}"}, "a", "parts"),
    "the largest pattern": lambda: ({"pattern": "(?:[a-z]x){4900}"}, "a", "not match"),
    "2,000 patterns": lambda: (_fields(2000, lambda n: {"pattern": f"^a{n}$"}), {}, "fits"),
    "9,990 subschemas": lambda: (_fields(9990, lambda n: {}), {}, "fits"),
    "an enum of 99,000 values": lambda: ({"enum": list(range(99_000))}, -1, "not one of"),
    "330 ids and references": lambda: (
        _fields(330, lambda n: {"$id": f"urn:{n}", "$ref": f"urn:{n // 2}"}),
        {},
        "fits",
    ),
    "4,000 invalid subschemas, 50 levels down": lambda: (
        _nested(50, lambda inner: {"items": inner}, _fields(4000, lambda n: {"type": n}))
        | {"$schema": "http://json-schema.org/draft-07/schema#"},
        {},
        "not valid",
    ),
    "40 invalid subschemas, 30 levels down": lambda: (
        _nested(30, lambda inner: {"items": inner}, _fields(40, lambda n: {"type": n}))
        | {"$schema": "http://json-schema.org/draft-07/schema#"},
        {},
        "not valid",
    ),
    "4,900 alternatives at the top": lambda: (
        {"anyOf": [{"const": n} for n in range(4900)]},
        -1,
        "expected",
    ),
}
_CALLS: dict[str, Callable[[], tuple[Callable[..., None], dict[str, Any], str]]] = {
    "a plain recursive union, 9 levels": lambda: (query, _both(9, 1), "fits"),
    "the same, with a fault at the bottom": lambda: (query, _both(9, None), "not of type"),
    "the same, 30 levels": lambda: (query, _both(30, 1), "steps"),
    "79,000 numbers for a `set[str]`": lambda: (tag, {"tags": [1] * 79_000}, "not of type"),
    "11,000 models": lambda: (insert, {"rows": [{"name": "a", "size": 1}] * 11_000}, "fits"),
    "19,000 empty models": lambda: (insert, {"rows": [{}] * 19_000}, "required"),
}


async def _check(schema: dict[str, Any], value: Any) -> str | None:
    for_providers(schema)
    await asyncio.sleep(0.002)
    compiled = Schema(schema)
    await asyncio.sleep(0.002)
    return await compiled.check(value)


async def _bind(tool: Tool, arguments: dict[str, Any]) -> None:
    await tool.bind(arguments, ToolContext(None))


async def _many() -> str | None:
    schema = Schema({"items": {"type": "integer"}})
    return max(await asyncio.gather(*(schema.check([1] * 200) for _ in range(1024))), key=bool)


async def _held(name: str, work: Callable[[], Awaitable[str | None]], word: str) -> Figure:
    """The most CPU that the process used between two ticks, so a busy machine does not count."""
    gc.collect()
    task, most = asyncio.ensure_future(work()), 0.0
    while not task.done():
        before = process_time()
        await asyncio.sleep(0.001)
        most = max(most, process_time() - before)
    outcome = str(task.exception() or task.result() or "fits")
    # On a slow machine, a wrong value may be refused for the time that listing its faults takes.
    right = word in outcome or (word != "fits" and "against the schema within" in outcome)
    check(name, word if right else outcome, word)
    return Figure(name, most * 1000, "ms", at_most=MOST_MS)


async def _figures() -> list[Figure]:
    figures = []
    for name, make in _SCHEMAS.items():
        schema, value, word = make()
        figures.append(await _held(f"Schema: {name}", partial(_check, schema, value), word))
    figures.append(await _held("Schema: 1,024 calls at once", _many, "fits"))
    for name, make_call in _CALLS.items():
        fn, arguments, word = make_call()
        figures.append(
            await _held(f"pydantic: {name}", partial(_bind, Tool.of(fn), arguments), word)
        )
    return figures


def run(quick: bool) -> Report:
    return Report.of(asyncio.run(_figures()))
