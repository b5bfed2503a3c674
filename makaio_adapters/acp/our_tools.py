"""The MCP server on loopback at which agents call the assistant's tools.

Each process has a token of its own, which leads to its session's running turn and to nothing else.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import anyio
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

import makaio_contracts as c
from makaio_adapters import http_server
from makaio_adapters.core import CallReport, DrivenTurn, TurnEnded
from makaio_adapters.mcp.serving import Delivery, McpEndpoint, Refused, Result, Waiting
from makaio_contracts.parked import fingerprints

from .preset import SERVER

_NO_TURN = "Tools can be called only while you are working on a message."
_LATER = "This call is from an earlier message. Its result comes in a message of its own."
_NOT_KEPT = (
    "No call of this message has that id. If it is from an earlier message, do not repeat it. "
    "Its result comes, or has come, in a message of its own."
)
_JOINED = "[You made this call again before you had its result. It was made only once.]"
_NO_DOCUMENT = "[The result also had a document, which cannot be sent.]"


@dataclass
class _Call:
    id: str
    turn: DrivenTurn
    joined: bool = False
    told: bool = False

    @property
    def is_open(self) -> bool:
        return self.turn.report(self.id).status in ("waiting", "running")


class SessionTools:
    """The `Calls` of one agent's process."""

    def __init__(
        self, url: str, tools: Sequence[c.ToolInfo], forget: Callable[[str], object]
    ) -> None:
        self.token = secrets.token_urlsafe(32)
        self.turn: DrivenTurn | None = None
        # How many requests are waiting for a call.
        self.watching = 0
        self.close = partial(forget, self.token)
        self._url, self._tools = url, tools
        self._calls: dict[str, _Call] = {}
        # The latest call with each fingerprint of a tool and its arguments.
        self._latest: dict[str, _Call] = {}
        self._starting = asyncio.Lock()

    def servers(self) -> list[c.Json]:
        """The `mcpServers` of the agent's session."""
        headers = [{"name": "Authorization", "value": f"Bearer {self.token}"}]
        server = {"type": "http", "name": SERVER, "url": self._url, "headers": headers}
        return [server] if self._tools else []

    def end_turn(self) -> None:
        """Forget the calls that have ended, since each holds its whole turn in memory."""
        self.turn = None
        self._calls = {call.id: call for call in self._calls.values() if call.is_open}
        self._latest = {key: call for key, call in self._latest.items() if call.id in self._calls}

    async def tools(self) -> Sequence[c.ToolInfo]:
        return self._tools

    async def start(self, name: str, arguments: c.Json) -> str | Result:
        """A repeat may be a client's retry, so it joins a call whose result was not sent."""
        (key,) = fingerprints(name, arguments)
        async with self._starting:
            call = self._latest.get(key)
            # If an earlier turn's call has ended, the agent has had its result in a prompt.
            if call and not call.told and (call.turn is self.turn or call.is_open):
                call.joined = True
                return call.id
            # Even if the client leaves, remember the call, so that a retry joins it.
            with anyio.CancelScope(shield=True):
                self._latest[key] = await self._make(name, arguments)
            return self._latest[key].id

    async def wait(self, call_id: str, seconds: float) -> Result | Waiting:
        if not (call := self._calls.get(call_id)):
            return Result(_NOT_KEPT, success=False)
        if call.turn is not self.turn:
            return Result(_LATER)
        self.watching += 1
        try:
            async with asyncio.timeout(seconds):
                return _result_of(await call.turn.wait(call_id), call.joined)
        except TimeoutError:
            parked = call.turn.report(call_id).approval
            return Waiting("It waits for a person." if parked else "It is still running.")
        except TurnEnded:
            raise Refused(_NO_TURN) from None
        finally:
            self.watching -= 1

    async def note_delivery(self, call_id: str, stage: Delivery) -> None:
        if call := self._calls.get(call_id):
            call.told = stage != "unsent" and call.turn is self.turn and not call.is_open

    async def _make(self, name: str, arguments: c.Json) -> _Call:
        with suppress(TurnEnded):
            if turn := self.turn:
                call = _Call(await turn.call(name, arguments), turn)
                return self._calls.setdefault(call.id, call)
        raise Refused(_NO_TURN)


def _result_of(report: CallReport, joined: bool) -> Result:
    images = [each for each in report.media if isinstance(each, c.ImageBlock)]
    notes = [_JOINED] if joined else []
    notes += [_NO_DOCUMENT] if len(images) < len(report.media) else []
    return Result(report.output or "", not report.is_error, images, note=" ".join(notes))


class ToolServer:
    """One for each adapter."""

    def __init__(self, hold: float) -> None:
        self._hold = hold
        self._url = ""
        self._by_token: dict[str, SessionTools] = {}

    def offer(self, turn: DrivenTurn) -> SessionTools:
        """The turn's tools under a new token, until they are closed."""
        tools = SessionTools(self._url, turn.tools, lambda token: self._by_token.pop(token, None))
        self._by_token[tools.token] = tools
        return tools

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        with http_server.listen("127.0.0.1", 0) as listener:
            self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            async with http_server.serving(self, listener):
                yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = Headers(scope=scope).get("authorization", "").removeprefix("Bearer ")
        if not (tools := self._by_token.get(token)):
            await PlainTextResponse("The token is not valid.", 401)(scope, receive, send)
        elif scope["method"] != "POST":
            await PlainTextResponse("Use POST.", 405, {"Allow": "POST"})(scope, receive, send)
        else:
            await McpEndpoint(tools, name=SERVER, hold=self._hold)(scope, receive, send)
