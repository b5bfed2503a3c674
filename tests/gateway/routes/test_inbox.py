"""What an open inbox costs, and that it misses nothing."""

import random
from collections import Counter

import pytest

import makaio_contracts as c
from makaio_adapters.bus import Bus, Gap
from makaio_adapters.gateway.routes import inbox

from ..conftest import next_event

THREADS = "/agents/shop/threads"


@pytest.fixture
async def asked(monkeypatch):
    """Counts the requests for `approval.list` by session. A listing has none."""

    async def request(bus, subject, fields=None, **options):
        if subject is c.ListApprovals:
            counts[fields.get("sessionId")] += 1
        return await original(bus, subject, fields, **options)

    counts, original = Counter(), Bus.request
    monkeypatch.setattr(Bus, "request", request)
    return counts


async def park(shop, thread, text="confirm"):
    return (await shop.ask("ann", text, f"{THREADS}/{thread}"))["paused"]["approvals"][0]


async def test_a_turn_costs_an_inbox_its_own_thread_and_only_if_it_has_a_call(shop, asked):
    for number in range(5):
        await park(shop, number, "escalate")
    async with shop.events("lawyer", "/approvals/events") as events:
        assert await next_event(events) == {"approvals": []}
        asked.clear()
        await shop.ask("bob", "hi")
        call = await park(shop, "legal", "both")
        (shown,) = (await next_event(events))["approvals"]
    assert shown["approvalId"] == call["approvalId"]
    assert list(asked) == [call["sessionId"]]


@pytest.mark.parametrize("limit", [1, 2])
async def test_an_open_inbox_shows_what_a_listing_does(shop, monkeypatch, limit):
    monkeypatch.setattr(inbox, "_MIN_INTERVAL_SECONDS", 0)
    rng, parked = random.Random(limit), {}
    async with shop.events("approver", f"/approvals/events?limit={limit}") as events:
        shown = await next_event(events)
        # Fill it past its reserve, change it at random, and then empty it from the front.
        for thread in [*rng.sample(range(9), 9), *rng.choices(range(9), k=20), *range(9)]:
            if not (call := parked.pop(thread, None)):
                parked[thread] = await park(shop, thread)
            elif thread % 2:
                await shop.call("ann", "DELETE", f"{THREADS}/{thread}")
            else:
                await shop.answer("approver", call, "deny")
                await shop.call("ann", "POST", f"{THREADS}/{thread}/interrupt")
            _, listed = await shop.call("approver", "GET", f"/approvals?limit={limit}")
            while shown != listed:
                shown = await next_event(events)


@pytest.mark.parametrize("noticed", [True, False])
async def test_a_call_whose_events_were_lost_is_shown(shop, monkeypatch, noticed):
    def deaf(bus, subject, fn, *, on_gap=None, **where):
        gaps.append(on_gap)
        return original(bus, subject, lambda _: None, on_gap=on_gap, **where)

    gaps, original = [], Bus.on
    monkeypatch.setattr(inbox, "RELIST_SECONDS", 3600 if noticed else 0.3)
    with monkeypatch.context() as patch:
        patch.setattr(Bus, "on", deaf)
        events = await shop.events("approver", "/approvals/events")
    async with events:
        assert await next_event(events) == {"approvals": []}
        call = await park(shop, "t")
        if noticed:
            gaps[0](Gap("reconnect"))
        (shown,) = (await next_event(events))["approvals"]
    assert shown["approvalId"] == call["approvalId"]
