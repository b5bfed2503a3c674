"""How much work pydantic would do on a tool's arguments.

pydantic holds the GIL and cannot be stopped, and it tries every member of a plain union, so a
recursive one doubles the work at each level. The work is therefore counted before it is done.
"""

from typing import Any

from makaio_contracts.base import Json

# Validation within the first may run on the event loop. Beyond the second it is refused.
FEW_STEPS = 500
MAX_STEPS = 80_000
_CHARS_A_STEP = 200
# Each error holds a copy of all the values that were allowed.
_CHOICES_A_STEP = 50
# Flat arguments of this size take few steps, so they need not be counted.
FEW_BYTES = 1000
_SCALARS = ("string", "integer", "number", "boolean")


def is_flat(schema: Json) -> bool:
    """Whether each argument is one text, number or boolean, so that the work follows their size."""
    return schema.get("additionalProperties") is False and all(
        isinstance(part, dict) and part.get("type") in _SCALARS and "enum" not in part
        for part in schema["properties"].values()
    )


def within(steps: int, schema: Json, arguments: Json) -> bool:
    """Whether validation takes at most this many steps. `schema` is one that pydantic wrote."""
    definitions = schema.get("$defs", {})
    # An error is copied at each level above it, so deep values cost more.
    pending: list[tuple[Any, Any, int]] = [(schema, arguments, 0)]
    while pending:
        part, value, depth = pending.pop()
        part = part if isinstance(part, dict) else {}
        if "$ref" in part:
            part = definitions.get(part["$ref"].rpartition("/")[2], {})
        steps -= len(part.get("enum", ())) // _CHOICES_A_STEP
        inner: list[tuple[Any, Any]] = []
        if members := _members(part, value):
            inner = [(member, value) for member in members]
        elif isinstance(value, dict | list):
            steps -= 1 + len(part.get("properties", ())) * (1 + depth // 4)
            if len(value) > steps:
                return False
            inner, depth = _children(part, value), depth + 1
        elif isinstance(value, str):
            steps -= len(value) // _CHARS_A_STEP
        if (steps := steps - len(inner) * (1 + depth // 4)) < 0:
            return False
        pending += [(each, item, depth) for each, item in inner]
    return True


def _members(part: Json, value: Any) -> list[Any]:
    """The members of a union that would be tried."""
    if (tagged := part.get("discriminator")) and isinstance(value, dict):
        tag = value.get(tagged.get("propertyName"))
        if isinstance(tag, str | int) and (target := tagged.get("mapping", {}).get(str(tag))):
            return [{"$ref": target} if isinstance(target, str) else target]
    if "$ref" in part:
        return [{"$ref": part["$ref"]}]
    members = part.get("anyOf") or part.get("oneOf") or []
    return [each for each in members if each != {"type": "null"}]


def _children(part: Json, value: Json | list[Any]) -> list[tuple[Any, Any]]:
    if part.get("type") not in (None, "object" if isinstance(value, dict) else "array"):
        return []
    if isinstance(value, dict):
        named, patterned = part.get("properties", {}), part.get("patternProperties", {})
        rest = next(iter(patterned.values()), part.get("additionalProperties"))
        return [(named.get(key, rest), item) for key, item in value.items()]
    first, rest = part.get("prefixItems", ()), part.get("items")
    return [(first[n] if n < len(first) else rest, item) for n, item in enumerate(value)]
