"""How a case states what it expects."""

from collections.abc import Awaitable

from makaio_adapters.bus import BusError


class Broken(AssertionError):
    """The adapter did not do what the rule says."""


def check(condition: object, otherwise: str) -> None:
    """Fail with `otherwise` unless `condition` holds."""
    if not condition:
        raise Broken(otherwise)


def same(what: str, actual: object, expected: object) -> None:
    """Fail unless `actual` is as expected."""
    check(actual == expected, f"{what}: expected {expected!r}, got {actual!r}")


def holds(what: str, text: str | None, part: str) -> None:
    """Fail unless `part` is in `text`."""
    check(part in (text or ""), f"{what}: expected {part!r} in {text!r}")


async def refusal(what: str, request: Awaitable[object]) -> BusError:
    """The error with which a request must be refused."""
    try:
        reply = await request
    except BusError as error:
        return error
    raise Broken(f"{what}: expected a refusal, got {reply!r}")
