import asyncio
import os
import signal

import makaio_redis
import pytest
from makaio_redis import RedisTransport
from redis.asyncio import Redis

from makaio_adapters.bus import Bus, BusError, Gap
from makaio_conformance import AdapterSuite, TransportSuite, create_test_config
from makaio_contracts import ToolProbe


class TestRedis(TransportSuite):
    @pytest.fixture
    def new_transport(self, server):
        return lambda: RedisTransport(server.url)

    @pytest.fixture
    def cut(self, server):
        return server.restart


class TestAgentsOnRedis(AdapterSuite):
    config = create_test_config()

    @pytest.fixture
    def bus_url(self, server):
        return server.url


@pytest.mark.asyncio
async def test_a_wrong_password_is_a_clear_error_that_does_not_show_it(server):
    with pytest.raises(BusError, match=r"Cannot connect to Redis at 127\.0\.0\.1") as caught:
        await Bus(server.url.replace("//", "//me:s3cret@")).__aenter__()
    assert "s3cret" not in str(caught.value)


@pytest.mark.asyncio
async def test_a_message_that_is_no_envelope_is_skipped(server, caplog):
    async with Bus(server.url) as here, Bus(server.url) as there, there.subscribe("*") as events:
        async with Redis.from_url(server.url) as foreign:
            await foreign.publish("makaio.evt._.tool.probe", "junk")
        await here.emit(ToolProbe())
        assert await anext(events) == ToolProbe()
    assert "no envelope" in caplog.text


@pytest.mark.asyncio
async def test_a_frozen_server_is_given_up(server, monkeypatch):
    monkeypatch.setattr(makaio_redis, "QUIET_SECONDS", 0.5)
    async with asyncio.timeout(30), Bus(server.url) as bus, bus.subscribe("*") as events:
        server.process.send_signal(signal.SIGSTOP)
        # One of its threads takes the signal, and the others answer until that one has run.
        await asyncio.to_thread(os.waitpid, server.process.pid, os.WUNTRACED)
        with pytest.raises(BusError, match="was lost"):
            await bus.flush()
        server.process.send_signal(signal.SIGCONT)
        assert await anext(events) == Gap("reconnect")
