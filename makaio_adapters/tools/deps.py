"""Where `ctx.deps` comes from: a message's own, a function for each call, or one shared object."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from makaio_adapters.bus.callers import GONE
from makaio_contracts import CallContext

DepsFor = Callable[[CallContext], object]


@dataclass(frozen=True)
class DepsSource:
    """The `deps` and `deps_for` of a toolset or an assistant."""

    shared: object = None
    make: DepsFor | None = None

    def __post_init__(self) -> None:
        if not (self.make is None or callable(self.make)):
            raise TypeError("deps_for is a function of the call. Give an object as deps.")

    @asynccontextmanager
    async def open(self, call: CallContext, own: object) -> AsyncIterator[object]:
        """The deps of one call. `own` is its message's: an object, `GONE`, or `None`."""
        if own is not None and own is not GONE:
            yield own
        elif self.make is None:
            yield own or self.shared
        elif isinstance(made := self.make(call), AbstractAsyncContextManager):
            async with made as deps:
                yield deps
        else:
            yield await made if inspect.isawaitable(made) else made


class DepsAttribute:
    """A context's `deps`. Reading those that are gone raises, so that no others are used."""

    def __get__(self, ctx: object, owner: type) -> Any:
        if (deps := vars(ctx)["deps"] if ctx else None) is GONE:
            raise RuntimeError(
                "This message's deps went when its `ask` returned. Give them again with "
                "`resolve(..., deps=)`, or make them with `deps_for`."
            )
        return deps

    def __set__(self, ctx: object, deps: object) -> None:
        vars(ctx)["deps"] = None if deps is self else deps
