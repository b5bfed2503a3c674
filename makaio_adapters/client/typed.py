"""`output_type`: a Python type as a response schema, and an answer as that type."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from makaio_contracts.base import Json

_MAX_FAULTS = 10
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
# The parts of pydantic's core schema that read an object's keys, and those that hold user's data.
_OBJECTS = ("model-fields", "typed-dict", "dataclass-args")
_DATA = ("metadata", "default", "serialization", "config", "expected", "members")


class Mistyped(ValueError):
    """The type refuses the answer. The message says why, in words for the model."""


class OutputType:
    """Anything that pydantic can validate.

    Pydantic ignores unknown keys, so a union's member with no required field would fit any object.
    Within a union, unknown keys are therefore refused, unless the other keys show which member is
    meant and no member has a use for them.
    """

    def __init__(self, kind: Any) -> None:
        from pydantic import TypeAdapter
        from pydantic_core import SchemaValidator

        self.source = kind
        adapter = TypeAdapter(kind)
        self.schema: Json = adapter.json_schema()
        self._plain = self._exact = adapter.validator
        if (exact := _exact_unions(adapter.core_schema)) != adapter.core_schema:
            # A model's prebuilt validator would be used in place of its changed schema.
            self._exact = SchemaValidator(exact, _use_prebuilt=False)
        # For each key, how many of the type's classes have it.
        classes = self.schema.get("$defs", {}).values()
        self._owners = Counter(key for each in classes for key in each.get("properties", ()))

    def parse(self, answer: object) -> Any:
        """The answer as this type, or `Mistyped`."""
        from pydantic import ValidationError

        text = msgspec.json.encode(answer)
        try:
            return self._exact.validate_json(text)
        except ValidationError as error:
            faults = error.errors()
        unknown = [fault["loc"] for fault in faults if fault["type"] in _UNKNOWN_KEY]
        if unknown and self._exact is not self._plain:
            with suppress(ValidationError):
                trimmed = msgspec.json.decode(text)
                for path in unknown:
                    self._drop_if_harmless(trimmed, path)
                value = self._plain.validate_json(text)
                if value == self._exact.validate_json(msgspec.json.encode(trimmed)):
                    return value
        worded = (
            f"{'.'.join(map(str, f['loc'])) or '$'}: {f['msg']}" for f in faults[:_MAX_FAULTS]
        )
        raise Mistyped("; ".join(worded))

    def _drop_if_harmless(self, part: Any, path: Sequence[Any]) -> None:
        *steps, key = path
        for step in steps:
            with suppress(LookupError, TypeError):  # A step may be a member's name, and no key.
                part = part[step]
        if isinstance(part, dict) and not self._owners[key] and 1 in map(self._owners.get, part):
            part.pop(key, None)


@lru_cache(maxsize=256)
def output_type_of(kind: Any) -> OutputType:
    """The type, compiled once."""
    return OutputType(kind)


def _exact_unions(schema: Any) -> Any:
    """A core schema in which the objects within a union, at any depth, refuse unknown keys."""
    # A definition may be used both within a union and outside, so the former gets a copy.
    definitions: dict[str, Any] = {}
    copies: dict[str, Any] = {}
    wanted: list[str] = []

    def copy(part: Any, in_union: bool, config: Json) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(copy(each, in_union, config) for each in part)
        if not isinstance(part, dict):
            return part
        if not isinstance(kind := part.get("type"), str):
            return {key: copy(each, in_union, config) for key, each in part.items()}
        if "ref" in part:
            definitions[part["ref"]] = part
        inside, config = in_union or kind == "union", part.get("config", config)
        made = {k: v if k in _DATA else copy(v, inside, config) for k, v in part.items()}
        if in_union:
            made.pop("ref", None)
            extra = part.get("extra_behavior") or config.get("extra_fields_behavior")
            if kind in _OBJECTS and extra != "allow":
                made["extra_behavior"] = "forbid"
            elif kind == "definition-ref":
                wanted.append(part["schema_ref"])
                made["schema_ref"] += ":exact"
        return made

    made = copy(schema, False, {})
    while wanted:
        if (ref := wanted.pop()) not in copies:
            copies[ref] = copy(definitions[ref], True, {}) | {"ref": f"{ref}:exact"}
    return made | {"definitions": [*made["definitions"], *copies.values()]} if copies else made
