"""The HTTP side of `makaio serve`: its address, its tokens and its server."""

import asyncio
import math
import os
import re
import secrets
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import msgspec
import uvicorn

from makaio_adapters.bus import Bus
from makaio_adapters.gateway import Caller, Gateway, Jwt, Tokens
from makaio_adapters.gateway.auth import ROLES, Auth, Developer
from makaio_adapters.gateway.guard import is_loopback
from makaio_adapters.gateway.limits import Limits

from .connect import data_directory
from .errors import BAD_INPUT, CommandError
from .serve_agents import Agents
from .serve_config import HttpConfig, ServeConfig
from .text import warn

_TOKEN_VARIABLE = "MAKAIO_HTTP_TOKEN"


class HttpServer:
    """Making one checks the settings, so that a bad one starts nothing."""

    def __init__(self, config: ServeConfig) -> None:
        self._config = config.http
        self._host, self._port = _address(str(config.http.address))
        try:
            self._limits = Limits(**config.http.limits)
            self._auth = _auth(config.http, self._host)
        except (TypeError, ValueError) as error:
            raise CommandError(f"http: {error}", BAD_INPUT) from None
        self.agents = Agents(config)

    @asynccontextmanager
    async def serving(self, bus: Bus, toolsets: list[str]) -> AsyncIterator[Gateway]:
        """Listen until the block is left. Streams end first, since uvicorn would wait for them."""
        config, agents = self._config, self.agents.served(bus, toolsets)
        hosts = [*config.hosts, self._host]
        gateway = Gateway(
            agents, auth=self._auth, hosts=hosts, origins=config.origins, **config.limits
        )
        server = _Uvicorn(
            uvicorn.Config(
                gateway,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=1,
            )
        )
        with self._listen() as listener:
            running = None
            try:
                async with gateway:
                    running = asyncio.create_task(server.serve([listener]))
                    host = f"[{self._host}]" if ":" in self._host else self._host
                    url = f"http://{host}:{listener.getsockname()[1]}"
                    warn(f"Listening on {url}")
                    yield gateway
            finally:
                server.should_exit = True
                if running:
                    await running

    def _listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        try:
            listener = socket.create_server((self._host, self._port), family=family, backlog=2048)
        except OSError as error:
            raise CommandError(f"Cannot listen on {self._config.address}: {error}") from None
        if sys.platform == "linux":
            # uvicorn closes a connection only once its buffer is sent, so a reader that takes
            # nothing would keep both for ever. Connections inherit this from the listener.
            milliseconds = math.ceil(min(self._limits.read_timeout * 1000, 2**31 - 1))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        return listener


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """`serve` keeps the signals."""
        yield


def _address(given: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:(.+):)?([0-9]{1,5})", given)
    if not match or int(match[2]) > 65535:
        raise CommandError(f"--http takes [HOST:]PORT, such as 8000, not {given!r}.", BAD_INPUT)
    return (match[1] or "127.0.0.1").strip("[]"), int(match[2])


def _auth(config: HttpConfig, host: str) -> Auth:
    if config.tokens and config.jwt:
        raise ValueError("Give tokens or jwt, not both.")
    if config.jwt:
        return Jwt(**msgspec.structs.asdict(config.jwt))
    if config.tokens:
        if not all(token.startswith("env:") for token in config.tokens):
            raise ValueError("Write each token as env:NAME, so that the file holds no secret.")
        return Tokens({k: Caller(**msgspec.structs.asdict(v)) for k, v in config.tokens.items()})
    if not (token := os.environ.get(_TOKEN_VARIABLE)):
        if not is_loopback(host):
            raise ValueError(f"To listen on {host}, set {_TOKEN_VARIABLE}, or tokens or jwt.")
        token = _kept_token()
    return Tokens({token: Developer("developer", ROLES)})


def _kept_token() -> str:
    path = data_directory() / "http-token"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The file has mode 600, and the link makes it appear whole, or leaves the one that exists.
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as new, suppress(FileExistsError):
        new.write(secrets.token_urlsafe(32))
        new.flush()
        os.link(new.name, path)
    warn(f"The token is in {path}.")
    return path.read_text()
