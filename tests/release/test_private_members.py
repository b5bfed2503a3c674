"""The private members of Python and of libraries that we use, since no public one does the job."""

import subprocess
import sys

import jsonschema
import pytest
import regex
from pydantic import BaseModel, ValidationError
from pydantic_core import SchemaValidator
from regex import _regex_core


class Empty(BaseModel):
    pass


def test_use_prebuilt_lets_pydantic_follow_a_models_changed_schema():
    """For client/typed.py."""
    schema = Empty.__pydantic_core_schema__
    changed = schema | {"schema": schema["schema"] | {"extra_behavior": "forbid"}}
    with pytest.raises(ValidationError, match="extra_forbidden"):
        SchemaValidator(changed, _use_prebuilt=False).validate_json('{"a": 1}')


def test_register_atexit_runs_while_thread_pools_still_work():
    """For closing an idle `Assistant` at exit."""
    program = """
import threading
from concurrent.futures import ThreadPoolExecutor
threading._register_atexit(lambda: print(ThreadPoolExecutor().submit(str, "ran").result()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "ran\n"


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
