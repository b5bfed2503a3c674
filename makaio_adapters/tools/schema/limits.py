"""How large a schema may be."""

from typing import Any

MAX_SCHEMA_BYTES = 2**20
MAX_SCHEMA_VALUES = 100_000
MAX_SCHEMA_CONTAINERS = 10_000
MAX_SCHEMA_DEPTH = 64
# References and ids are parsed as URLs, again and again.
MAX_REF_CHARS = 1000
_REFS = ("$ref", "$dynamicRef", "$id", "id", "$schema")


def measure(schema: Any) -> tuple[int, int]:
    """A schema's number of JSON values, and its depth. Raises `ValueError` over a limit."""
    count, containers, level = 1, 0, [schema]
    for depth in range(MAX_SCHEMA_DEPTH + 1):
        inner: list[Any] = []
        for part in level:
            if not isinstance(part, dict | list):
                continue
            if (count := count + len(part)) > MAX_SCHEMA_VALUES:
                raise ValueError(f"it has over {MAX_SCHEMA_VALUES:,} values")
            if (containers := containers + 1) > MAX_SCHEMA_CONTAINERS:
                raise ValueError(f"it has over {MAX_SCHEMA_CONTAINERS:,} objects and arrays")
            inner += part.values() if isinstance(part, dict) else part
            if isinstance(part, dict) and any(_too_long(part[k]) for k in part.keys() & _REFS):
                raise ValueError(f"it has a reference or id of over {MAX_REF_CHARS:,} characters")
        if not (level := inner):
            return count, depth
    raise ValueError(f"it is nested over {MAX_SCHEMA_DEPTH} levels deep")


def _too_long(ref: object) -> bool:
    return isinstance(ref, str) and len(ref) > MAX_REF_CHARS
