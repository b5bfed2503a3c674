"""What only a network can do to a bus."""

import asyncio
import json
import signal
from contextlib import contextmanager
from contextvars import ContextVar

import nats
import pytest

from makaio_adapters.bus import Bus, BusError, Gap, NoHandlerError
from makaio_adapters.bus.tracing import Tracer
from makaio_contracts import MessageDelta
from tests.bus.relay import Relay
from tests.bus.shop import Order, Price, Quote, Sold, Stuck, agent_event, settle, take
from tests.nats import NatsServer


@pytest.fixture
async def buses(nats_url):
    async with Bus(nats_url) as here, Bus(nats_url) as there:
        yield here, there


@pytest.fixture
async def foreign(nats_url):
    async with await nats.connect(nats_url) as connection:
        yield connection


async def code_of(request):
    with pytest.raises(BusError) as caught:
        await request
    return caught.value.code


async def test_local_handlers_come_first_and_are_asked_once(here, there):
    asked = []
    here.handle(
        Quote, lambda quote: asked.append(quote) or (quote.item == "own" and Price(1)) or None
    )
    with pytest.raises(NoHandlerError):
        await here.request(Quote())
    there.handle(Quote, lambda quote: Price(2))
    await there.flush()
    assert await here.request(Quote(item="own")) == Price(1)
    assert [await here.request(Quote()) for _ in range(20)] == [Price(2)] * 20
    assert len(asked) == 22


async def test_replicas_share_requests(here, there, nats_url):
    third, calls = await here.enter(Bus(nats_url)), []
    for n, bus in enumerate([there, third]):
        bus.handle(Order, lambda order, n=n: calls.append(n) or Price(n), shop_id="north")
        await bus.flush()
    await asyncio.gather(*(here.request(Order()) for _ in range(60)))
    assert (len(calls), set(calls)) == (60, {0, 1})


async def test_a_request_that_meets_a_leaving_replica_goes_to_another(here, there, nats_url):
    staying, calls = await here.enter(Bus(nats_url)), []
    staying.handle(Quote, lambda quote: calls.append(quote) or Price(1))
    leaving = there.handle(Quote, lambda quote: leaving.close() or calls.append(quote) or Price(1))
    await settle(staying, there)
    assert await asyncio.gather(*(here.request(Quote()) for _ in range(50))) == [Price(1)] * 50
    assert (len(calls), leaving.closed) == (50, True)


async def test_flush_is_a_barrier(here, there):
    for n in range(200):
        with there.handle(Order, lambda order: Price(1), shop_id=f"s{n}"):
            await there.flush()
            await here.request(Order(shop_id=f"s{n}"))


async def test_a_reply_never_overtakes_earlier_events(here, there):
    heard = []

    def answer(quote):
        for _ in range(200):
            there.publish(agent_event(MessageDelta, text="x"))
        return Price(1)

    here.on(MessageDelta, heard.append)
    there.handle(Quote, answer)
    await there.flush()
    await here.request(Quote())
    assert len(heard) == 200


async def test_the_server_is_asked_for_one_key_and_only_while_it_is_wanted(here, foreign):
    async def wanted(subject):
        try:
            await foreign.request(subject, b"{}", timeout=0.1)
        except nats.errors.NoRespondersError:
            return False
        except TimeoutError:
            return True

    async with here.subscribe("agent.*", agent_id="mine"):
        assert not await wanted("makaio.evt.other.agent.idle")
        assert await wanted("makaio.evt.mine.agent.idle")
    await here.flush()
    assert not await wanted("makaio.evt.mine.agent.idle")


async def test_prefixes_keep_buses_apart(here, nats_url):
    here.handle(Quote, lambda quote: Price(1))
    await here.flush()
    async with Bus(nats_url, prefix="other.team") as other:
        assert await code_of(other.request(Quote())) == "no_handler"
        async with other.subscribe(Sold) as events, Bus(nats_url, prefix="other.team") as peer:
            await peer.emit(Sold(n=1))
            assert await anext(events) == Sold(n=1)


