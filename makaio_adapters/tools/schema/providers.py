"""The copy of a schema that a model is sent. Values are still checked against the original."""

from typing import Any
from urllib.parse import unquote

import msgspec

from makaio_contracts.base import Json

from .limits import measure

# OpenAI or Anthropic refuses every request that has a tool with one of these at its schema's top.
_NOT_AT_TOP = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else")
_MOST_MERGED = 200
_MOST_NOTE_BYTES = 1000


def for_providers(schema: Json) -> Json:
    """A plain object's schema, with the `properties` and `items` that OpenAI insists on."""
    try:
        measure(schema)
        whole: Json = _with_items(_flattened(schema))
    except (ValueError, TypeError, AttributeError, LookupError):
        # Anyone may announce a schema. A call to this tool is told what is wrong with it.
        whole = {}
    if "properties" not in whole:
        whole = {"properties": {}, "additionalProperties": True} | whole
    return whole | {"type": "object"}


def _with_items(part: Any) -> Any:
    if isinstance(part, list):
        return [_with_items(each) for each in part]
    if not isinstance(part, dict):
        return part
    whole = {key: _with_items(each) for key, each in part.items()}
    if whole.get("type") == "array":
        # A server that reads only `items` should still learn the types of a tuple's members.
        # Not those of nested tuples, which would double the copy at each level.
        members = part.get("prefixItems")
        plain = members and b'"prefixItems"' not in msgspec.json.encode(members)
        whole.setdefault("items", {"anyOf": whole["prefixItems"]} if plain else {})
    return whole


def _flattened(schema: Json) -> Json:
    """One object with the properties of all the schema's alternatives, and its rules as a note."""
    if not (rules := {key: schema[key] for key in _NOT_AT_TOP if key in schema}):
        return schema
    merger = _Merger(schema)
    required = merger.add(schema)
    flat = {key: each for key, each in schema.items() if key not in rules}
    if merger.properties:
        flat["properties"] = {
            name: forms[0] if len(forms) == 1 else {"anyOf": forms}
            for name, forms in merger.properties.items()
        }
    if required:
        flat["required"] = list(required)
    note = msgspec.json.encode(rules)
    if rules.keys() != {"$ref"} and len(note) <= _MOST_NOTE_BYTES:
        text = f"{flat.get('description', '')} The object must also fit: {note.decode()}"
        flat["description"] = text.lstrip()
    return _moved(flat, rules)


class _Merger:
    """Collects the forms that each property has in a schema and in those that it combines."""

    def __init__(self, root: Json) -> None:
        self.properties: dict[str, list[Any]] = {}
        self._root = root
        self._required: dict[int, dict[str, None]] = {}
        self._forms: set[tuple[str, bytes]] = set()

    def add(self, part: Any) -> dict[str, None]:
        """Take a schema's properties. Returns the names that it always requires, in order."""
        if id(part) in self._required:
            return self._required[id(part)]
        if not isinstance(part, dict) or len(self._required) > _MOST_MERGED:
            return {}
        self._required[id(part)] = required = dict.fromkeys(part.get("required", ()))
        for name, form in part.get("properties", {}).items():
            if (key := (name, msgspec.json.encode(form))) not in self._forms:
                self._forms.add(key)
                self.properties.setdefault(name, []).append(form)
        for member in (self._target(part.get("$ref", "")), *part.get("allOf", ())):
            required |= self.add(member)
        for keyword in ("anyOf", "oneOf"):
            first, *others = [self.add(member) for member in part.get(keyword) or [None]]
            common = set(first).intersection(*others)
            required |= {name: None for name in first if name in common}
        for keyword in ("then", "else"):
            self.add(part.get(keyword))
        return required

    def _target(self, ref: str) -> Any:
        if not ref.startswith("#/"):
            return None
        part: Any = self._root
        for step in unquote(ref).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            part = part[int(key)] if isinstance(part, list) else part[key]
        return part


def _moved(flat: Json, rules: Json) -> Json:
    """If a `$ref` points into the rules that left the top, keep those under `$defs`."""
    text = before = msgspec.json.encode(flat | {"$defs": flat.get("$defs", {}) | {"_top": rules}})
    for keyword in rules:
        old = f'"$ref":"#/{keyword}/'
        text = text.replace(old.encode(), old.replace("#", "#/$defs/_top").encode())
    return flat if text == before else msgspec.json.decode(text, type=Json)
