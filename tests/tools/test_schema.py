"""JSON Schemas: what fits, what a check may cost, and what a provider is sent."""

import asyncio
import functools

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from makaio_adapters.tools.schema import Schema, checking, for_providers

DRAFT_3 = "http://json-schema.org/draft-03/schema#"


def nested(levels, wrap, inner):
    return functools.reduce(lambda value, _: wrap(value), range(levels), inner)


keys = st.sampled_from(["a", "b", "ab"])
values = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, 1.5, "a", "b", "1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner),
    max_leaves=5,
)


def combined(inner):
    some, named = st.lists(inner, min_size=1, max_size=2), st.dictionaries(keys, inner, max_size=2)
    one = "additionalProperties unevaluatedProperties unevaluatedItems items contains"
    one += " not if then else"
    keywords = dict.fromkeys(one.split(), inner)
    keywords |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], some)
    keywords |= dict.fromkeys(["properties", "patternProperties", "dependentSchemas"], named)
    pairs = st.one_of(st.tuples(st.just(name), each) for name, each in keywords.items())
    return st.lists(pairs, min_size=1, max_size=3).map(dict)


LEAVES = [True, False, {"type": "integer"}, {"pattern": "^a"}, {"uniqueItems": True}]
leaves = st.sampled_from([*LEAVES, {"$ref": "#/$defs/d"}])
schemas = combined(leaves | combined(leaves))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(schemas, st.lists(values, min_size=4, max_size=4))
def test_the_bounded_keywords_agree_with_jsonschemas_own(schema, some):
    schema = schema | {"$defs": {"d": {"properties": {"a": {"type": "string"}}}}}
    for value in some:
        fits = jsonschema.Draft202012Validator(schema).is_valid(value)
        assert (Schema(schema).faults(value) == []) == fits


KINDS = ["string", "integer", "number", "boolean", "null", "array", "object"]
RULES = [{"type": kind} for kind in KINDS] + [{"type": ["integer", "null"]}, {"enum": ["a", "1"]}]
RULES += [{"minLength": 2}, {"maxLength": 1}, {"minItems": 1}, {"maxItems": 1}, {"required": ["a"]}]
# The last few are not plain.
RULES += [{"format": "date"}, {"maximum": 2**53}, {"enum": [1]}, {"pattern": "^a"}]
ODD = [2**53 + 1, 2**70, -(2**70), 1e300, "", "😀", "e\u0301", False]


def plain(inner):
    keywords = {
        "properties": st.dictionaries(keys, inner, max_size=2),
        "items": inner,
        "additionalProperties": inner,
        "anyOf": st.lists(inner, min_size=1, max_size=2),
    }
    return st.builds(dict.__or__, rules, st.fixed_dictionaries({}, optional=keywords))


rules = st.sampled_from(RULES)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(plain(st.booleans() | rules | plain(rules)), st.lists(values, min_size=4, max_size=4))
def test_the_quick_check_of_a_plain_schema_agrees_with_the_full_one(schema, some):
    async def compare(compiled):
        for value in [*some, *ODD, *([each] for each in ODD), *({"a": each} for each in ODD)]:
            assert await compiled.check(value) == compiled.fault(value)

    asyncio.run(compare(Schema(schema)))


@pytest.mark.parametrize("draft", ["draft-04", "draft-06", "draft-07"])
async def test_an_older_draft_keeps_its_own_rules(draft):
    uri = f"http://json-schema.org/{draft}/schema#"
    schema = Schema({"$schema": uri, "items": [{"type": "integer"}], "additionalItems": False})
    assert await schema.check([1]) is None
    assert "Additional items" in await schema.check([1, 2])


@pytest.mark.parametrize("header", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
async def test_a_deep_recursive_union_is_checked(header):
    def node(op):
        return {"type": "object", "properties": {"of": {"$ref": "#"}, "op": {"const": op}}}

    schema = Schema(header | {"oneOf": [node("and"), node("or"), {"type": "null"}]})
    assert await schema.check(nested(63, lambda of: {"of": of, "op": "or"}, None)) is None
    fault = await schema.check(nested(30, lambda of: {"of": of, "op": "or"}, 3))
    assert fault.startswith("of." * 29 + "of: 3 is not of type")


async def test_many_items_are_checked_for_repeats():
    schema, rows = Schema({"uniqueItems": True}), [{"a": n, "b": 0} for n in range(20_000)]
    assert await schema.check(rows) is None
    assert "non-unique" in await schema.check([*rows, {"b": 0.0, "a": 7}])


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{L}[\p{L}\p{N} ]*$", "Überblick 2", "2"),
        (r"^(?=.*\d)(?!.*x).{3}$", "ab1", "ax1"),
        (r"^(a|b)\1$", "bb", "ab"),
        (r"^(?<year>\d{4})$", "2030", "203"),
        (r"^(?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}$", "1:2:3:4:5:6:7:8", "1:2"),
    ],
)
async def test_patterns(pattern, good, bad):
    schema = Schema({"pattern": pattern})
    assert await schema.check(good) is None
    assert "does not match" in await schema.check(bad)


