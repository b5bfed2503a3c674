"""What the transports rely on in openai and anthropic, beyond what those SDKs document.

A failure here names what a new version of an SDK has changed. No request leaves the process.
"""

import json
from contextlib import asynccontextmanager
from functools import cached_property

import anthropic
import httpx2
import openai
import pytest

URL = "http://127.0.0.1/v1"
SDKS = pytest.mark.parametrize("sdk", [openai.AsyncOpenAI, anthropic.AsyncAnthropic])


class Http(httpx2.AsyncClient):
    """Like ours, it has no transport: it overrides `build_request` and `send`."""

    def __init__(self, status=200):
        super().__init__(transport=httpx2.AsyncBaseTransport())
        self.status = status
        self.built, self.sent, self.options = [], [], []

    def build_request(self, method, url, **parts):
        self.built.append(parts)
        return super().build_request(method, url, **parts)

    async def send(self, request, **options):
        self.sent.append(request)
        self.options.append(options)
        if self.status != 200:
            return httpx2.Response(self.status, content=b"refused", request=request)
        return httpx2.Response(200, stream=httpx2.ByteStream(b"not JSON"), request=request)


@asynccontextmanager
async def connected(sdk, status=200, **options):
    http = Http(status)
    async with sdk(**{"base_url": URL, "api_key": "key"} | options, http_client=http) as client:
        yield client, http


async def post(client, path="/chat/completions", body=None, **options):
    return await client.post(
        path,
        cast_to=httpx2.Response,
        options=options,
        stream=True,
        stream_cls=None,
        **({"body": body} if body else {"content": b"as it is"}),
    )


@SDKS
async def test_post_with_content_and_no_stream_cls_gives_the_unread_response(sdk):
    async with connected(sdk) as (client, http):
        response = await post(client)
        assert not response.is_stream_consumed
        assert await response.aread() == b"not JSON"
    assert http.sent[0].content == b"as it is"


@SDKS
async def test_get_with_no_stream_cls_gives_the_unread_response(sdk):
    async with connected(sdk) as (client, _):
        response = await client.get("/m", cast_to=httpx2.Response, stream=True, stream_cls=None)
        assert not response.is_stream_consumed


@SDKS
async def test_build_request_is_given_the_whole_url_content_headers_and_params(sdk):
    async with connected(sdk, default_query={"a": "b"}) as (client, http):
        await post(client, headers={"x-own": "1"}, params={})
    [parts] = http.built
    assert parts["content"] == b"as it is"
    assert httpx2.Headers(parts["headers"])["x-own"] == "1"
    assert httpx2.QueryParams(parts["params"])["a"] == "b"
    assert http.sent[0].url == f"{URL}/chat/completions?a=b"


@SDKS
async def test_the_options_max_retries_timeout_and_follow_redirects_overrule_the_client(sdk):
    async with connected(sdk, status=500, max_retries=2, timeout=5) as (client, http):
        with pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as raised:
            await post(client, max_retries=0, timeout=None, follow_redirects=False)
    assert raised.value.response.content == b"refused"
    [request] = http.sent
    assert set(request.extensions["timeout"].values()) == {None}
    assert http.options[0]["follow_redirects"] is False


async def test_openai_security_chooses_the_api_key_and_never_the_admin_key():
    async with connected(openai.AsyncOpenAI, admin_api_key="admin") as (client, http):
        await post(client, security={"bearer_auth": True})
        await post(client, security={"admin_api_key_auth": True})
    assert [each.headers["authorization"] for each in http.sent] == ["Bearer key", "Bearer admin"]


async def test_openai_default_headers_replaces_all_that_the_environment_adds(monkeypatch):
    class Plain(openai.AsyncOpenAI):
        @cached_property
        def default_headers(self):
            return {"User-Agent": self.user_agent}

    monkeypatch.setenv("OPENAI_ORG_ID", "ambient-org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "ambient-project")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Own: ambient-header")
    for sdk, count in (openai.AsyncOpenAI, 3), (Plain, 0):
        async with connected(sdk) as (client, http):
            await post(client)
        headers = http.sent[0].headers
        assert sum(value.startswith("ambient") for value in headers.values()) == count
        assert headers["user-agent"].endswith(openai.__version__)


async def test_openai_azure_finds_the_deployment_in_the_body():
    async with connected(openai.AsyncAzureOpenAI, api_version="1") as (client, http):
        await post(client, body={"model": "mine"})
    assert http.sent[0].url.path == "/v1/deployments/mine/chat/completions"
    assert json.loads(http.sent[0].content) == {"model": "mine"}


@pytest.mark.parametrize(
    "login", [{"api_key": "secret"}, {"api_key": None, "auth_token": "secret"}]
)
async def test_anthropic_auth_headers_holds_the_credentials_that_are_sent(login):
    async with connected(anthropic.AsyncAnthropic, **login) as (client, http):
        await post(client)
    carrying = {name: value for name, value in http.sent[0].headers.items() if "secret" in value}
    assert carrying
    assert carrying == {name.lower(): value for name, value in client.auth_headers.items()}


async def test_anthropic_default_headers_names_those_from_the_environment(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Own: ambient")
    async with connected(anthropic.AsyncAnthropic) as (client, http):
        assert client.default_headers["X-Own"] == "ambient"
        await post(client)
        await post(client, headers={"x-own": anthropic.omit})
    assert [each.headers.get("x-own") for each in http.sent] == ["ambient", None]


async def test_anthropic_sends_a_key_as_the_authorization_header_unless_it_is_omitted():
    async with connected(anthropic.AsyncAnthropic, api_key="unused") as (client, http):
        await post(client, headers={"authorization": "Bearer key"})
        await post(client, headers={"authorization": anthropic.omit})
    assert [each.headers.get("authorization") for each in http.sent] == ["Bearer key", None]
    assert not any("unused" in value for each in http.sent for value in each.headers.values())
