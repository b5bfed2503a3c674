"""Checking a value against a JSON Schema, in bounded time and without ever fetching anything."""

from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from .budget import LOOP_SECONDS, Budget, OutOfTime, in_thread, on_loop
from .limits import MAX_SCHEMA_BYTES
from .wording import MAX_FAULTS, brief, word_faults

# A check may take this long, and a second more for each `BYTES_A_SECOND` of its value.
BASE_SECONDS = 1.0
BYTES_A_SECOND = 100_000
# The budget is looked at between steps, and one step on a larger value could take too long.
_SMALL_BYTES = 16 * 1024
_UNCHECKED = "it cannot be checked against the schema"


class Schema:
    """A JSON Schema (2020-12 unless `$schema` names another draft), checked and ready to use."""

    def __init__(self, json_schema: dict[str, Any]) -> None:
        # Imported here so that a program with no schema does not pay for the libraries.
        from .compiling import Compiled

        try:
            if len(source := msgspec.json.encode(json_schema)) > MAX_SCHEMA_BYTES:
                raise ValueError(f"it is over {MAX_SCHEMA_BYTES:,} bytes long")
            self._compiled = Compiled(source)
        except (TypeError, ValueError, AttributeError, RecursionError, OutOfTime) as error:
            raise ValueError(f"The JSON Schema is not valid: {error}") from None

    async def check(self, value: object) -> str | None:
        """What is wrong with `value`, briefly, or `None` if it fits. It does not hold the loop."""
        if self._compiled.ready and (size := _size(value)) <= _SMALL_BYTES:
            # Whatever stops the quick attempt, the full one either succeeds or words it.
            with suppress(Exception):
                return await on_loop(partial(self._fault_at_once, value, size))
        return await in_thread(partial(self.fault, value))

    def _fault_at_once(self, value: object, size: int) -> str | None:
        if self._compiled.surely_fits(value, size):
            return None
        return word_faults(self._compiled.faults(value, Budget(LOOP_SECONDS), MAX_FAULTS)) or None

    def fault(self, value: object) -> str | None:
        """As `check`, for code that is not on an event loop. It may take seconds."""
        try:
            return word_faults(self.faults(value, MAX_FAULTS)) or None
        except ValueError as error:
            return str(error)

    def faults(
        self, value: object, most: int | None = None
    ) -> list[tuple[tuple[str | int, ...], str]]:
        """Each fault's path and message. Raises `ValueError` if the check cannot be finished."""
        seconds = BASE_SECONDS
        try:
            seconds += (size := _size(value)) / BYTES_A_SECOND
            self._compiled.finish(budget := Budget(seconds))
            return self._compiled.faults(
                _quiet(value) if size > _SMALL_BYTES else value, budget, most
            )
        except OutOfTime:
            raise ValueError(f"{_UNCHECKED} within {seconds:.1f} s") from None
        except Exception as error:
            raise ValueError(brief(f"{_UNCHECKED} ({error})")) from None


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))


class _Array(list[Any]):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"an array of {len(self)} items"


class _Object(dict[str, Any]):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"an object of {len(self)} fields"


def _quiet(value: object) -> object:
    """A copy that is quick to quote. Errors quote their value, and `repr` holds the GIL."""
    if isinstance(value, dict):
        return _Object((key, _quiet(item)) for key, item in value.items())
    return _Array(map(_quiet, value)) if isinstance(value, list) else value
