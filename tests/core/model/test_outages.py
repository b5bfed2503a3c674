"""A 5xx that has nothing to do with the request hides nothing from the model."""

from contextlib import suppress

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError
from makaio_adapters.testing import Fail
from tests.core.rig import rig


@pytest.mark.parametrize("failures", range(1, 25))
async def test_an_outage_withholds_nothing_whenever_it_ends(failures):
    script = [Fail(status=503)] * failures + [lambda request: "OK."]
    async with rig(*script) as r, r.agent() as agent:
        sent = []
        while len(r.model.requests) <= failures:
            sent.append(f"ALERT {len(sent)}")
            with suppress(AgentError):
                await agent.ask(sent[-1])
        assert not r.of(c.Withheld) and r.texts() == sent
        assert [each.text for each in r.of(c.MessageDelta)] == ["OK."]
