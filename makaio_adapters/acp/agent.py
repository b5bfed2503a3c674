"""One running agent, and its own session, which stands for one of ours.

We store the id of the agent's session, and a later process loads it. If that fails, the agent has
forgotten a conversation that the user can still see. So that turn fails and says so, and only the
next one goes on without the conversation.
"""

import asyncio
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from acp import PROTOCOL_VERSION

from makaio_adapters.core import DrivenTurn, FinishReason, ProviderError
from makaio_contracts import Json

from . import wire
from .connection import AgentConnection
from .launch import Launch, Waits
from .our_tools import SessionTools
from .own_calls import OwnCalls
from .preset import Setup
from .process import AgentEnded, AgentProcess

# How long an agent has to answer `session/cancel`, before it is ended.
_CANCEL_SECONDS = 3
_HELLO = {
    "protocolVersion": PROTOCOL_VERSION,
    "clientCapabilities": {},
    "clientInfo": {"name": "makaio-adapters", "version": version("makaio-adapters")},
}
_FORGOTTEN = (
    "The agent could not load this conversation, so your message was not sent to it. If it still "
    "cannot at your next message, it will go on with no memory of the earlier ones."
)


class Agent:
    """`open` it, and then give it one prompt at a time."""

    def __init__(
        self,
        process: AgentProcess,
        tools: SessionTools,
        launch: Launch,
        setup: Setup,
        waits: Waits,
        cwd: Path,
    ) -> None:
        self._process, self._tools, self._cwd = process, tools, cwd
        self._launch, self._setup, self._waits = launch, setup, waits
        self._connection = AgentConnection(process)
        self._capabilities: Json = {}
        self._session: Json = {}
        self._model: str | None = None

    @property
    def running(self) -> bool:
        return self._process.running

    async def close(self) -> None:
        self._tools.close()
        await self._connection.close()

    async def open(self, turn: DrivenTurn) -> None:
        """Load the agent's session or begin one, and set it up."""
        hello = await self._request("initialize", _HELLO)
        if (theirs := hello.get("protocolVersion")) != PROTOCOL_VERSION:
            raise await self._process.error(f"speaks version {theirs!r} of ACP, and not version 1")
        self._capabilities = wire.object_at(hello, "agentCapabilities")
        if turn.tools and not wire.object_at(self._capabilities, "mcpCapabilities").get("http"):
            raise await self._process.error(
                "takes no MCP server over HTTP, so it can have no tools"
            )
        params: Json = {"cwd": str(self._cwd), "mcpServers": self._tools.servers()}
        params |= {"_meta": self._setup.meta} if self._setup.meta else {}
        opened = await self._load(turn, params)
        if opened is None:
            opened = await self._begin(turn, params)
        if self._setup.mode:
            await self._request("session/set_mode", {"modeId": self._setup.mode})
        for command in self._setup.commands:
            await self._request("session/prompt", {"prompt": [wire.text(command)]})
        model = None if turn.options.model == self._launch.preset.name else turn.options.model
        for category, value in (("model", model), ("thought_level", turn.options.reasoning_effort)):
            if value:
                choice = wire.choice(opened, category, value)
                opened = await self._request("session/set_config_option", choice)
        self._model = model or wire.current_model(opened)

    async def prompt(self, turn: DrivenTurn) -> FinishReason:
        """Send the turn's prompt, and report what the agent does until it has answered."""
        params = self._session | {"prompt": await self._blocks(turn)}
        calls = OwnCalls(turn, self._launch, self._cwd, self._process.without_secrets)
        self._connection.listener, self._tools.turn = calls, turn
        answer = asyncio.create_task(self._connection.request("session/prompt", params))
        try:
            await self._until_answered(answer, calls)
            finish_reason = wire.finish_reason(answer.result(), denied=calls.denied)
            await turn.save(turn.saved | {"instructions": _hash(turn.system_prompt or "")})
            return finish_reason
        finally:
            self._tools.end_turn()
            try:
                await self._end_prompt(answer, calls)
            finally:
                self._connection.listener = None
                answer.cancel()
                result, *_ = await asyncio.gather(answer, return_exceptions=True)
                if isinstance(result, dict) and (usage := wire.usage(result)):
                    turn.used(usage, self._model)

    async def _request(self, method: str, params: Json) -> Json:
        """Send one of the requests that come before the first prompt."""
        seconds = self._waits.start_timeout
        return await self._connection.request_within(method, self._session | params, seconds)

    async def _load(self, turn: DrivenTurn, params: Json) -> Json | None:
        """The agent's answer, or `None` if it is to begin a new session."""
        if "sessionId" not in (saved := turn.saved):
            return None
        session = {"sessionId": saved["sessionId"]}
        try:
            if saved["where"] != self._where:
                raise ProviderError(
                    "provider", "It began in another folder, or with another agent."
                )
            if not self._capabilities.get("loadSession"):
                raise ProviderError("provider", "This agent cannot load a session.")
            opened = await self._request("session/load", session | params)
        except AgentEnded:
            raise  # The next process may well load it.
        except ProviderError as error:
            if saved.get("warned"):
                return None
            await turn.save(saved | {"warned": True})
            raise ProviderError(error.category, f"{_FORGOTTEN} {error}") from None
        await turn.save(saved | {"warned": False})
        self._session = session
        return opened

    async def _begin(self, turn: DrivenTurn, params: Json) -> Json:
        opened = await self._request("session/new", params)
        if not isinstance(its_id := opened.get("sessionId"), str) or len(its_id) > 1024:
            raise await self._process.error("gave no usable id for its session")
        self._session = {"sessionId": its_id}
        return opened

    @property
    def _where(self) -> str:
        """A session is loaded only by the same agent, in the same folder."""
        return _hash(f"{self._launch.preset.name} {self._cwd}")

    async def _blocks(self, turn: DrivenTurn) -> list[Json]:
        """The prompt. ACP has no system prompt, so it goes first whenever it is new."""
        takes_images = bool(wire.object_at(self._capabilities, "promptCapabilities").get("image"))
        blocks = wire.prompt(turn.prompt, takes_images=takes_images)
        instructions, saved = turn.system_prompt or "", turn.saved
        same_session = saved.get("sessionId") == self._session["sessionId"]
        told = saved["instructions"] if same_session else _hash("")
        if told != _hash(instructions):
            blocks.insert(0, wire.instructions(instructions))
            told = ""  # Until it has answered, we do not know which it has.
        # Not sooner, since some agents store nothing of a session that has had no prompt.
        await turn.save(self._session | {"where": self._where, "instructions": told})
        return blocks

    async def _until_answered(self, answer: asyncio.Task[Json], calls: OwnCalls) -> None:
        limit, clock = self._waits.silence_timeout, asyncio.get_running_loop().time
        waited_at = clock()
        while not (await asyncio.wait([answer], timeout=min(1, limit)))[0]:
            await calls.announce_running()
            if calls.asking or self._tools.watching:
                waited_at = clock()
            if calls.fault:
                raise await self._process.error(calls.fault)
            if clock() - max(waited_at, self._connection.heard_at) > limit:
                raise await self._process.error(f"sent nothing for {limit:g} seconds", "timeout")
        if calls.fault:
            raise await self._process.error(calls.fault)

    async def _end_prompt(self, answer: asyncio.Task[Json], calls: OwnCalls) -> None:
        """Stop the agent if it is still at work. No call of its own may go on after the turn."""
        calls.stop()
        stopped = False
        try:
            if not answer.done():
                await self._connection.notify("session/cancel", self._session)
                await asyncio.wait([answer], timeout=_CANCEL_SECONDS)
            await calls.announce_all()
            stopped = answer.done() and not calls.any_running
        finally:
            if not stopped:
                await self._process.close()


def _hash(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:32]
