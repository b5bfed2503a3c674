"""`agent_factory` and `init`, as a subclass's author uses them."""

from dataclasses import replace

import pytest

from makaio_adapters import AgentClient, Bus, BusError, Hooks, Respond
from makaio_adapters.openai import (
    OpenAIAdapter,
    OpenAIAgent,
    OpenAIConnectorNamespace,
    SdkEventMessage,
)
from makaio_adapters.stores import MemoryStore
from makaio_adapters.testing import ScriptedModel
from makaio_contracts import GetCapabilities
from tests.core.rig import refusal


class Shop(OpenAIAdapter):
    def __init__(self, bus, model, **options):
        options |= {"adapter_id": "shop", "model": "scripted", "system_prompt": "Usual."}
        super().__init__(bus, base_url=model.url, **options)
        self.made = []

    def agent_factory(self, setup):
        match setup.principal:
            case "ada":
                setup = replace(setup, system_prompt=f"{setup.system_prompt} For Ada.")
            case "guest":
                setup = replace(setup, hooks=Hooks(before_turn=lambda *_: Respond("Sign in.")))
            case "banned":
                raise BusError("banned", "Not for you.")
            case "forgotten":
                return None
        self.made.append((setup.session_id, agent := super().agent_factory(setup)))
        return agent


async def ask(bus, principal, session_id=None):
    start = {"session_id": session_id or principal, "principal": principal}
    async with AgentClient.open(bus, "shop", **start) as agent:
        return (await agent.ask("Hi")).text


@pytest.fixture
async def model():
    async with ScriptedModel(lambda request: request.system) as model:
        yield model


async def test_each_agent_has_what_the_factory_gave_it(model):
    async with Bus() as bus, Shop(bus, model) as shop:
        answers = [await ask(bus, who) for who in ("ada", "guest", "bob")]
    assert answers == ["Usual. For Ada.", "Sign in.", "Usual."]
    assert [(name, type(agent)) for name, agent in shop.made] == [
        (name, OpenAIAgent) for name in ("ada", "guest", "bob")
    ]


async def test_a_session_that_is_loaded_again_comes_from_the_factory(model, tmp_path):
    for _ in range(2):
        async with Bus() as bus, Shop(bus, model, store=f"sqlite:///{tmp_path}/s.db"):
            assert await ask(bus, "ada") == "Usual. For Ada."
    assert len(model.requests[1].messages) == 3


async def test_a_factory_that_refuses_or_fails_stores_nothing(model):
    async with Bus() as bus, Shop(bus, model, store=(store := MemoryStore())):
        assert (await refusal(ask(bus, "banned", "s"))).code == "banned"
        assert "must return" in str(await refusal(ask(bus, "forgotten", "s")))
        assert await store.head("shop", "s") is None
        assert await ask(bus, "bob", "s") == "Usual."


async def test_init_starts_an_adapter_until_it_or_the_bus_is_closed(model):
    async with Bus() as bus:
        shop = Shop(bus, model)
        await shop.init()
        await shop.init()
        assert await ask(bus, "bob") == "Usual."
        await shop.close()
        assert (await refusal(bus.request(GetCapabilities(adapter_id="shop")))).code == "no_handler"
        await shop.init()
        assert await ask(bus, "ada") == "Usual. For Ada."
        assert model.open_connections
    await model.until(lambda: not model.open_connections)


async def test_the_namespace_has_every_event_in_its_envelope(model):
    heard = []
    async with Bus() as bus, Shop(bus, model):
        namespace = OpenAIConnectorNamespace
        namespace.scoped_bus(bus).on(namespace.subjects.sdk_event, heard.append)
        await ask(bus, "bob")
    assert {isinstance(envelope.event, SdkEventMessage) for envelope in heard} == {True}