async def test_trace_context_crosses_and_counts_against_the_limit(nats_url):
    trace = ContextVar("trace", default="none")

    class Carrier(Tracer):
        def inject(self):
            return {"traceparent": trace.get()}

        @contextmanager
        def attach(self, headers):
            trace.set(headers["traceparent"])
            yield

    async with Bus(nats_url, tracer=Carrier()) as here, Bus(nats_url, tracer=Carrier()) as there:
        there.handle(Quote, lambda quote: Price(1, trace.get()))
        await there.flush()
        trace.set("00-" + "a" * 100)
        almost = Quote(item="x" * (here.max_payload - 100))
        assert await code_of(here.request(almost)) == "payload_too_large"
        assert (await here.request(Quote())).note == trace.get()


async def test_a_smaller_server_limit_is_the_limit(tmp_path):
    with NatsServer(tmp_path, "max_payload: 16KB") as server:
        async with Bus(server.url) as here, Bus(server.url) as there:
            assert here.max_payload == 16_384
            async with there.subscribe("*") as events:
                here.publish(agent_event(MessageDelta, text="x" * 20_000))
                here.publish(Sold(extra={str(n): n for n in range(9000)}))
                assert [event.clipped for event in await take(events, 2)] == [True, True]


@pytest.mark.parametrize(
    ("key", "body"),
    [
        ("north", b"{not json"),
        ("north", b""),
        ("north", b"[]"),
        ("north", b'{"shopId": "\xff"}'),
        ("north", b'{"shopId": 1}'),
        ("north", b'{"shop": "north"}'),
        ("south", b'{"shopId": "north"}'),
    ],
)
async def test_a_foreign_clients_bad_request_gets_an_error(here, foreign, key, body):
    for shop in ("north", "south"):
        here.handle(Order, lambda order: Price(7), shop_id=shop)
    await here.flush()
    reply = await foreign.request(f"makaio.rpc.{key}.shop.order", body, timeout=30)
    assert json.loads(reply.data)["$error"]["code"] == "invalid_payload"
    reply = await foreign.request("makaio.rpc.north.shop.order", b"{}", timeout=30)
    assert json.loads(reply.data) == {"cents": 7}


async def test_a_foreign_clients_bad_events_are_logged(here, nats_server, caplog):
    async with here.subscribe("*") as events:
        _, writer = await asyncio.open_connection("127.0.0.1", nats_server.port)
        writer.write(b'CONNECT {"verbose": false}\r\n')
        for subject, body in [
            (b"shop.sold", b"{"),
            (b"shop.sold", b'{"n": "one"}'),
            (b"shop.unheard_of", b"{}"),
            (b"shop.quote", b"{}"),
            (b"shop.\xff", b"{}"),
            (b"shop.sold", b'{"n": 1}'),
        ]:
            writer.write(b"PUB makaio.evt.north.%s %d\r\n%s\r\n" % (subject, len(body), body))
        assert await anext(events) == Sold(n=1)
        writer.close()
    assert caplog.text.count("Ignored") == 5


async def test_only_a_request_with_an_inbox_is_served(here, foreign):
    asked = []
    here.handle(Quote, lambda quote: asked.append(quote.item) or Price(1))
    await here.flush()
    for reply in ("", "makaio.evt._.shop.sold", "_INBOX.*", "_INBOX." + "x" * 600):
        await foreign.publish("makaio.rpc._.shop.quote", b'{"item": "bad"}', reply=reply)
    await foreign.request("makaio.rpc._.shop.quote", b"{}", 30, headers={"Makaio-Timeout-Ms": "?"})
    assert asked == ["tea"]


async def test_a_deadline_holds_without_the_caller(here, foreign):
    here.handle(Quote, stuck := Stuck())
    await here.flush()
    headers = {"Makaio-Timeout-Ms": "20"}
    reply = await foreign.request("makaio.rpc._.shop.quote", b"{}", 30, headers=headers)
    assert json.loads(reply.data)["$error"]["code"] == "timeout"
    assert stuck.cancelled.is_set()


