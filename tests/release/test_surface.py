"""What was released is still there. surface.py explains the list, and how to write it anew."""

from pathlib import Path

import pytest

from tests.release.surface import losses, parse, surface

RELEASED = parse(Path(__file__).with_name("surface.txt").read_text())


def test_nothing_that_was_released_has_gone():
    modules = [owner.split()[1] for owner in RELEASED if owner.startswith("exports ")]
    assert "makaio_adapters" in modules
    lost = losses(RELEASED, surface(modules))
    assert not lost, "\n".join(["Programs written against the release would break:", *lost])


@pytest.mark.parametrize(
    ("released", "today", "lost"),
    [
        ("exports m: A B", "exports m: A C", ["exports m: B is gone"]),
        ("subject s: A", "subject t: A", ["subject s: A is gone"]),
        ("call f: a * b=", "call f: a **kwargs", ["call f: b is gone"]),
        ("call f: a b=", "call f: a b", ["call f: b is now required"]),
        ("call f: a b=", "call f: a c= b=", ["call f: b has moved"]),
        ("call f: a b=", "call f: a * b=", ["call f: b has moved"]),
        ("call f: a * b c=", "call f: a= d= * e= c= b=", []),
        ("command c: --a", "command c: --b --a\ncommand d: --a", []),
    ],
)
def test_a_loss_is_reported_and_an_addition_is_not(released, today, lost):
    assert losses(parse(released), parse(today)) == lost
