"""Addresses, keys, clients and the list of models."""

import socket

import anthropic
import pytest

from makaio_adapters import AgentError
from makaio_adapters.anthropic import DEFINITION
from makaio_adapters.core.adapter.discovery import find_adapter
from makaio_adapters.testing import Answer, Fail, Hold, Raw, ScriptedModel
from makaio_contracts import ListModels, ModelInfo


async def headers_sent(rig, **options):
    await (await rig.agent("Hi.", adapter=await rig.adapter(**options))).ask("Hi")
    return rig.model.requests[-1].headers


async def failure(rig, *steps, **options):
    agent = await rig.agent(*steps, adapter=await rig.adapter(**options))
    with pytest.raises(AgentError) as caught:
        await agent.ask("Hi")
    return caught.value


@pytest.fixture
def ambient(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "ambient-key")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "ambient-token")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: ambient-a\nAuthorization: ambient-b")


@pytest.mark.parametrize("key", [None, "sk-given"])
async def test_the_environments_secrets_stay_away_from_another_address(rig, ambient, key):
    headers = await headers_sent(rig, api_key=key)
    assert headers.get("Authorization") == (key and f"Bearer {key}")
    assert "ambient" not in repr(headers) and "anthropic-version" in headers


async def test_the_environments_secrets_go_to_its_address(rig, ambient, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", rig.model.url)
    for base_url in (None, rig.model.url + "/v1/"):
        headers = await headers_sent(rig, base_url=base_url, api_key=None)
        assert (headers["Authorization"], headers["X-Team"]) == ("Bearer ambient-key", "ambient-a")


async def test_a_missing_key_is_found_before_any_request(rig, monkeypatch):
    # The scripted model stands in for Anthropic's own address.
    monkeypatch.setattr("makaio_adapters.anthropic.transport.HOME", rig.model.url)
    with pytest.raises(ValueError, match="set ANTHROPIC_API_KEY"):
        await rig.adapter(base_url=None, api_key=None)


async def test_a_server_that_wanted_a_key_is_explained(rig):
    assert "pass api_key" in str(await failure(rig, Fail("auth"), api_key=None))


async def test_secrets_in_headers_are_sent_and_never_shown(rig, monkeypatch):
    monkeypatch.setenv("PASS", "from-a-variable")
    headers = {"X-Api-Key": "given-key", "X-Pass": "env:PASS", "anthropic-beta": "some-beta"}
    echo = Fail("auth", "given-key from-a-variable some-beta")
    assert "[redacted] [redacted] some-beta" in str(await failure(rig, echo, headers=headers))
    assert rig.model.requests[0].headers["X-Pass"] == "from-a-variable"


async def test_a_callers_client_neither_retries_nor_redirects_and_stays_open(rig):
    other = await rig.enter(ScriptedModel(dialect=rig.model.dialect))
    client = await rig.enter(anthropic.AsyncAnthropic(base_url=rig.model.url, api_key="sk-theirs"))
    assert (await headers_sent(rig, client=client))["Authorization"] == "Bearer sk-theirs"
    assert "No: [redacted]" in str(await failure(rig, Fail(message="No: sk-theirs"), client=client))
    moved = Raw(status=307, headers={"Location": other.url + "/v1/messages"})
    assert "redirects" in str(await failure(rig, moved, client=client))
    await rig.latest.close()
    assert (len(rig.model.requests), other.requests, client.is_closed()) == (3, [], False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": "localhost:8080"}, "is not like"),
        ({"api_key": "env:NO_SUCH_KEY"}, "NO_SUCH_KEY"),
        ({"client": object()}, "AsyncAnthropic"),
    ],
)
async def test_bad_options(rig, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await rig.adapter(**options)


async def test_a_refused_connection(rig):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert (await failure(rig, base_url=url)).category == "network"


async def test_no_pool_holds_streams_back(rig):
    hold, adapter = Hold(), await rig.adapter()
    rig.model.add(lambda request: Answer("H", hold, "i."))
    for _ in range(110):
        await rig.agent(adapter=adapter, tools=(), initial_message="Hi")
    await rig.model.until(lambda: rig.model.open_streams == 110)
    hold.release()


async def test_models(rig):
    rig.model.models = [
        ModelInfo(name="a", friendly_name="A", context_window_size=200_000, max_output_tokens=64),
        ModelInfo(name="b", friendly_name="B"),
    ]
    listed = await rig.bus.request(ListModels(adapter_id=(await rig.adapter()).adapter_id))
    assert listed.models == rig.model.models


def test_the_entry_point():
    assert find_adapter("anthropic") == (DEFINITION, {})
