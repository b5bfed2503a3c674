"""Reading a schema: its limits, its draft's rules, its references and its patterns."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import islice
from typing import Any

import jsonschema
import jsonschema_rs
import msgspec
import referencing.jsonschema
from referencing.exceptions import Unresolvable

from . import keywords, patterns, plain
from .budget import Budget, OutOfTime
from .limits import measure
from .wording import brief, word_faults

# Up to these sizes, a schema's references and patterns are read at once, in a few milliseconds.
_FEW_VALUES = 1000
_FEW_PATTERN_CHARS = 1500
# Finding where a schema is invalid costs its number of values times its depth.
_MOST_TO_EXPLAIN = 5000
# Only jsonschema knows the rules of draft 3, and it is slow.
_MOST_OF_DRAFT_3 = 200


class Compiled:
    """A schema that is within the limits and obeys its draft. Raises `ValueError` otherwise."""

    def __init__(self, source: bytes) -> None:
        self._schema = schema = msgspec.json.decode(source)
        values, depth = measure(schema)
        self._draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        draft_id = self._draft.META_SCHEMA["$schema"]
        if self._draft is not jsonschema.Draft3Validator:
            _check_rules(draft_id, schema, explain=values * depth <= _MOST_TO_EXPLAIN)
        elif values <= _MOST_OF_DRAFT_3:
            for error in self._draft(self._draft.META_SCHEMA).iter_errors(schema):
                raise ValueError(word_faults([(error.path, error.message)]))
        self._root = referencing.jsonschema.specification_with(draft_id).create_resource(schema)
        self._values = values
        self._dynamic = b'"$dynamicRef"' in source or b'"$recursiveRef"' in source
        self._patterns: dict[str, Any] = {}
        self._validator: Any = None
        if values <= _FEW_VALUES and self._has_few_patterns():
            self.finish(Budget(1))

    @property
    def ready(self) -> bool:
        """Whether the references and patterns have been read."""
        return self._validator is not None

    def finish(self, budget: Budget) -> None:
        """Read the references and patterns. Raises `ValueError` for a bad one."""
        if self.ready:
            return
        # jsonschema's default registry downloads what it does not know. An empty one cannot.
        base = self._root.id() or ""
        registry = referencing.Registry[Any]().with_resource(base, self._root).crawl()
        _check_refs(self._root, registry.resolver(base), budget)
        self._patterns = {}
        parts = 0
        for pattern in self._pattern_texts:
            budget.check()
            self._patterns[pattern] = patterns.compiled(pattern)
            if (parts := parts + patterns.size(pattern)) > patterns.MAX_SCHEMA_PARTS:
                raise ValueError(f"its patterns have over {patterns.MAX_SCHEMA_PARTS:,} parts")
        self._validator = keywords.bounded(self._draft)(self._schema, registry=registry)

    def faults(self, value: object, budget: Budget, most: int | None) -> list[keywords.Fault]:
        """The value's first faults. Raises `OutOfTime`."""

        def pattern(text: str) -> Any:
            # A `$ref` may lead under an unknown keyword, where `finish` did not look.
            if text not in self._patterns and budget.brief:
                raise OutOfTime
            return self._patterns.get(text) or patterns.compiled(text)

        token = keywords.current.set(keywords.Check(budget, pattern, None if self._dynamic else {}))
        try:
            return keywords.faults(islice(self._validator.iter_errors(value), most))
        finally:
            keywords.current.reset(token)

    def surely_fits(self, value: object, size: int) -> bool:
        """True if the quick check accepts this value of `size` bytes. False decides nothing."""
        return size <= plain.MAX_VALUE_BYTES and self._quick is not None and self._quick(value)

    @cached_property
    def _quick(self) -> Callable[[Any], bool] | None:
        if self._draft is not jsonschema.Draft202012Validator:
            return None
        return plain.quick_check(self._schema, self._values)

    @cached_property
    def _pattern_texts(self) -> set[str]:
        return set(_patterns_in(self._root))

    def _has_few_patterns(self) -> bool:
        texts = self._pattern_texts
        return (
            sum(map(len, texts)) <= _FEW_PATTERN_CHARS
            and sum(map(patterns.size, texts)) <= patterns.MAX_PATTERN_PARTS
        )


def _check_rules(draft_id: str, schema: Any, *, explain: bool) -> None:
    if (rules := _metaschema(draft_id)).is_valid(schema):
        return
    if not explain:
        raise ValueError(f"it breaks the rules of {draft_id}")
    error = next(rules.iter_errors(schema))
    raise ValueError(word_faults([(error.instance_path, error.message)]))


@cache
def _metaschema(draft_id: str) -> jsonschema_rs.Validator:
    # jsonschema takes half a millisecond for each subschema. jsonschema-rs is far quicker, but
    # cannot be stopped and holds the GIL, so it only ever runs these trusted schemas.
    schema = {"$schema": draft_id, "$ref": draft_id}
    return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)


def _patterns_in(resource: Any) -> Iterator[str]:
    if isinstance(schema := resource.contents, dict):
        yield from schema.get("patternProperties", ())
        if "pattern" in schema:
            yield schema["pattern"]
        for child in resource.subresources():
            yield from _patterns_in(child)


def _check_refs(resource: Any, resolver: Any, budget: Budget) -> None:
    if not isinstance(resource.contents, dict):
        return
    budget.check()
    for ref in filter(None, map(resource.contents.get, ("$ref", "$dynamicRef"))):
        try:
            resolver.lookup(ref)
        except (Unresolvable, ValueError):
            raise ValueError(
                f"its $ref {brief(ref)!r} is not within the schema. "
                "Nothing is fetched: put the definition under $defs."
            ) from None
    for child in resource.subresources():
        _check_refs(child, resolver.in_subresource(child), budget)
