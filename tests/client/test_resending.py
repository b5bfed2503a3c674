"""A client on NATS resends only the requests that are safe to resend."""

import pytest

import makaio_contracts as c
from makaio_adapters import BusError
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
