"""Matches the requests that the providers saw with the usage that `on_usage` was given.

A response's model has its request's number, so most bills name their request. One that was stopped
before its first chunk has only an estimate, which is matched by its process, tenant and time.

The docs say that a request which is under way when its process is killed is not counted, and that a
killed listener misses its events. So a request needs no bill if its own process was killed before
it could store the response. A deploy, or the kill of the other gateway, excuses nothing.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate
from math import inf
from typing import NamedTuple

from tests.faults.gateways.faults import STALLS
from tests.faults.gateways.ticks import RUN

# From the end of a response to its bill, unless something stalls it. It is 1.5 s at best.
BILL_TICKS = 15


class Unbilled(NamedTuple):
    """The numbers of requests."""

    lost_in_kills: list[int]
    unexcused: list[int]


def unbilled(evidence):
    named, estimates, kills = set(), defaultdict(list), defaultdict(list)
    for bill in evidence.bills:
        if number := bill["model"].partition("#")[2]:
            named.add(int(number))
        else:
            estimates[bill["pid"], bill["tenant"]].append(bill["at"])
    for pid, at in evidence.kills:
        kills[pid].append(at)
    window, found = BillWindow(evidence), Unbilled([], [])
    left = [
        (window.until(request), number, request)
        for number, request in enumerate(evidence.requests)
        if request.response != "refused" and number not in named
    ]
    # The first that is due chooses first, so none takes the only estimate that fits another.
    for until, number, request in sorted(left):
        since, unused = window.since(request), estimates[request.pid, request.tenant]
        if matching := [at for at in unused if since < at < until]:
            unused.remove(matching[0])
        elif any(since < at < until for at in kills[request.pid]):
            found.lost_in_kills.append(number)
        else:
            found.unexcused.append(number)
    return found


class BillWindow:
    """When a request's bill may come."""

    def __init__(self, evidence):
        self._ticks, self._store_failures = evidence.ticks, evidence.store_failures
        self._stalls = _Periods(evidence.faults, STALLS)

    def since(self, request):
        """A busy provider may read a request after its client has gone."""
        ticks = self._ticks.get(RUN, ())
        position = bisect_left(ticks, request.at) - BILL_TICKS
        return ticks[position] if position >= 0 else -inf

    def until(self, request):
        """The count of ticks starts again after each stall, and each failure of the store."""
        failures, start = self._store_failures.get(request.pid, ()), request.ended_at
        while True:
            due = max(self._last_tick(request.pid, start), self._last_tick(RUN, start))
            if due == inf:  # The process ended first.
                return due
            failed = bisect_left(failures, due)
            stalled_until = max(
                self._stalls.last_end(due), failures[failed - 1] if failed else -inf
            )
            if stalled_until <= start:
                return due
            start = stalled_until

    def _last_tick(self, pid, start):
        ticks = self._ticks.get(pid, ())
        position = bisect_right(ticks, start) + BILL_TICKS - 1
        return ticks[position] if position < len(ticks) else inf


class _Periods:
    """The times of the faults that have these names."""

    def __init__(self, faults, names):
        periods = sorted((each.began, each.ended) for each in faults if each.name in names)
        self._starts = [began for began, _ in periods]
        self._last_ends = [-inf, *accumulate((ended for _, ended in periods), max)]

    def last_end(self, moment):
        """The latest end of those that began before this moment."""
        return self._last_ends[bisect_left(self._starts, moment)]
