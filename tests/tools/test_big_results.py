import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from makaio_adapters.tools.big_results.fetch import fetch, shape_map

ID = "0123456789abcdef"
CONTINUES = re.compile(r"\n\[continues at (.*)\]\Z")


def rows(count=10_000, note=40):
    return [{"id": n, "user": {"name": f"user-{n}"}, "note": "n" * note} for n in range(count)]


def log():
    lines = [f"2030-01-01 12:00:00 INFO request {n} served in 12 ms" for n in range(13_000)]
    lines[9876] = "2030-01-01 12:00:00 ERROR disk full on /dev/sdb"
    return "\n".join(lines) + "\n"


def pages(ref, text):
    while ref:
        page = fetch(ref, text)
        assert len(page.encode()) < 16_384
        more = CONTINUES.search(page)
        yield page[: more.start()] if more else page
        ref = more and more[1]


BIG = {
    "5 MB": lambda: json.dumps({"meta": {"page": 1}, "data": {"rows": rows(note=450)}}),
    "rows": lambda: json.dumps(rows(), indent=2),
    "log": log,
    "one line": lambda: "😀" * 500_000,
    "wide lines": lambda: ("😀" * 500 + "\n") * 100,
    "huge keys": lambda: json.dumps({f"{n}{'😀' * 9000}": "😀" * 99 for n in range(50)}),
    "many keys": lambda: json.dumps({f"key{n}": {"a": "é" * 99} for n in range(20_000)}),
    "deep": lambda: "[" * 200 + json.dumps("x" * 20_000) + "]" * 200,
    "too deep": lambda: "[" * 100_000 + "]" * 100_000,
    "cut": lambda: json.dumps(rows())[:-9],
    "bad escapes": lambda: json.dumps([{"\ud800": 1}, "\ud800", "x" * 20_000]),
    "number": lambda: f"[{'9' * 50_000}]",
    "blank": lambda: "\n" * 20_000,
}


@pytest.mark.parametrize("kind", BIG)
def test_a_map_is_small_and_its_refs_work(kind):
    text = BIG[kind]()
    shown = shape_map(ID, text)
    assert len(shown.encode()) < 4000
    refs = [line.partition(" | ")[0] for line in shown.splitlines() if line.startswith(ID)]
    assert len(refs) > 1
    for ref in (*refs[:3], *refs[-2:], f"{ID}#~find=x"):
        page = fetch(ref, text)
        assert not page.startswith("Error") and len(page.encode()) < 16_384


def test_a_map_opens_wrappers_and_the_first_row():
    shown = shape_map(ID, json.dumps({"data": {"rows": rows(note=99)}}))
    assert f"\n{ID}#/data/rows | array | 10000 items" in shown
    assert f'\n{ID}#/data/rows/0/user | object | 1 fields, 18 chars | {{"name": "user-0"}}' in shown
    assert f"\n{ID}#/data/rows~items=2: | 9998 more" in shown


def test_values_ranges_and_searches_in_json():
    text = json.dumps({"rows": rows()})
    assert fetch(f"{ID}#/rows/9876/user/name", text) == "user-9876"
    assert fetch(f"{ID}#/rows/-1/id", text) == "9999"
    assert json.loads(fetch(f"{ID}#/rows~items=5:8", text)) == rows()[5:8]
    assert fetch(f"{ID}#~find=USER-9876", text) == f"{ID}#/rows/9876/user/name | user-9876"
    assert fetch(f'{ID}#~find="id": 9876', text).startswith(f"{ID}#/rows/9876 | ")
    assert fetch(f"{ID}#/rows", text).startswith("Too big to show, so here is its map.")


def test_lines_and_searches_in_text():
    text = log()
    wanted = text.splitlines()
    assert fetch(f"{ID}#~find=error", text) == f"{ID}#~lines=9876 | {wanted[9876]}"
    assert fetch(f"{ID}#~lines=9876", text) == wanted[9876]
    assert fetch(f"{ID}#~lines=-2:", text) == "\n".join(wanted[-2:])
    assert fetch(f"{ID}#~find=.*", text) == "No matches."
    found = "\n".join(pages(f"{ID}#~find=request 77", text)).splitlines()
    assert [line.partition(" | ")[2] for line in found] == [w for w in wanted if "request 77" in w]


def test_a_match_in_one_huge_line_gives_a_ref_to_its_place():
    text = "a" * 100_000 + "needle" + "b" * 100_000
    assert "needle" in fetch(fetch(f"{ID}#~find=needle", text).partition(" | ")[0], text)


def test_a_search_sees_through_escapes_and_into_keys():
    text = json.dumps({"a": ["x", 'say "café"'], "Zoë": 1})
    assert fetch(f'{ID}#~find="CAFÉ"', text).startswith(f"{ID}#/a/1 | ")
    assert fetch(f"{ID}#~find=zoë", text).startswith(f"{ID}#/Zoë | number")


def test_numbers_keep_their_spelling():
    numbers = ["1.10", "1e400", "-0.0", "0.1234567890123456789012", "123456789012345678901234567"]
    text = f'{{"n": [{", ".join(numbers)}]}}'
    assert [fetch(f"{ID}#/n/{index}", text) for index in range(5)] == numbers
    assert fetch(f"{ID}#/n~items=:", text) == f"[{','.join(numbers)}]"


def test_pages_join_up_to_the_whole():
    body = 'é😀\\"\r\n' * 20_000
    assert "".join(pages(ID, body)) == body
    assert "".join(pages(f"{ID}#/body", json.dumps({"body": body}))) == body
    listed = pages(f"{ID}#~items=0:", json.dumps(rows(1000)))
    assert [row for page in listed for row in json.loads(page)] == rows(1000)


def test_an_item_too_big_for_a_page_is_mapped_and_passed():
    first, second = pages(f"{ID}#~items=:", json.dumps([{"a": "x" * 50_000}, 2]))
    assert f"{ID}#/0/a | string" in first and second == "[2]"


@pytest.mark.parametrize(
    "rest",
    [
        *["/absent", "/a/2", "/a/-3", "/a/0/x", "a", "/~@9", "/a/" + "9" * 30, "/a" * 9000],
        *["/a~items=", "/a~items=5:", "/a~items=x", "/a/0~items=0", "~find=", "~lines=1:0"],
    ],
    ids=lambda rest: rest[:20],
)
def test_a_bad_ref_is_explained(rest):
    assert fetch(f"{ID}#{rest}", '{"a": [1, 2]}').startswith("Error: ")


KEYS = st.text(max_size=4) | st.sampled_from(["~@0", "~find=a", "a/b", "0", "~1", "#", "k" * 99])
TREES = st.recursive(
    st.integers() | st.text(min_size=1),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.dictionaries(KEYS, TREES, min_size=1, max_size=4))
def test_every_field_is_fetched_exactly_by_pointer_and_by_the_maps_ref(tree):
    text = json.dumps(tree)
    refs = [line.partition(" | ")[0] for line in shape_map(ID, text).split("\n")[2:]]
    fields = [ref for ref in refs if ref.count("/") == 1 and "~items" not in ref]
    for ref, (key, value) in zip(fields, tree.items(), strict=True):
        pointer = key.replace("~", "~0").replace("/", "~1")
        for each in (ref, f"{ID}#/{pointer}"):
            assert fetch(each, text) == (value if isinstance(value, str) else json.dumps(value))


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"/#:-01a\n", "~@", "~items=", "~lines=", "~chars=", "~find="])))
def test_no_ref_raises(pieces):
    assert isinstance(fetch(f"{ID}#{''.join(pieces)}", '{"a": [1, "", {}], "0": "x\\ny"}'), str)
