"""Two replicas, on a store that fails, loses acknowledgements and forgets who is alive."""

import asyncio
import random
from contextlib import AsyncExitStack, suppress

import pytest

from makaio_adapters import AgentError, Bus
from makaio_adapters.bus import BusError
from makaio_adapters.ids import now
from makaio_adapters.stores import StoreError
from makaio_adapters.testing.dialect import check_history
from makaio_contracts import Deny, ToolApprove
from tests.crash.rig import App


class Unreliable:
    def __init__(self, store, dice):
        self._store = store
        self._dice = dice
        self.odds = 0.08

    def __getattr__(self, name):
        return getattr(self._store, name)

    def _fail_sometimes(self):
        if self._dice.random() < self.odds:
            raise StoreError("bad luck")

    async def append(self, head, batch):
        self._fail_sometimes()
        await self._store.append(head, batch)
        self._fail_sometimes()

    async def read(self, *where):
        self._fail_sometimes()
        return await self._store.read(*where)

    async def leases(self):
        return {} if self._dice.random() < 4 * self.odds else await self._store.leases()


@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_no_effect_is_repeated_and_no_message_is_lost(site, nats_url):
    dice, apps = random.Random(1), []
    async with AsyncExitStack() as stack:
        for _ in range(2):
            bus = await stack.enter_async_context(Bus(nats_url))
            store = Unreliable(await stack.enter_async_context(site.store()), dice)
            bus.handle(ToolApprove, site.approve)
            await stack.enter_async_context(site.toolset(bus))
            await stack.enter_async_context(site.adapter(bus, store, unload_after=0.05))
            apps.append(App(site, bus, store))

        async def talk(session_id):
            acknowledged = []
            for n in range(8):
                with suppress(BusError):
                    agent = await dice.choice(apps).open(session_id)
                    text = f"pay {session_id}-{n}"
                    await agent.send(text, message_id=text)
                    acknowledged.append(text)
                await asyncio.sleep(dice.random() / 20)
            return acknowledged

        sent = await asyncio.gather(*(talk(str(n)) for n in range(8)))
        for app in apps:
            app.store.odds = 0
        await asyncio.gather(*(check(apps[0], str(n), texts) for n, texts in enumerate(sent)))
    assert len(site.effects) == len(set(site.effects)) > 0


async def check(app, session_id, acknowledged):
    agent = await app.open(session_id)
    while (history := await agent.history()).status != "idle":
        for approval in history.approvals:
            assert approval.kind == "outcome_unknown"
            await asyncio.sleep((approval.not_before + 10 - now()) / 1000)
            with suppress(BusError):
                await agent.resolve(approval.approval_id, Deny())
        await asyncio.sleep(0.03)
    for text in acknowledged:
        try:
            reply = await agent.wait(text)
        except AgentError as error:
            reply = error.reply
            assert (reply.outcome, error.category) == ("error", "storage")
        happened = text.split()[1] in app.site.effects
        claims = [call.success or "may have run" in call.result for call in reply.tool_calls]
        assert any(claims) or not happened, "An effect went unreported."
        assert happened or not any(call.success for call in reply.tool_calls)
    assert (await agent.ask("hello")).text == "done"
    check_history((await agent.history()).messages)
