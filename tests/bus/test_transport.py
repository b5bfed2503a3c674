"""What a bus does for any transport: finding it, and surviving its faults."""

import asyncio

import pytest

from makaio_adapters.bus import Bus, BusError, Gap, outbox
from tests.bus.local import Broker, Local
from tests.bus.shop import Price, Quote, Sold, Stuck


def make_local(url, *, colour="red"):
    return Local(Broker())


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package that has the scheme `local`."""
    (info := tmp_path / "local-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: local\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[makaio.transports]\nlocal = tests.bus.test_transport:make_local\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


async def test_a_scheme_names_an_installed_transport(installed):
    async with Bus("LOCAL://host", colour="blue", prefix="team") as bus:
        assert (bus.remote, bus.connected, bus.max_payload) == (True, True, 1024 * 1024)


@pytest.mark.parametrize(
    ("url", "options", "error", "words"),
    [
        ("amqp://me:s3cret@host", {}, ValueError, "'amqp', is unknown. Known: local, nats, .*tls"),
        ("local://host", {"user": "me"}, TypeError, "local transport.*'user'"),
        ("local://host", {"max_payload": 99_999}, TypeError, "local transport.*'max_payload'"),
        (["nats://a", "local://b"], {}, ValueError, "Only NATS takes a list"),
        ("nats://host", {"pasword": "s3cret"}, TypeError, "Did you mean 'password'"),
        (Local(Broker()), {"user": "me"}, TypeError, "user only with a URL"),
        (None, {"user": "me"}, TypeError, "user only with a URL"),
        (Local, {}, TypeError, "a URL or a Transport"),
        (5, {}, TypeError, "a URL or a Transport"),
    ],
)
def test_what_does_not_apply_is_refused(installed, url, options, error, words):
    with pytest.raises(error, match=words) as caught:
        Bus(url, **options)
    assert "s3cret" not in str(caught.value)


async def test_a_bare_address_is_nats(nats_url):
    async with Bus(nats_url.removeprefix("nats://")) as bus:
        assert bus.connected


@pytest.mark.parametrize("fault", [KeyError, asyncio.CancelledError])
@pytest.mark.parametrize("method", ["deliver", "subscribe", "unsubscribe", "send", "flush"])
async def test_a_fault_in_a_transport_is_logged_and_the_bus_recovers(method, fault, caplog):
    broker = Broker()
    faulty = Local(broker)

    def fail_once(*arguments):
        delattr(faulty, method)
        raise fault("bug")

    async with Bus(faulty) as here, Bus(Local(broker)) as there, here.subscribe(Sold) as events:
        leaving = here.handle(Quote, Stuck())
        await here.flush()
        setattr(faulty, method, fail_once)
        leaving.close()
        here.handle(Quote, lambda quote: Price(1))
        await here.emit(Sold())
        await there.emit(Sold())
        while await anext(events) != Gap("reconnect"):
            pass
        await here.flush()
        assert await there.request(Quote()) == Price(1)
    assert "The bus's transport failed" in caplog.text
    assert fault.__name__ in caplog.text


async def test_a_transport_that_hangs_cannot_hold_the_bus(monkeypatch, caplog):
    monkeypatch.setattr(outbox, "CONNECT_TIMEOUT", 0.01)
    monkeypatch.setattr(outbox, "CLOSE_TIMEOUT", 0.01)
    hanging = Local(Broker())
    hanging.name, hanging.connect, hanging.close = "Slow", Stuck(), asyncio.Future
    with pytest.raises(BusError, match="Cannot connect to Slow: TimeoutError"):
        await Bus(hanging).__aenter__()
    assert "did not close" in caplog.text


async def test_a_handler_that_replaces_a_busy_one_shares_its_cancellations():
    broker = Broker()
    async with Bus(Local(broker)) as here, Bus(Local(broker)) as there:
        callers, handlers = [], [Stuck(), Stuck()]
        for handler in handlers:
            with there.handle(Quote, handler):
                await there.flush()
                callers.append(asyncio.create_task(here.request(Quote())))
                await handler.started.wait()
        for caller, handler in zip(callers, handlers, strict=True):
            caller.cancel()
            await handler.cancelled.wait()
