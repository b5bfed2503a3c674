"""The SDK's client: bytes go in, and bytes come out."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

import httpx2
import msgspec
import openai

from makaio_adapters.core.connector.http import HttpClient, send

from .endpoint import Endpoint


class Transport:
    """Sends requests through an SDK client that belongs to the caller."""

    def __init__(self, client: openai.AsyncOpenAI, headers: Mapping[str, Any]) -> None:
        self.client = client
        self._url: Callable[[str], str] = str
        self.headers = headers
        # As the SDK's own chat methods say: the API key, and never an admin key.
        self._options: dict[str, Any] = {"headers": headers, "security": {"bearer_auth": True}}

    async def post(self, path: str, body: bytes) -> httpx2.Response:
        """The response, with its body unread. A failure raises the SDK's error."""
        if isinstance(self.client, openai.AsyncAzureOpenAI):
            # It finds the deployment by looking in the body.
            return await send(self.client.post, path, self._options, body=msgspec.json.decode(body))
        return await send(self.client.post, self._url(path), self._options, content=body)

    async def get(self, path: str) -> httpx2.Response:
        """The response, with its body unread."""
        return await send(self.client.get, self._url(path), self._options)

    async def close(self) -> None:
        """The caller closes its own client."""


class OwnTransport(Transport):
    """Sends requests through a client of our own, made for one endpoint."""

    def __init__(self, endpoint: Endpoint, key: str | None, headers: Mapping[str, str]) -> None:
        unsigned = {} if key else {"Authorization": openai.omit}
        super().__init__(_Client(endpoint, key), {**unsigned, **headers})
        self._url = cache(endpoint.at)
        # Neither is used, but for each request the SDK would make a UUID and deep-copy a default.
        self._options |= {"idempotency_key": "unused", "post_parser": openai.not_given}

    async def close(self) -> None:
        """Close every connection."""
        await self.client.close()


class _Client(openai.AsyncOpenAI):
    def __init__(self, endpoint: Endpoint, key: str | None) -> None:
        self._ambient = endpoint.is_openai
        super().__init__(
            base_url=endpoint.address,
            # Never blank, or the SDK would look for a key in the environment.
            api_key=key or "unused",
            http_client=HttpClient(endpoint.url),
        )
        # Or each of the first requests would look it up on a thread that outlives the adapter.
        self._platform = "Unknown"

    @cached_property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The SDK's own include the organisation and others from OPENAI_* variables."""
        if self._ambient:
            return super().default_headers
        json = "application/json"
        return {"Accept": json, "Content-Type": json, "User-Agent": self.user_agent}
