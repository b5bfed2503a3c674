"""`output_type`: a Python type as a response schema, and an answer as that type."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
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
        self._adapter = adapter = TypeAdapter(kind)
        # Whether it runs code, and so may refuse an answer that fits its schema.
        self.has_validators = _runs_code(adapter.core_schema)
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

    def as_json(self, value: object) -> Any:
        """A value as JSON. It need not be of this type, and what has no JSON becomes text."""
        return self._adapter.dump_python(
            value, mode="json", by_alias=True, round_trip=True, warnings=False, fallback=str
        )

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


def _runs_code(part: Any) -> bool:
    if isinstance(part, dict):
        if part.get("custom_init") is True or part.get("post_init"):
            return True
        if isinstance(kind := part.get("type"), str):
            inner = [each for key, each in part.items() if key not in _DATA]
            return kind.startswith("function-") or _runs_code(inner)
        return _runs_code(list(part.values()))
    return isinstance(part, list | tuple) and any(map(_runs_code, part))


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
        if kind == "model" and part.get("custom_init"):
            return _own_init(made, lambda: [*whole.get("definitions", ()), *copies.values()])
        return made

    whole: Json = copy(schema, False, {})
    while wanted:
        if (ref := wanted.pop()) not in copies:
            copies[ref] = copy(definitions[ref], True, {}) | {"ref": f"{ref}:exact"}
    if not copies:
        return whole
    return whole | {"definitions": [*whole["definitions"], *copies.values()]}


def _own_init(model: Json, definitions: Callable[[], list[Any]]) -> Any:
    """A core schema that calls a model's own `__init__`, and has that validate by this schema.

    `BaseModel.__init__` would use the class's validator, which ignores unknown keys.
    """
    from pydantic_core import SchemaValidator, core_schema

    cls, ref = model["cls"], model.pop("ref", None)

    @cache
    def validator() -> SchemaValidator:
        plain: Any = model | {"custom_init": False}
        schema = core_schema.definitions_schema(plain, definitions())
        return SchemaValidator(schema, _use_prebuilt=False)

    def build(fields: object) -> object:
        if not isinstance(fields, dict):
            return validator().validate_python(fields)
        made = cls.__new__(cls)
        object.__setattr__(made, "__pydantic_validator__", validator())
        made.__init__(**fields)
        made.__dict__.pop("__pydantic_validator__", None)
        return made

    build.__name__ = cls.__name__  # A fault names the union's member by this.
    return core_schema.no_info_plain_validator_function(build, ref=ref)
