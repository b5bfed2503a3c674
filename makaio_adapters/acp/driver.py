"""Gives each turn to its session's agent, which it first starts if none is running."""

from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import get_args

import msgspec

from makaio_adapters.core import DrivenTurn, Driver, DriverFeature, FinishReason
from makaio_contracts import AgentOptions

from .agent import Agent
from .launch import Launch, Waits
from .our_tools import ToolServer
from .process import ProcessPool


class AcpDriver(Driver):
    """The agents of one adapter, and the server at which they call our tools."""

    name = "acp"
    supports = frozenset(get_args(DriverFeature))

    def __init__(self, launch: Launch, waits: Waits, max_processes: int) -> None:
        self.provider = self.default_model = launch.preset.name
        self._launch, self._waits = launch, waits
        self._pool = ProcessPool[Agent](max_processes, waits.unload_after, waits.start_timeout)
        self._server = ToolServer(waits.mcp_hold)
        self._stack = AsyncExitStack()

    async def open(self) -> None:
        self._launch.check()
        await self._stack.enter_async_context(self._server.serving())
        await self._stack.enter_async_context(self._pool)

    async def close(self) -> None:
        await self._stack.aclose()

    def check(self, options: AgentOptions) -> None:
        if options.tenant is not None:
            self._launch.check_tenants()

    async def run(self, turn: DrivenTurn) -> FinishReason:
        cwd = await self._launch.folder(turn.options)
        # An agent learns these only as it starts.
        settings = [str(cwd), turn.tools, turn.options.model, turn.options.reasoning_effort]
        start = partial(self._start, turn, cwd)
        async with self._pool.use(turn.session_id, start, msgspec.json.encode(settings)) as agent:
            return await agent.prompt(turn)

    async def release(self, session_id: str) -> None:
        await self._pool.end(session_id)

    async def _start(self, turn: DrivenTurn, cwd: Path) -> Agent:
        tools = self._server.offer(turn)
        try:
            process, setup = await self._launch.start(cwd, tools.token)
        except BaseException:
            tools.close()
            raise
        agent = Agent(process, tools, self._launch, setup, self._waits, cwd)
        try:
            await agent.open(turn)
        except BaseException:
            await agent.close()
            raise
        return agent
