"""Rewriting arguments that a function's types accept, and its schema does not, so that both do.

The approver is shown the rewritten arguments, and the function's validators later run on them. So
they must mean what the originals meant. What validation returns is often not that: a validator may
have multiplied an amount, and a secret comes back masked.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from makaio_contracts.base import Json

from .results import to_json
from .schema import Schema
from .schema.wording import word_faults
from .signature import Signature

# A mended value may hold further faults, as "[\"4\"]" does for a list of numbers.
_ROUNDS = 4
_MISSING: Any = object()


def mend(signature: Signature, schema: Schema, arguments: Json) -> Json:
    """The arguments, changed only where they do not fit the schema. Raises `ValueError`."""
    if not (faults := schema.faults(arguments)):
        return arguments
    parsed = signature.validate(arguments)
    written = _as_json(parsed)
    meaning = _meaning(parsed)
    for unquote, source in ((True, _MISSING), (True, written), (False, written)):
        if (candidate := _rewritten(schema, arguments, source, unquote)) is None:
            continue
        try:
            if _meaning(signature.validate(candidate)) == meaning:
                return candidate
            # A default that is a time or a random id differs at each validation.
            if source is _MISSING and _meaning(signature.validate(arguments)) != meaning:
                return candidate
        except Exception:
            continue  # The author's validator does not take this form.
    raise ValueError(word_faults(faults))


def _meaning(parsed: Any) -> Any:
    return parsed.model_dump(exclude_unset=True, warnings=False)


def _as_json(parsed: Any) -> Any:
    options = {"by_alias": True, "exclude_unset": True, "round_trip": True, "warnings": False}
    try:
        return to_json(parsed.model_dump(mode="json", **options))
    except ValueError:
        return _MISSING


def _rewritten(schema: Schema, arguments: Json, source: Any, unquote: bool) -> Json | None:
    """A copy that fits the schema, with each faulty value unquoted or taken from `source`."""
    root = [to_json(arguments)]
    faults = schema.faults(root[0])
    for _ in range(_ROUNDS):
        for holder, key, valid in _places(root, source, {path for path, _ in faults}):
            value = _unquoted(holder[key]) if unquote else _MISSING
            if value is _MISSING or not (valid is _MISSING or _same_kind(value, valid)):
                value = valid
            if value is _MISSING:
                return None
            holder[key] = to_json(value)
        if not (faults := schema.faults(root[0])):
            return dict(root[0])
    return None


def _places(
    root: list[Any], source: Any, paths: set[tuple[Any, ...]]
) -> Iterator[tuple[Any, Any, Any]]:
    """For each outermost path: what holds its value, its key there, and the value in `source`."""
    for path in paths:
        if any(path[:length] in paths for length in range(len(path))):
            continue
        holder: Any = root
        key, valid = 0, source
        for step in path:
            holder, key = holder[key], step
            try:
                valid = valid[step] if isinstance(valid, dict | list) else _MISSING
            except (LookupError, TypeError):
                valid = _MISSING
        yield holder, key, valid


def _unquoted(value: Any) -> Any:
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else _MISSING
    except (msgspec.DecodeError, RecursionError):
        return _MISSING


def _same_kind(value: Any, valid: Any) -> bool:
    kinds = {type(value), type(valid)}
    # pydantic writes a `Decimal` as text.
    return len(kinds) == 1 or kinds == {int, float} or value == _unquoted(valid)
