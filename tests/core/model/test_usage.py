"""Every attempt that reports usage is counted, whatever becomes of it."""

import asyncio

import pytest

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Bus, Hooks
from makaio_adapters.core import Adapter, Connector, ProviderError

USAGE = c.TokenUsage(input_tokens=1000, output_tokens=10, total_tokens=1010)


class Metered(Connector):
    """Reports usage, and then does what the next of its steps says."""

    name = provider = origin = default_model = "metered"

    def __init__(self, *steps):
        self.steps, self.hanging = list(steps), asyncio.Event()

    async def stream(self, request, draft):
        draft.usage, step = USAGE, self.steps.pop(0)
        if step == "fail":
            raise ProviderError("network", "Cut.")
        if step == "hang":
            self.hanging.set()
            await asyncio.Future()
        draft.text(step)
        draft.finish()


@pytest.mark.parametrize(
    "steps", [("fail", "fail", "ok"), ("fail", "fail", "fail"), ("fail", "hang"), ("hook fails",)]
)
async def test_a_turn_counts_every_attempt(steps):
    connector, events = Metered(*steps), []
    hooks = Hooks(after_turn=lambda ctx, text: 1 / 0 if text == "hook fails" else None)
    async with Bus() as bus, Adapter(bus, connector, retry_delay=0, hooks=hooks) as adapter:
        bus.on(c.Usage, events.append)
        async with AgentClient(bus, adapter.adapter_id) as agent:
            sent = await agent.send("go")
            if "hang" in steps:
                await connector.hanging.wait()
                await agent.interrupt()
            try:
                reply = await agent.wait(sent)
            except AgentError as error:
                reply = error.reply
            total = (await agent.history()).usage
    announced = sum(event.total_tokens for event in events)
    assert reply.usage.total_tokens == total.total_tokens == announced == 1010 * len(steps)


async def test_infer_counts_every_attempt():
    async with Bus() as bus, Adapter(bus, Metered("fail", "ok"), retry_delay=0) as adapter:
        answer = await bus.request(c.Infer(adapter_id=adapter.adapter_id, prompt="go"))
    assert answer.usage.total_tokens == 2020
