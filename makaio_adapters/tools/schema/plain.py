"""A quick yes for a small value under a plain schema, as most tools' arguments are.

jsonschema-rs is far quicker than jsonschema, but it cannot be stopped. So it gets only schemas
without references or patterns, where each part of the value meets each subschema at most once.
"""

from collections.abc import Callable
from typing import Any

import jsonschema_rs

# Together these bound a check to about a millisecond.
MAX_SCHEMA_VALUES = 200
MAX_VALUE_BYTES = 2048
_NOTES = {"title", "description", "default", "examples", "format"}
# Not bounds on numbers, which the two libraries round differently.
_RULES = {"type", "required", "minLength", "maxLength", "minItems", "maxItems"}


def quick_check(schema: Any, values: int) -> Callable[[Any], bool] | None:
    """What says that a value fits, if the schema is plain. The full check must confirm a no."""
    if values > MAX_SCHEMA_VALUES or not _is_plain(schema):
        return None
    return jsonschema_rs.Draft202012Validator(schema, offline=True, validate_formats=False).is_valid


def _is_plain(schema: Any) -> bool:
    return isinstance(schema, bool) or all(_is_plain_keyword(*each) for each in schema.items())


def _is_plain_keyword(keyword: str, value: Any) -> bool:
    match keyword:
        case "properties":
            return all(map(_is_plain, value.values()))
        case "items" | "additionalProperties":
            return _is_plain(value)
        case "anyOf":
            return all(map(_is_plain, value))
        case "enum":
            return all(isinstance(each, str) for each in value)
    return keyword in _RULES or keyword in _NOTES
