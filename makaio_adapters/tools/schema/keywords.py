"""jsonschema's validator, with a budget and without the keywords whose cost has no bound."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import attrs
from jsonschema import ValidationError, validators
from referencing.jsonschema import lookup_recursive_ref

from .budget import Budget
from .patterns import matches

Path = tuple[str | int, ...]
Fault = tuple[Path, str]
Errors = Iterator[ValidationError]


@dataclass(slots=True)
class Check:
    """One value's check."""

    budget: Budget
    pattern: Callable[[str], Any]
    # The faults of each `$ref` and value, by their ids. None if a reference's target can vary.
    known: dict[tuple[int, int], list[Fault]] | None = field(default_factory=dict)


current: ContextVar[Check] = ContextVar("check")


@cache
def bounded(draft: Any) -> Any:
    """The validator class for a draft. It works within the `current` check."""
    stock = draft.VALIDATORS
    ours = {
        "$ref": partial(_ref, stock["$ref"]),
        "additionalProperties": _additional_properties,
        "anyOf": _any_of,
        "oneOf": _one_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "unevaluatedItems": partial(_unevaluated, list),
        "unevaluatedProperties": partial(_unevaluated, dict),
        "uniqueItems": _unique_items,
    }
    extend: Any = validators.extend
    cls = extend(draft, {name: keyword for name, keyword in ours.items() if name in stock})
    cls.evolve = _evolve
    return cls


def _evolve(validator: Any, **changes: Any) -> Any:
    """Called for each subschema. The stock method would go back to a stock class at `$schema`."""
    current.get().budget.check()
    return attrs.evolve(validator, **changes)


def faults(errors: Iterable[ValidationError]) -> list[Fault]:
    """Each distinct error's path and message."""
    budget, found = current.get().budget, {}
    for error in errors:
        budget.check()
        found[tuple(error.path), error.message] = True
    return list(found)


def _errors(found: list[Fault]) -> Errors:
    return (ValidationError(message, path=path) for path, message in found)


def _fits(validator: Any, value: Any, schema: Any) -> bool:
    return next(validator.descend(value, schema), None) is None


def _ref(stock: Any, validator: Any, ref: str, value: Any, schema: Any) -> Iterable[Any]:
    """Remembered, or the cost of a recursive union doubles at each level of the value."""
    known, key = current.get().known, (id(schema), id(value))
    if known is None:
        return _errors(faults(stock(validator, ref, value, schema)))
    if key not in known:
        known[key] = faults(stock(validator, ref, value, schema))
    return _errors(known[key])


def _any_of(validator: Any, members: list[Any], value: Any, schema: Any) -> Iterable[Any]:
    tried = []
    for member in members:
        if not (found := faults(validator.descend(value, member))):
            return ()
        tried.append(found)
    return _errors(_closest(tried))


def _one_of(validator: Any, members: list[Any], value: Any, schema: Any) -> Iterable[Any]:
    tried = [faults(validator.descend(value, member)) for member in members]
    if (fitting := tried.count([])) > 1:
        return [ValidationError(f"{value!r} fits {fitting} of the oneOf schemas, and must fit one")]
    return () if fitting else _errors(_closest(tried))


def _closest(tried: list[list[Fault]]) -> list[Fault]:
    """The faults of the alternative that the value got deepest into, and then had fewest in."""
    ranks = [(min(len(path) for path, _ in found), -len(found)) for found in tried]
    best = max(ranks)
    closest = [found for found, rank in zip(tried, ranks, strict=True) if rank == best]
    if best == (0, -1) and len(closest) > 1:
        return [((), ", or ".join(dict.fromkeys(found[0][1][:300] for found in closest[:5])))]
    return closest[0]


def _matches(pattern: str, text: str) -> bool:
    check = current.get()
    return matches(check.pattern(pattern), text, check.budget)


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> Errors:
    for pattern, member in patterns.items() if isinstance(value, dict) else ():
        for key in value:
            if _matches(pattern, key):
                yield from validator.descend(value[key], member, path=key)


def _declared(schema: Any, key: str) -> bool:
    patterns = schema.get("patternProperties", ())
    return key in schema.get("properties", ()) or any(_matches(each, key) for each in patterns)


def _additional_properties(validator: Any, rest: Any, value: Any, schema: Any) -> Errors:
    if isinstance(value, dict):
        yield from _others(validator, rest, value, (k for k in value if not _declared(schema, k)))


def _others(validator: Any, rest: Any, value: Any, keys: Iterable[Any]) -> Errors:
    for key in keys:
        if rest is False:
            yield ValidationError(f"Additional members are not allowed ({key!r} was unexpected)")
        else:
            yield from validator.descend(value[key], rest, path=key)


def _keys(value: Any) -> Iterable[Any]:
    return value if isinstance(value, dict) else range(len(value))


def _unevaluated(kind: type, validator: Any, rest: Any, value: Any, schema: Any) -> Errors:
    if isinstance(value, kind):
        seen = set(_evaluated(validator, value, schema))
        yield from _others(validator, rest, value, (k for k in _keys(value) if k not in seen))


def _evaluated(validator: Any, value: Any, schema: Any) -> Iterator[Any]:
    """The keys or indexes that a schema, and those that it applies to the same value, cover."""
    if isinstance(value, dict):
        catch_all = "unevaluatedProperties"
        yield from (k for k in value if "additionalProperties" in schema or _declared(schema, k))
    else:
        catch_all, items = "unevaluatedItems", schema.get("items")
        listed = items if isinstance(items, list) else schema.get("prefixItems", ())
        whole = "additionalItems" in schema if isinstance(items, list) else items is not None
        yield from range(len(value if whole else listed))
        if "contains" in schema:
            yield from (n for n in _keys(value) if _fits(validator, value[n], schema["contains"]))
    for inner in _applied(validator, value, schema):
        if isinstance(inner.schema, dict):
            covers_all = catch_all in inner.schema
            yield from _keys(value) if covers_all else _evaluated(inner, value, inner.schema)


def _applied(validator: Any, value: Any, schema: Any) -> Iterator[Any]:
    """A validator for each subschema that applies to the value itself."""
    resolver = validator._resolver  # noqa: SLF001
    targets = [resolver.lookup(schema[name]) for name in ("$ref", "$dynamicRef") if name in schema]
    if "$recursiveRef" in schema:
        targets.append(lookup_recursive_ref(resolver))
    for target in targets:
        yield validator.evolve(schema=target.contents, _resolver=target.resolver)
    members = [*schema.get("allOf", ())]
    for name in ("anyOf", "oneOf"):
        members += [each for each in schema.get(name, ()) if _fits(validator, value, each)]
    if "if" in schema:
        names = ("if", "then") if _fits(validator, value, schema["if"]) else ("else",)
        members += [schema[name] for name in names if name in schema]
    if isinstance(value, dict):
        members += [
            each for key, each in schema.get("dependentSchemas", {}).items() if key in value
        ]
    for member in members:
        yield validator.evolve(schema=member)


def _unique_items(validator: Any, unique: bool, value: Any, schema: Any) -> Errors:
    if unique and isinstance(value, list) and len({_spelling(each) for each in value}) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _spelling(value: Any) -> str:
    """One text for equal JSON values. Numbers as such could be chosen to collide in a set."""
    current.get().budget.check()
    if isinstance(value, dict):
        return f"{{{','.join(sorted(f'{k!r}:{_spelling(v)}' for k, v in value.items()))}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_spelling, value))}]"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)
