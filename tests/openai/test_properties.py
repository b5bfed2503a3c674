"""What holds for any split, fragmentation or prefix of a stream. These need no socket."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from makaio_adapters.core.connector.draft import Draft
from makaio_adapters.core.connector.sse import SseParser
from makaio_adapters.core.errors import ProviderError
from makaio_adapters.openai.chat_stream import ChatReader
from makaio_adapters.openai.responses_stream import ResponsesReader
from makaio_adapters.testing import Answer, Call, Responses, Thought
from tests.openai.fixtures import CASES
from tests.openai.helpers import DONE, END, calls, delta, say

cuts = st.lists(st.floats(0, 1), max_size=12)


def split(whole, fractions):
    points = sorted(int(fraction * len(whole)) for fraction in fractions)
    return [whole[a:b] for a, b in pairwise([0, *points, len(whole)])]


def read(chunks, kind=ChatReader):
    """The deltas, finish and usage, with the calls that would run; or the error's category."""
    reader = kind(draft := Draft())
    try:
        for chunk in chunks:
            if not reader.done:
                reader.feed(chunk)
        reader.end()
        response = draft.close("origin", "m")
    except ProviderError as error:
        return error.category, []
    steps = [(step.kind, step.pieces, step.opaque) for step in draft.steps]
    runnable = [(c.name, c.args) for c in response.calls if c.tool_call_id not in response.faults]
    return (steps, response.finish_reason, response.usage), runnable


@pytest.mark.parametrize("name", CASES)
def test_a_byte_at_a_time_gives_the_same(name):
    body = CASES[name].body
    assert read([body[i : i + 1] for i in range(len(body))]) == read([body])


@given(st.sampled_from(list(CASES)), cuts)
def test_any_split_gives_the_same(name, fractions):
    body = CASES[name].body
    assert read(split(body, fractions)) == read([body])


def whatwg(stream):
    """The standard's algorithm, written the slow and obvious way."""
    events, name, data = [], "", []
    for line in re.split("\r\n|\r|\n", stream.decode("utf-8-sig"))[:-1]:
        field, _, value = line.partition(":")
        if not line:
            events.append((name, "\n".join(data).encode()))
            name, data = "", []
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif field == "event":
            name = value.removeprefix(" ")
    return [event for event in events if event[1]]


WORDS = ["data: ", "data:", "data", "event: ", ":", " ", "é", "\ufeff", "\n", "\n\n", "\r", "\r\n"]


@given(st.lists(st.sampled_from(WORDS), min_size=15, max_size=60), cuts)
def test_the_parser_follows_the_standard(words, fractions):
    stream, parser = "".join(words).encode(), SseParser()
    assert [e for chunk in split(stream, fractions) for e in parser.feed(chunk)] == whatwg(stream)


@pytest.mark.parametrize("endless", [b"data: aaaa", b"data: a\n", b"<p>\n\n"])
def test_the_parser_is_bounded(endless):
    parser = SseParser(max_bytes=100)
    assert len(parser.feed(b"data: a\n\n" * 50)) == 50
    with pytest.raises(ProviderError, match="over 100 bytes"):
        for _ in range(30):
            parser.feed(endless)
    with pytest.raises(ProviderError, match="over 100 bytes"):
        SseParser(max_bytes=100).feed(b"data: " + b"a" * 101 + b"\n\n")


text = st.text('ab{}"\\ é😀', max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=6,
)
STYLES = {
    "standard": lambda n, first: (n, f"id{n}" if first else None, "f" if first else None),
    "no index": lambda n, first: (None, f"id{n}" if first else None, "f" if first else None),
    "all repeated at 0": lambda n, first: (0, f"id{n}", "f"),
    "no ids": lambda n, first: (n, "", "f"),
}


def utf16_units(whole):
    """Servers written in JavaScript cut strings between the halves of a pair."""
    data = whole.encode("utf-16-le")
    return "".join(chr(int.from_bytes(data[i : i + 2], "little")) for i in range(0, len(data), 2))


@given(
    st.lists(st.dictionaries(text, values, max_size=3), min_size=1, max_size=3),
    st.sampled_from(list(STYLES)),
    st.booleans(),
    cuts,
)
@example([{"a": 1}, {}], "all repeated at 0", False, [1.0])
@example([{"a": 1}, {"a": 1}], "all repeated at 0", False, [1.0])
def test_valid_arguments_survive_any_fragmentation(arguments, style, escaped, fractions):
    body = b""
    for n, args in enumerate(arguments):
        pieces = split(utf16_units(json.dumps(args, ensure_ascii=escaped)), fractions)
        body += calls(*[(*STYLES[style](n, i == 0), piece) for i, piece in enumerate(pieces)])
    assert read([body + END])[1] == [("f", args) for args in arguments]


ANSWER = Answer(Thought("Hmm"), "Hi", Call("f", {"x": 1}, "a"), Call("g", {}, "b"))
FRAGMENTS = say("Hi") + calls((0, "a", "f", '{"x"'), (0, None, None, ":1}"), (1, "b", "g", ""))


@pytest.mark.parametrize(
    ("kind", "body", "spare"),
    [
        (ChatReader, FRAGMENTS + delta("tool_calls") + DONE, len(DONE)),
        (ChatReader, FRAGMENTS + DONE, 2),
        (ResponsesReader, b"".join(Responses().render(ANSWER)), 0),
    ],
    ids=["finish", "done", "responses"],
)
def test_a_prefix_is_complete_or_runs_nothing(kind, body, spare):
    for size in range(len(body) + 1):
        whole = size >= len(body) - spare
        assert read([body[:size]], kind)[1] == ([("f", {"x": 1}), ("g", {})] if whole else [])


def test_endless_signatures_are_bounded():
    piece = delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "a" * 2**20}])
    assert read([piece] * 17 + [END])[0] == "provider"
