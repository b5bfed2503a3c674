"""Sets up the OpenAI SDK's client, the caller's or our own, as a transport."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import httpx2
import msgspec
import openai

from makaio_adapters.core.connector.http import HttpClient, SdkTransport
from makaio_contracts.base import Json

from .endpoint import Endpoint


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


class _Client(openai.AsyncOpenAI):
    def __init__(self, endpoint: Endpoint, key: str | None) -> None:
        http = HttpClient(endpoint.url)
        super().__init__(
            base_url=endpoint.address,
            # Never blank, or the SDK would look for a key in the environment.
            api_key=key or "unused",
            http_client=http,
        )
        # Or each of the first requests would look it up on a thread that outlives the adapter.
        self._platform = "Unknown"
        # The SDK's own headers include the organisation and others from OPENAI_* variables.
        json = "application/json"
        plain = {"Accept": json, "Content-Type": json, "User-Agent": self.user_agent}
        self._defaults = {**(super().default_headers if endpoint.is_openai else plain)}
        # These hold no secret, and the SDK would check and convert them for every request.
        for name in ("Accept", "User-Agent", *self.platform_headers()):
            if name in self._defaults:
                http.always_send(name, str(self._defaults.pop(name)))

    @property
    def custom_auth(self) -> None:
        """There is none. The SDK's own property runs an import for each request to say so."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Those that the HTTP client does not add."""
        return self._defaults
