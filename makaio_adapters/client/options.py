"""Keyword arguments and option dicts, in snake_case or camelCase, as a request's fields."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from msgspec import inspect

from makaio_adapters.bus import InvalidPayloadError
from makaio_contracts.base import Json

from .places import misplaced


def wire(request: type, fields: Json, place: str | None = None) -> Json:
    """The fields under their wire names. The bus checks them, and names a misspelt one.

    The request's type says which dicts are options, so the keys of a user's own data stay.
    With the `place` whose options these are, one that belongs elsewhere is refused.
    """
    if place and (fault := misplaced(fields, place)):
        raise InvalidPayloadError("invalid_payload", fault)
    kind = _type_of(request)
    assert isinstance(kind, inspect.StructType)
    return _renamed_fields(fields, kind)


_type_of = cache(inspect.type_info)
_CONTAINERS = (list, tuple, Mapping)


def _renamed(value: Any, kind: inspect.Type | None) -> Any:
    if not isinstance(value, _CONTAINERS):
        return value
    for member in kind.types if isinstance(kind, inspect.UnionType) else [kind]:
        if isinstance(value, Mapping):
            if isinstance(member, inspect.StructType) and _has_tag(value, member):
                return _renamed_fields(value, member)
        elif isinstance(member, inspect.ListType):
            return [_renamed(each, member.item_type) for each in value]
    return value


def _has_tag(value: Mapping[Any, Any], struct: inspect.StructType) -> bool:
    return bool(value.get(struct.tag_field, struct.tag) == struct.tag)


def _renamed_fields(value: Mapping[Any, Any], struct: inspect.StructType) -> Json:
    fields: Json = {}
    for key, each in value.items():
        name = _camel(str(key))
        if name in fields:
            message = f"`{name}` is given twice, in snake_case and in camelCase. Give one."
            raise InvalidPayloadError("invalid_payload", message)
        fields[name] = each if type(each) is str else _renamed(each, _field_type(struct, name))
    return fields


def _field_type(struct: inspect.StructType, name: str) -> inspect.Type | None:
    return next((field.type for field in struct.fields if field.encode_name == name), None)


@lru_cache(256)
def _camel(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)
