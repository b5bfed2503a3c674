"""An agent skips the work that nobody would notice, and only that."""

import gc
import weakref
from contextlib import asynccontextmanager

from makaio_adapters import AgentClient, Bus, Toolset
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import Answer, Call, ScriptedModel
from makaio_contracts import Allow, ToolApprove
from tests.core.rig import recorder


@asynccontextmanager
async def unwatched(ran, kind=OpenAIAdapter):
    """A bus with no subscriber, and an adapter whose every turn makes one call."""

    def respond(request):
        return (
            "Paid." if request.messages[-1].role == "tool" else Answer(Call("pay", {"amount": 1}))
        )

    async with (
        ScriptedModel(respond) as model,
        Bus() as bus,
        Toolset(bus, [recorder(ran)]),
        kind(bus, base_url=model.url, model="scripted") as adapter,
    ):
        bus.handle(ToolApprove, lambda call: Allow())
        yield bus, adapter.adapter_id


async def test_a_subjects_only_subscriber_hears_all_of_it():
    async with unwatched([]) as (bus, adapter_id):

        async def heard(*patterns):
            events = []
            subscriptions = [bus.on(pattern, events.append) for pattern in patterns]
            async with AgentClient(bus, adapter_id) as agent:
                await agent.ask("Pay.")
            for each in subscriptions:
                each.close()
            return [f"adapter:openai.{e.subject}" if e.local else e.subject for e in events]

        everything = await heard("*", "adapter:openai.*")
        assert {"agent.complete", "adapter:openai.sdk.event"} <= set(everything)
        for subject in set(everything):
            assert await heard(subject) == [subject] * everything.count(subject)


async def test_a_stopped_agent_is_freed_without_the_collector():
    agents = weakref.WeakSet()

    class Watching(OpenAIAdapter):
        def agent_factory(self, setup):
            agents.add(agent := super().agent_factory(setup))
            return agent

    async with unwatched([], Watching) as (bus, adapter_id):
        gc.disable()
        try:
            async with AgentClient(bus, adapter_id) as client:
                await client.ask("Pay.")
                assert len(agents) == 1
            assert not agents
        finally:
            gc.enable()
