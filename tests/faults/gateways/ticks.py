"""Measures time by the progress of a process, so that a busy machine causes no anomaly.

Each process notes a tick every 0.1 s, or less often while it is frozen, lacks CPU or waits for its
store. So a number of ticks is about the same amount of work on any machine.
"""

import asyncio
from collections import defaultdict

from tests.faults.notes import note, noted

# Stands for the pid of the run's own process, which has the providers.
RUN = 0


async def tick(directory, pid, under_way=()):
    """`under_way` has a future for each call of the store that has not ended."""
    while True:
        await asyncio.sleep(0.1)
        if under_way:
            await asyncio.wait(list(under_way))
        note(directory, "ticks", pid=pid)


def times_by_pid(directory, log):
    times = defaultdict(list)
    for each in noted(directory, log):
        times[each["pid"]].append(each["at"])
    return dict(times)
