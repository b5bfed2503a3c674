"""JSON-RPC with one agent's process: messages in order, and failures as the turn's errors.

This uses the `acp` package's connection without its typed client. The client's models drop what
real agents send beyond the specification, such as `usage`, and refuse a whole update for one value
that they do not know.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from acp import RequestError
from acp.connection import Connection

from makaio_adapters.core import ProviderError, logger
from makaio_adapters.tools.results import valid_text
from makaio_contracts import Json
from makaio_contracts.errors import ErrorCategory

from .process import AgentProcess

CANCELLED = {"outcome": {"outcome": "cancelled"}}
_CATEGORIES: dict[int, ErrorCategory] = {
    -32000: "auth",
    -32003: "quota_exceeded",
    -32602: "invalid_request",
}


class Listener(Protocol):
    """Takes what an agent sends while it works on a prompt."""

    async def update(self, update: Json) -> None: ...

    async def permission(self, request: Json) -> Json: ...


class AgentConnection:
    """Without a `listener`, updates are dropped and each request for permission gets a no."""

    def __init__(self, process: AgentProcess) -> None:
        self.listener: Listener | None = None
        # When the agent last sent anything, by the loop's clock.
        self.heard_at = 0.0
        self._process = process
        self._connection = Connection(self._answer, _InOrder(process, self._read))

    async def close(self) -> None:
        await self._connection.close()
        await self._process.close()

    async def notify(self, method: str, params: Json) -> None:
        await self._process.send({"jsonrpc": "2.0", "method": method, "params": params})

    async def request(self, method: str, params: Json) -> Json:
        """Raises `ProviderError` if the agent refuses, and `AgentEnded` if it has ended."""
        try:
            result = await self._connection.send_request(method, params)
        except ConnectionError:
            raise await self._process.error() from None
        except RequestError as error:
            raise self._refusal(method, error) from None
        return result if isinstance(result, dict) else {}

    async def request_within(self, method: str, params: Json, seconds: float) -> Json:
        """As `request`, but the agent is ended if it takes longer than this."""
        try:
            async with asyncio.timeout(seconds):
                return await self.request(method, params)
        except TimeoutError:
            cause = f"did not answer `{method}` in {seconds:g} seconds"
            raise await self._process.error(cause, "timeout") from None

    async def _read(self, message: Json) -> bool:
        """Pass an update to the listener. Returns whether the message was one."""
        self.heard_at = asyncio.get_running_loop().time()
        match message:
            case {"method": "session/update", "params": {"update": dict(update)}} if (
                "id" not in message
            ):
                if self.listener:
                    await self.listener.update(update)
                return True
        return False

    async def _answer(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if is_notification:
            return None
        if method != "session/request_permission":
            raise RequestError.method_not_found(method)
        match params:
            case {"toolCall": {"toolCallId": str()}, "options": list()}:
                return await self.listener.permission(params) if self.listener else CANCELLED
        raise RequestError.invalid_params()

    def _refusal(self, method: str, error: RequestError) -> ProviderError:
        said = f"{error} {json.dumps(error.data)}" if error.data else str(error)
        message = f"The agent `{self._process.name}` failed at `{method}`: {said}"
        category = _CATEGORIES.get(error.code) if isinstance(error.code, int) else None
        return ProviderError(category or "provider", self._process.without_env(message))


class _InOrder:
    """A transport that has each update dealt with before the next message is read.

    The connection would start a task for it, and the prompt's result could overtake that task.
    """

    def __init__(self, process: AgentProcess, read: Callable[[Json], Awaitable[bool]]) -> None:
        self._process, self._read = process, read
        self.send, self.close = process.send, process.close

    async def receive(self) -> Json | None:
        while message := await self._process.receive():
            try:
                if not await self._read(message := _valid(message)):
                    return _with_error_object(message)
            except Exception as error:
                logger().exception("An ACP agent's message could not be read")
                await self._process.error(f"sent a message that could not be read ({error!r})")
        return None


def _valid(message: Json) -> Json:
    """JSON can escape half of a character, which could not be stored."""
    text = json.dumps(message, ensure_ascii=False)
    return message if (valid := valid_text(text)) == text else json.loads(valid)


def _with_error_object(message: Json) -> Json:
    error = message.get("error", {})
    return message if isinstance(error, dict) else message | {"error": {"message": str(error)}}
