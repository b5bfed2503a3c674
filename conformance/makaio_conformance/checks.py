"""How a case states what it expects."""

from collections.abc import Awaitable

from makaio_adapters.bus import BusError


class Broken(AssertionError):
    """The adapter or the transport did not do what the rule says."""


class Skipped(Exception):
    """The case cannot be tried here, for this reason."""


def check(condition: object, otherwise: str) -> None:
    """Fail with `otherwise` unless `condition` holds."""
    if not condition:
        raise Broken(otherwise)


def same(what: str, actual: object, expected: object, fix: str = "") -> None:
    """Fail unless `actual` is as expected. `fix` tells the author what to do about it."""
    problem = f"{what}: expected {expected!r}, got {actual!r}"
    check(actual == expected, f"{problem}. {fix}" if fix else problem)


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
