"""What a bus holds, and what it leaves behind."""

import asyncio
import gc
import sys
import weakref
from contextlib import asynccontextmanager

import pytest

from makaio_adapters.bus import Bus, BusError
from tests.bus.shop import Closed, Order, Price, Quote, Sold, Stuck


async def test_what_was_entered_is_left_while_the_bus_still_works(here):
    prices = []

    @asynccontextmanager
    async def resource():
        yield "entered"
        prices.append(await here.request(Quote()))

    here.handle(Quote, lambda quote: Price(1))
    assert await here.enter(resource()) == "entered"
    await here.close()
    assert prices == [Price(1)]
    for late in (here.request(Quote()), here.emit(Sold()), here.flush()):
        with pytest.raises(BusError) as caught:
            await late
        assert caught.value.code == "closed"


async def test_closing_lets_subscribers_read_their_queues_and_cancels_a_stuck_one():
    heard, stuck = [], Stuck()

    async def hear(event):
        await asyncio.sleep(0)
        heard.append(event)

    async with Bus() as bus:
        events = await bus.subscribe(Sold).__aenter__()
        bus.on(Sold, hear)
        bus.on(Sold, stuck)
        bus.publish(Sold(n=1))
        bus.publish(Sold(n=2))
    assert heard == [event async for event in events] == [Sold(n=1), Sold(n=2)]
    assert stuck.cancelled.is_set()
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_max_payload_can_be_raised_as_the_error_advises():
    big = Quote(item="x" * 9_000_000)
    with pytest.raises(BusError, match=r"server's configuration.*Bus\(max_payload="):
        await Bus().request(big)
    async with Bus(max_payload=10_000_000) as bus, bus.subscribe(Sold) as events:
        bus.handle(Quote, lambda quote: Price(1, quote.item))
        await bus.emit(Sold(note=(await bus.request(big)).note))
        assert await anext(events) == Sold(note=big.item)
        with pytest.raises(BusError, match="max_payload of 10,000,000"):
            await bus.request(Quote(item="x" * 10_000_000))


@pytest.mark.parametrize("limit", [0, -1, 16_383, True, 1e7, "8MB"])
def test_a_bad_max_payload_is_refused(limit):
    with pytest.raises(ValueError, match="at least 16,384"):
        Bus(max_payload=limit)


def test_on_nats_max_payload_is_the_servers():
    with pytest.raises(TypeError, match="server's configuration"):
        Bus("nats://127.0.0.1:1", max_payload=10_000_000)


async def test_a_loop_of_emits_does_not_outrun_a_quick_subscriber():
    heard = asyncio.Queue()
    async with Bus() as bus:
        bus.on(Sold, heard.put)
        for n in range(12_000):
            await bus.emit(Sold(n=n))
    assert heard.qsize() == 12_000


async def test_subscribers_that_publish_in_a_loop_are_stopped(caplog):
    bus = Bus()
    bus.on(Closed, bus.publish)
    bus.publish(Closed())
    assert "publishing in a loop" in caplog.text


async def test_closed_subscriptions_and_handlers_leave_nothing(here):
    class Name(str):
        pass

    name = Name("north")
    kept = weakref.ref(name)
    with (
        here.on("shop.*", Stuck(), shop_id=name),
        here.handle(Order, lambda order: Price(1), shop_id=name),
    ):
        await here.request(Order())
    await here.flush()
    del name
    gc.collect()
    assert kept() is None
    assert here.outlet(Sold).heard == here.remote


def test_the_work_of_a_delivery_or_a_subscribe_ignores_other_subscribers():
    def lines_run(others):
        bus, lines = Bus(), []
        for n in range(others):
            bus.on("shop.*", print, shop_id=f"other{n}")
        bus.publish(Sold())
        previous = sys.gettrace()
        sys.settrace(trace := lambda *args: lines.append(1) or trace)
        try:
            with bus.on("shop.*", bool, shop_id="north"):
                bus.publish(Sold())
        finally:
            sys.settrace(previous)
        return len(lines)

    gc.disable()
    try:
        assert lines_run(1) == lines_run(1000)
    finally:
        gc.enable()