SLOW, TEXT = r"^(a|aa)+\1$", "a" * 80 + "!"


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": SLOW}, TEXT),
        ({"not": {"pattern": SLOW}}, TEXT),
        ({"unevaluatedProperties": False, "patternProperties": {SLOW: {}}}, {TEXT: 1}),
        ({"additionalProperties": False, "patternProperties": {SLOW: {}}}, {TEXT: 1}),
        (
            {"allOf": [{"$schema": "http://json-schema.org/draft-07/schema#", "pattern": SLOW}]},
            TEXT,
        ),
        (
            {
                "$dynamicRef": "#/$defs/0",
                "$defs": {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(50)}
                | {"50": {}},
            },
            1,
        ),
    ],
)
async def test_a_check_that_would_not_end_is_a_fault_and_the_loop_runs_on(
    schema, value, monkeypatch
):
    monkeypatch.setattr(checking, "BASE_SECONDS", 0.1)
    check = asyncio.create_task(Schema(schema).check(value))
    for _ in range(3):
        await asyncio.sleep(0)
    assert not check.done()
    assert await check == "it cannot be checked against the schema within 0.1 s"


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"enum": list(range(100_000))}, "over 100,000 values"),
        ({"anyOf": [{}] * 10_000}, "over 10,000 objects"),
        ({"$schema": DRAFT_3, "properties": {"a": {"required": 1}}}, "properties.a.required"),
        ({"description": "x" * 2**20}, "bytes"),
        (nested(70, lambda inner: {"not": inner}, {}), "64 levels"),
        ({"$id": "x" * 1001}, "1,000 characters"),
        ({"pattern": "((a{999}){999}){999}"}, "parts"),
        ({"pattern": "(" * 40 + "a" + ")+" * 40}, "parts"),
        ({"pattern": "(?x)a{9 9 9#\n9 9 9}"}, "parts"),
        ({"properties": {"a": {"type": "text"}}}, "properties.a.type"),
    ],
)
async def test_a_schema_over_a_limit_is_refused_by_name(schema, words):
    with pytest.raises(ValueError, match=words):
        Schema(schema)


async def test_a_long_enum_is_taken():
    schema = Schema({"enum": [f"c{n}" for n in range(50_000)]})
    assert await schema.check("c49999") is None
    assert "not one of" in await schema.check("c50000")


async def test_draft_3_is_checked_by_its_own_rules():
    field = {"type": ["null", {"divisibleBy": 2}], "required": True}
    schema = Schema({"$schema": DRAFT_3, "extends": [{"properties": {"n": field}}]})
    assert await schema.check({"n": 4}) is None
    assert "required" in await schema.check({})
    assert "n: 3" in await schema.check({"n": 3})


async def test_a_large_schemas_bad_reference_is_found_at_its_first_check():
    schema = Schema({"enum": list(range(2000)), "$ref": "other.json"})
    assert "Nothing is fetched" in await schema.check(1)


URL = {"properties": {"url": {"type": "string"}, "kind": {"const": 1}}, "required": ["kind", "url"]}
NOTE = {"properties": {"text": {"type": "string"}, "kind": {"const": 2}}, "required": ["kind"]}


@pytest.mark.parametrize(
    ("schema", "names", "required"),
    [
        ({"anyOf": [URL, NOTE]}, ["url", "kind", "text"], ["kind"]),
        (
            {"oneOf": [{"$ref": "#/$defs/u"}, NOTE], "$defs": {"u": URL}},
            ["url", "kind", "text"],
            ["kind"],
        ),
        ({"allOf": [URL, {"required": ["x"]}]}, ["url", "kind"], ["kind", "url", "x"]),
        ({"$ref": "#/definitions/u", "definitions": {"u": URL}}, ["url", "kind"], ["kind", "url"]),
        ({"if": NOTE, "else": URL, "not": {"required": ["y"]}}, ["url", "kind"], None),
        (
            {"allOf": [URL, {"properties": {"b": {"$ref": "#/allOf/0"}}}]},
            ["url", "kind", "b"],
            ["kind", "url"],
        ),
        ({"enum": [{"url": "a", "kind": 1}]}, [], None),
    ],
)
def test_a_provider_is_sent_a_plain_object(schema, names, required):
    sent = for_providers(schema)
    plain = {"type", "properties", "required", "description", "additionalProperties"}
    assert sent.keys() <= plain | {"$defs", "definitions"}
    assert (list(sent["properties"]), sent.get("required")) == (names, required)
    assert Schema(sent).fault({"url": "a", "kind": 1, "x": 0}) is None


def test_the_model_is_told_the_rule_that_was_taken_out():
    sent = for_providers({"anyOf": [{"required": ["url"]}, {"required": ["text"]}]})
    assert '{"anyOf":[{"required":["url"]},{"required":["text"]}]}' in sent["description"]


def test_nested_tuples_do_not_double_the_copy():
    tuples = nested(30, lambda inner: {"type": "array", "prefixItems": [inner]}, {})
    assert len(str(for_providers({"properties": {"a": tuples}}))) < 5000