async def test_a_foreign_handlers_answers(here, foreign):
    async def echo(message):
        await foreign.publish(message.reply, json.loads(message.data)["item"].encode())

    await foreign.subscribe("makaio.rpc._.shop.quote", cb=echo)
    await settle(foreign, foreign)
    assert await here.request(Quote(item='{"cents": 2}')) == Price(2)
    assert await code_of(here.request(Quote(item=' { "$error": {"code": "no"} }'))) == "no"
    for junk in ("", "{", '{"$error": 1}', '{"cents": "2"}'):
        assert await code_of(here.request(Quote(item=junk))) == "invalid_reply"


async def test_closing_lets_replies_and_events_out(here, there):
    there.handle(Quote, finishing := Stuck())
    there.handle(Order, endless := Stuck(), shop_id="north")
    await there.flush()
    async with here.subscribe(MessageDelta) as events:
        quote, order = (asyncio.create_task(here.request(m)) for m in (Quote(), Order()))
        await endless.started.wait()
        there.publish(agent_event(MessageDelta, text="last"))
        closing = asyncio.create_task(there.close())
        asyncio.get_running_loop().call_later(0.05, finishing.release.set)
        assert await quote == Price(1)
        assert await code_of(order) == "connection_lost"
        assert (await anext(events)).text == "last"
        await closing


async def test_a_restart(here, there, nats_server):
    there.handle(Quote, stuck := Stuck())
    there.handle(Order, lambda order: Price(2), shop_id="north")
    here.handle(Order, lambda order: Price(3), shop_id="local")
    async with there.subscribe(Sold) as events:
        in_flight = asyncio.create_task(here.request(Quote()))
        await stuck.started.wait()
        nats_server.stop()
        assert await code_of(in_flight) == "connection_lost"
        assert await code_of(here.request(Quote(), timeout=0.05)) == "disconnected"
        assert await here.request(Order(shop_id="local")) == Price(3)
        await here.emit(agent_event(MessageDelta, text="no error"))
        nats_server.start()
        assert await here.request(Order()) == Price(2)
        assert await anext(events) == Gap("reconnect")
        await here.emit(Sold(n=1))
        assert await anext(events) == Sold(n=1)
    stuck.release.set()
    assert stuck.calls == 1


async def test_a_publisher_that_had_to_drop_events_says_so(here, there):
    elsewhere = []
    there.on("agent.*", print, on_gap=elsewhere.append)
    async with there.subscribe(Sold, n=9) as events:
        for n in range(10):
            here.publish(Sold(n=n, note="x" * 7_000_000))
        gap, last = await take(events, 2)
    assert (gap, last.n, elsewhere) == (Gap("publisher"), 9, [])


async def test_a_publisher_that_alone_reconnects_says_so(there, nats_server):
    there.handle(Quote, stuck := Stuck())
    async with (
        Relay(nats_server) as relay,
        Bus(relay.url) as here,
        there.subscribe(Sold) as events,
    ):
        await here.emit(Sold(n=1))
        in_flight = asyncio.create_task(here.request(Quote()))
        await stuck.started.wait()
        relay.cut()
        assert await code_of(in_flight) == "connection_lost"
        stuck.release.set()
        await here.emit(Sold(n=2))
        relay.mend()
        assert await take(events, 3) == [Sold(n=1), Gap("publisher"), Sold(n=2)]


async def test_a_silent_server_is_noticed_and_cannot_block_closing(nats_server):
    async with Bus(nats_server.url, ping_interval=0.2, connect_timeout=0.2) as bus:
        nats_server.process.send_signal(signal.SIGSTOP)
        big = Quote(item="x" * 8_000_000)
        codes = await asyncio.gather(*(code_of(bus.request(big)) for _ in range(3)))
    assert set(codes) <= {"connection_lost", "disconnected"}
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_bus_that_was_not_entered_says_so(nats_url):
    with pytest.raises(BusError, match="async with"):
        await Bus(nats_url).request(Quote())
