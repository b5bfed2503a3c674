"""Sets up the OpenAI SDK's client, the caller's or our own, as a transport."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

import httpx2
import msgspec
import openai

from makaio_adapters.core.connector.http import HttpClient, SdkTransport
from makaio_contracts.base import Json

from .endpoint import Endpoint

T = TypeVar("T")


def callers_transport(client: openai.AsyncOpenAI, headers: Mapping[str, str]) -> SdkTransport:
    """Sends requests through an SDK client that belongs to the caller."""
    kind = _AzureTransport if isinstance(client, openai.AsyncAzureOpenAI) else SdkTransport
    return kind(client, _options(headers), owned=False)


def own_transport(endpoint: Endpoint, key: str | None, headers: Mapping[str, str]) -> SdkTransport:
    """Sends requests through a client of our own, made for one endpoint."""
    unsigned = {} if key else {"Authorization": openai.omit}
    options = _options({**unsigned, **headers})
    # Neither is used, but for each request the SDK would make a UUID and deep-copy a default.
    options |= {"idempotency_key": "unused", "post_parser": openai.not_given}
    return SdkTransport(_Client(endpoint, key), options, owned=True, url=cache(endpoint.at))


def _options(headers: Mapping[str, Any]) -> dict[str, Any]:
    # As in the SDK's own chat methods: send the API key, and never an admin key.
    return {"headers": headers, "security": {"bearer_auth": True}}


class _AzureTransport(SdkTransport):
    async def post(self, path: str, body: bytes, headers: Json | None = None) -> httpx2.Response:
        # Azure's client reads the deployment from the body, so it needs that decoded.
        return await self._send(self.client.post, path, headers, body=msgspec.json.decode(body))


class _Built(NamedTuple):
    options: object
    url: httpx2.URL
    headers: httpx2.Headers


class _Client(openai.AsyncOpenAI):
    """The SDK's client for one fixed key, without the work that it would repeat for each request.

    tests/release/test_sdk_members.py checks the SDK's private members that this relies on.
    """

    def __init__(self, endpoint: Endpoint, key: str | None) -> None:
        self._http = HttpClient(endpoint.url)
        super().__init__(
            base_url=endpoint.address,
            # Never blank, or the SDK would look for a key in the environment.
            api_key=key or "unused",
            http_client=self._http,
        )
        # Or each of the first requests would look it up on a thread that outlives the adapter.
        self._platform = "Unknown"
        # The SDK's own headers include the organisation and others from OPENAI_* variables.
        json = "application/json"
        plain = {"Accept": json, "Content-Type": json, "User-Agent": self.user_agent}
        self._defaults = {**(super().default_headers if endpoint.is_openai else plain)}
        self._last: _Built | None = None

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The SDK's own only for OpenAI's address."""
        return self._defaults

    def _build_request(self, options: Any, **more: Any) -> httpx2.Request:
        """Use the URL and the headers that the SDK last made, if it made them for these options."""
        if options.content is None:
            return super()._build_request(options, **more)
        last, wanted = self._last, (options.url, options.headers)
        if last and last.options == wanted:
            body = httpx2.ByteStream(options.content)
            return httpx2.Request(options.method, last.url, headers=last.headers, stream=body)
        request = super()._build_request(options, **more)
        self._last = _Built(wanted, request.url, request.headers)
        return request

    # The SDK's versions of these are for credentials that expire, and each runs an import.

    @property
    def custom_auth(self) -> None:
        """There is none."""

    async def _prepare_options(self, options: T) -> T:
        return options

    async def _prepare_request(self, request: httpx2.Request) -> None:
        pass

    async def _send_request(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        return await self._http.send(request)
