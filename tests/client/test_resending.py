"""A client on NATS resends only the requests that are safe to resend."""

import asyncio

import pytest

import makaio_contracts as c
from makaio_adapters import BusError
from makaio_adapters.client import whole
from tests.core.rig import refusal, rig


@pytest.mark.parametrize("code", ["timeout", "connection_lost", "storage"])
async def test_an_interrupt_that_may_have_been_acted_on_is_sent_once(code, nats_url):
    async with rig(url=nats_url) as r, r.agent() as agent:
        seen = []

        def fail(request):
            seen.append(request)
            raise BusError(code, "It may have been acted on.")

        r.bus.handle(c.Interrupt, fail, 1, adapter_id=r.id)
        assert (await refusal(agent.interrupt())).code == code
        assert len(seen) == 1


@pytest.mark.timeout(30)
async def test_a_read_that_gets_no_reply_is_sent_again_early(nats_url, monkeypatch):
    monkeypatch.setattr(whole, "_FIRST_TRY_SECONDS", 0.05)
    async with rig(url=nats_url) as r, r.agent() as agent:
        seen = []

        async def lose_the_first(request):
            seen.append(request)
            # The second takes longer than a first try may, and is still waited for.
            await asyncio.sleep(0.1 if seen[1:] else 3600)

        r.bus.handle(c.GetHistory, lose_the_first, 1, adapter_id=r.id)
        assert (await agent.history()).messages == []
        assert len(seen) == 2
