"""The private members of regex and jsonschema that we use, since no public one does the job."""

import jsonschema
import regex
from regex import _regex_core


def test_regex_core_parses_a_pattern_without_writing_out_its_repeats():
    """For tools/schema/patterns.py."""
    source = _regex_core.Source("a{999999999}")
    info = _regex_core.Info(0, source.char_type, {})
    info.guess_encoding = regex.UNICODE
    [repeat] = _regex_core._parse_pattern(source, info).items
    assert isinstance(repeat, _regex_core.RegexBase) and repeat.min_count == 999_999_999
    assert issubclass(_regex_core._UnscopedFlagSet, Exception)


def test_resolver_follows_a_reference_from_where_a_validator_is():
    """For tools/schema/keywords.py."""
    schema = {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"type": "integer"}}}
    validator = jsonschema.Draft202012Validator(schema)
    target = validator._resolver.lookup("#/$defs/a")
    inner = validator.evolve(schema=target.contents, _resolver=target.resolver)
    assert inner.is_valid(1) and not inner.is_valid("1")
