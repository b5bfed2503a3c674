"""The SDK's client: where it points, which key it carries, and bytes in and out of it."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, parse_qsl

import httpx2
from anthropic import AsyncAnthropic, omit

from makaio_adapters.core.connector.http import HttpClient, address_of, parse_url, send
from makaio_adapters.core.connector.secrets import resolve_secret, secrets_in

HOME = "https://api.anthropic.com"
_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_PLAIN_HEADERS = {"accept", "anthropic-version", "content-type", "user-agent"}


class Transport:
    """Sends requests through an SDK client that belongs to the caller."""

    client: AsyncAnthropic

    def __init__(self, address: str, headers: Mapping[str, str]) -> None:
        self.address = address
        self.keyless = False
        self._given = {name.lower(): value for name, value in headers.items()}
        self._headers: dict[str, Any] = {}

    @classmethod
    def of(cls, client: AsyncAnthropic, headers: Mapping[str, str]) -> "Transport":
        """A transport over this client."""
        transport = cls(address_of(client.base_url), headers)
        transport.client = client
        return transport

    def open(self) -> list[str]:
        """Read the credentials, and return every secret that a request carries."""
        headers = {name: resolve_secret(value) for name, value in self._given.items()}
        self._headers = self._connect() | headers
        layers = self.client.default_headers, self.client.auth_headers, self._headers
        return secrets_in(self._given, *layers)

    async def close(self) -> None:
        """The caller closes its own client."""

    async def post(self, path: str, body: bytes) -> httpx2.Response:
        """The response, with its body unread. A failure raises the SDK's error."""
        return await send(self.client.post, path, {"headers": self._headers}, content=body)

    async def get(self, path: str) -> httpx2.Response:
        """The response, with its body unread."""
        return await send(self.client.get, path, {"headers": self._headers})

    def _connect(self) -> dict[str, Any]:
        """Set `client`, and return the headers that overrule its own."""
        return {}


class OwnTransport(Transport):
    """Sends requests through a client of our own, made for one endpoint."""

    def __init__(
        self, base_url: str | None, api_key: str | None, headers: Mapping[str, str]
    ) -> None:
        default = os.environ.get("ANTHROPIC_BASE_URL") or HOME
        self._url = parse_url(base_url or default)
        super().__init__(_address(self._url), headers)
        # The ANTHROPIC_* variables are set on many machines that also talk to other servers.
        self._ambient = self.address == _address(parse_url(default))
        self._api_key = api_key

    async def close(self) -> None:
        """Close every connection."""
        if hasattr(self, "client"):
            await self.client.close()

    def _connect(self) -> dict[str, Any]:
        key = self._key()
        self.client = AsyncAnthropic(
            base_url=self.address,
            default_query=dict(parse_qsl(self._url.query)),
            # Never blank, or the SDK would look for credentials in variables and files.
            api_key=key or "unused",
            http_client=HttpClient(self._url),
            open_telemetry=False,
        )
        # The client has taken up ANTHROPIC_CUSTOM_HEADERS, whatever its address.
        names = () if self._ambient else map(str.lower, self.client.default_headers)
        withheld = {name: omit for name in names if name not in _PLAIN_HEADERS}
        return withheld | {"authorization": f"Bearer {key}" if key else omit}

    def _key(self) -> str | None:
        variables = (f"env:{n}" for n in _KEY_VARIABLES if self._ambient and os.environ.get(n))
        if reference := self._api_key or next(variables, None):
            return resolve_secret(reference)
        self.keyless = self._given.keys().isdisjoint({"authorization", "x-api-key"})
        if self.keyless and self.address == HOME:
            raise ValueError(
                f"There is no API key for {HOME}: "
                f"{'set ANTHROPIC_API_KEY, or ' if self._ambient else ''}"
                "pass api_key (a value, env:NAME or file:PATH)."
            )
        return None


def _address(url: SplitResult) -> str:
    """The URL without its query, which may hold a secret, and the `/v1` that each path has."""
    return url._replace(path=url.path.removesuffix("/v1"), query="").geturl()
