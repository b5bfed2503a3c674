"""Options that come from a pydantic settings object."""

import pytest
from pydantic import HttpUrl, NatsDsn, SecretStr

from makaio_adapters import AgentClient, Bus
from makaio_adapters.anthropic import AnthropicAdapter
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import ChatCompletions, ScriptedModel
from makaio_adapters.testing.anthropic import AnthropicMessages


@pytest.mark.parametrize(
    ("kind", "dialect"), [(OpenAIAdapter, ChatCompletions), (AnthropicAdapter, AnthropicMessages)]
)
async def test_secrets_and_urls_are_taken_as_their_text(kind, dialect):
    async with ScriptedModel("Hello.", dialect=dialect()) as model, Bus() as bus:
        options = {"api_key": SecretStr("sk-test"), "headers": {"x-team": SecretStr("blue")}}
        adapter = await bus.enter(kind(bus, base_url=HttpUrl(model.url), model="m", **options))
        async with AgentClient(bus, adapter.adapter_id) as agent:
            assert (await agent.ask("Hi.")).text == "Hello."
        sent = {name.lower(): value for name, value in model.requests[0].headers.items()}
    assert (sent["authorization"], sent["x-team"]) == ("Bearer sk-test", "blue")


@pytest.mark.parametrize(
    ("kind", "dialect"), [(OpenAIAdapter, ChatCompletions), (AnthropicAdapter, AnthropicMessages)]
)
async def test_extra_body_takes_subclasses_of_scalars(kind, dialect):
    class Text(str): ...

    class Ratio(float): ...

    extra = {"metadata": {Text("user_id"): Text("ann")}, "top_p": Ratio(0.5)}
    async with (
        ScriptedModel("Hello.", dialect=dialect()) as model,
        Bus() as bus,
        kind(bus, base_url=model.url, api_key="k", model="m", extra_body=extra) as adapter,
        AgentClient(bus, adapter.adapter_id) as agent,
    ):
        await agent.ask("Hi.")
    sent = model.requests[0].json
    assert (sent["metadata"], sent["top_p"]) == ({"user_id": "ann"}, 0.5)


@pytest.mark.parametrize("option", ["api_key", "base_url"])
async def test_another_type_is_refused_by_name_and_not_shown(option):
    options = {"base_url": "http://127.0.0.1:1/v1", option: b"sk-test"}
    async with Bus() as bus:
        with pytest.raises(TypeError, match=f"{option}.* not bytes") as raised:
            await bus.enter(OpenAIAdapter(bus, **options))
    assert "sk-test" not in str(raised.value)


async def test_a_bus_and_a_store_take_their_urls_from_settings(nats_url, tmp_path):
    class Text(str): ...

    store = SecretStr(f"sqlite:///{tmp_path}/sessions.db")
    async with (
        ScriptedModel("Hello.") as model,
        Bus(NatsDsn(nats_url)) as bus,
        OpenAIAdapter(
            bus, base_url=model.url, model=Text("m"), system_prompt=Text("Be brief."), store=store
        ) as adapter,
        AgentClient(bus, adapter.adapter_id) as agent,
    ):
        assert (await agent.ask(Text("Hi."))).text == "Hello."
    assert (tmp_path / "sessions.db").exists()
