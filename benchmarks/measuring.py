"""A workload, and what it costs one contender."""

import asyncio
import gc
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from importlib import import_module
from tempfile import TemporaryDirectory
from time import monotonic, process_time
from types import ModuleType

import msgspec

from .contenders import Converse
from .report import check
from .script import Script

# Gives the seconds of CPU that some process has used.
Clock = Callable[[], float]


@dataclass(frozen=True)
class Workload:
    name: str
    unit: str
    # How many times less CPU than the best peer.
    target: float | None
    script: Script
    agents: int = 1
    turns: int = 1
    # The URL of a database in which every step is stored before the next.
    store: str | None = None
    tls: bool = False

    @property
    def units(self) -> int:
        in_a_turn = {"delta": self.script.words, "request": self.script.calls + 1, "agent": 1}
        return self.agents * self.turns * in_a_turn[self.unit]

    def shrunk(self) -> "Workload":
        return replace(self, agents=max(self.agents // 10, 1), turns=max(self.turns // 5, 1))


def contender(name: str) -> ModuleType:
    return import_module(f"{__package__}.contenders.{name}")


async def costs(
    name: str, workload: Workload, url: str, seconds: float, *others: Clock
) -> list[float]:
    """Microseconds of CPU to a unit, in this process and then on each of the other clocks."""
    connect, stores = contender(name).connect, [workload.store] if workload.store else []
    # In an empty folder, a SQLite file with a relative path is a new one.
    with TemporaryDirectory() as folder, chdir(folder):
        async with connect(url, *stores) as converse:
            await converse([Script(calls=1).prompt()], len)
            gc.collect()  # Or the collection that the imports have made due would be billed here.
            return await measure(name, converse, workload, seconds, [process_time, *others])


async def measure(
    name: str, converse: Converse, workload: Workload, seconds: float, clocks: Sequence[Clock]
) -> list[float]:
    """Microseconds to a unit on each clock. The workload is repeated until `seconds` pass."""
    turns = range(1, workload.turns + 1)
    prompts = [msgspec.structs.replace(workload.script, turn=turn).prompt() for turn in turns]
    expected = workload.script.deltas() * workload.turns
    spent, units, deadline = [0.0] * len(clocks), 0, monotonic() + seconds
    while not units or monotonic() < deadline:
        heard: list[list[str]] = [[] for _ in range(workload.agents)]
        spent = [each - clock() for each, clock in zip(spent, clocks, strict=True)]
        await asyncio.gather(*(converse(prompts, each.append) for each in heard))
        spent = [each + clock() for each, clock in zip(spent, clocks, strict=True)]
        units += workload.units
        for each in heard:
            check(f"{name}'s deltas in {workload.name}", each, expected)
    return [each / units * 1e6 for each in spent]
