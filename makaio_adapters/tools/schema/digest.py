"""Tells whether two input schemas are the same."""

import hashlib
from typing import Any

from makaio_adapters.bus.codec import canonical
from makaio_contracts.base import Json


def schema_digest(schema: Json) -> str:
    """A hash that ignores the order of keys, and of the lists that stand for sets."""
    return hashlib.sha256(canonical(_ordered(schema))).hexdigest()


def _ordered(node: Any) -> Any:
    if isinstance(node, list):
        return [_ordered(each) for each in node]
    if not isinstance(node, dict):
        return node
    # `default` and `const` hold values, in which order matters.
    node = {k: v if k in ("default", "const") else _ordered(v) for k, v in node.items()}
    # A Python set's order differs from one process to the next.
    for key in ("required", "enum", *(["default"] if node.get("uniqueItems") else [])):
        if isinstance(node.get(key), list):
            node[key] = sorted(node[key], key=canonical)
    return node
