import asyncio
import pkgutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from makaio_adapters.bus import Bus
from makaio_adapters.tools import Toolset
from makaio_contracts import CallContext, ExecuteTool, ListTools

MCP_SERVER = [sys.executable, str(Path(__file__).parents[1] / "mcp/server.py")]
OLD_MCP_SERVER = [sys.executable, str(Path(__file__).parents[1] / "mcp/old_server.py")]


async def execute(bus, name, args=None, *, toolset="default", start_by=None, **call):
    return await bus.request(
        ExecuteTool(
            toolset_name=toolset,
            tool_name=name,
            input=args or {},
            start_by=start_by,
            context_overrides=CallContext(**call),
        )
    )


async def listed(bus):
    return {tool.name: tool for tool in (await bus.request(ListTools())).tools}


@asynccontextmanager
async def serving(*tools, **options):
    async with Bus() as bus, Toolset(bus, tools, **options):
        yield bus


async def run(fn, args=None, **call):
    """Serve one function, and call it once."""
    async with serving(fn) as bus:
        (name,) = await listed(bus)
        return await execute(bus, name, args, **call)


async def eventually(condition):
    """For state that no event announces."""
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def count_reads_per_step(monkeypatch, path):
    """How often the function at `path` is called in each step of the loop, if calls are slow."""
    counts, step, function = [], [], pkgutil.resolve_name(path)

    def counted(*args):
        if not step:
            step.append(asyncio.get_running_loop().call_soon(step.clear))
            counts.append(0)
        counts[-1] += 1
        return function(*args)

    monkeypatch.setattr(path, counted)
    monkeypatch.setattr("makaio_adapters.tools.schema.budget.LOOP_SECONDS", 0)
    return counts
