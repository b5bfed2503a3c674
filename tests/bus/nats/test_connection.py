"""URLs, logins, TLS and clusters. The bus and the JetStream store connect alike."""

import asyncio
import signal
import socket
import ssl
import subprocess
import sys

import pytest

from makaio_adapters import Toolset
from makaio_adapters.bus import Bus, BusError, Gap
from makaio_adapters.stores import JetStreamStore, StoreError
from makaio_adapters.tools import registry
from tests.bus.cluster import running_cluster
from tests.bus.relay import Relay
from tests.bus.shop import Order, Price, Quote, Sold
from tests.nats import NatsServer
from tests.servers import find_program
from tests.stores.helpers import opened

REFUSED = BusError, StoreError


@pytest.fixture(params=["bus", "store"])
def connect(request):
    async def connect(url, **options):
        try:
            if request.param == "bus":
                async with Bus(url, **options) as bus:
                    await bus.flush()
            else:
                async with opened(JetStreamStore(url, **options)) as store:
                    await store.leases()
        finally:
            assert asyncio.all_tasks() == {asyncio.current_task()}

    return connect


@pytest.fixture
def dead_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


async def test_an_unreachable_server_is_a_clear_error_without_the_password(connect, dead_address):
    with pytest.raises(REFUSED, match=f"Cannot connect to NATS at nats://{dead_address}") as error:
        await connect(f"nats://me:s3cret,s3cret/s3cret@{dead_address}")
    assert "s3cret" not in str(error.value)


async def test_any_one_of_several_servers_will_do(connect, dead_address, nats_url):
    await connect([f"nats://{dead_address}", nats_url])
    await connect(f"{nats_url}, nats://{dead_address}")
    await connect(f"{nats_url},{dead_address},")


async def test_a_frozen_server_is_passed_over(connect, nats_url, tmp_path, monkeypatch):
    with NatsServer(tmp_path) as frozen:
        frozen.process.send_signal(signal.SIGSTOP)
        monkeypatch.setattr("random.sample", lambda servers, size: servers)
        for urls in ([frozen.url, nats_url], [nats_url, frozen.url]):
            await connect(urls, connect_timeout=0.5)


async def test_a_password(connect, tmp_path):
    with NatsServer(tmp_path, 'authorization { user: me, password: "a,b@/#c" }') as server:
        await connect(server.url, user="me", password="a,b@/#c")
        for password in ("a,b@/#c", "a%2Cb%40%2F%23c"):
            await connect(server.url.replace("//", f"//me:{password}@"))
        # The server's own words can be lost to the reset that follows them.
        with pytest.raises(REFUSED, match=r"Cannot connect.*credentials"):
            await connect(server.url, user="me", password="wrong")


async def test_a_token(connect, tmp_path):
    with NatsServer(tmp_path, "authorization { token: sesame }") as server:
        await connect(server.url, token="sesame")
        await connect(server.url.replace("//", "//sesame@"))


async def test_a_creds_file_names_the_package_that_it_needs(connect, nats_url, monkeypatch):
    monkeypatch.setitem(sys.modules, "nkeys", None)
    with pytest.raises(ImportError, match="pip install nkeys"):
        await connect(nats_url, user_credentials="user.creds")


async def test_tls(connect, tmp_path, nats_url):
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    command = [find_program("openssl"), *f"{make} {files}".split()]
    await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, check=True, capture_output=True)
    with NatsServer(tmp_path, 'tls { cert_file: "cert.pem", key_file: "key.pem" }') as server:
        url = server.url.replace("nats:", "tls:")
        await connect(url, tls=ssl.create_default_context(cafile=tmp_path / "cert.pem"))
        with pytest.raises(REFUSED, match="certificate"):
            await connect(url)
    with pytest.raises(REFUSED, match="secure connection"):
        await connect(nats_url.replace("nats:", "tls:"))


async def test_a_request_waits_for_a_handler_that_is_moving_in_a_cluster(tmp_path):
    with running_cluster(tmp_path, 2) as (one, two):
        async with (
            Relay(two) as relay,
            Bus(one.url) as here,
            Bus(relay.url) as there,
            there.subscribe(Sold) as events,
        ):
            there.handle(Quote, lambda quote: Price(1))
            there.handle(Order, lambda order: Price(2), shop_id="north")
            assert await here.request(Quote()) == Price(1)
            relay.cut()
            with pytest.raises(BusError):
                await here.request(Order(shop_id="nowhere"), timeout=0.5)
            asking = asyncio.create_task(here.request(Order()))
            await here.flush()
            relay.mend()
            assert await asking == Price(2)
            assert await anext(events) == Gap("reconnect")


async def test_no_toolset_expires_while_this_bus_is_cut_off(nats_server, monkeypatch):
    monkeypatch.setattr(registry, "PROBE_SECONDS", 0)
    async with Relay(nats_server) as relay, Bus(relay.url) as bus, Bus(nats_server.url) as worker:
        known = await registry.ToolRegistry.of(bus)
        async with bus.subscribe("tool.registryChanged") as announcements:
            await worker.enter(Toolset(worker, name="far"))
            await anext(announcements)
        relay.cut()
        with pytest.raises(BusError):
            await bus.request(Quote(), timeout=0.1)
        assert not bus.connected
        for _ in range(registry.MISSED_HEARTBEATS + 1):
            known._ticker.cancel()
            known._tick()
        assert known.toolsets() == {"far"}
