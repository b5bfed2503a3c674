"""Toolsets of one name on one bus, and the timers that keep toolsets known."""

import asyncio
from functools import partial

import pytest

from makaio_adapters import Bus, Tool, Toolset, tool
from makaio_adapters.mcp import McpToolset
from makaio_adapters.tools import registry
from makaio_contracts import ToolRegistryChanged
from tests.tools.helpers import MCP_SERVER, execute


def read(db="main"):
    return db


class Shop:
    def read(self): ...


def from_schema(handler):
    return Tool.from_schema(name="read", input_schema={}, handler=handler)


SHOP, POOL = Shop(), {}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((read, {}), (read, {})),
        ((read, "a"), (read, "b")),
        ((read, None), (SHOP.read, None)),
        ((SHOP.read, None), (Shop().read, None)),
        ((partial(read, db="a"), None), (partial(read, db="b"), None)),
        ((from_schema(len), None), (from_schema(repr), None)),
    ],
)
async def test_a_tool_of_the_same_name_that_does_something_else_is_refused(first, second):
    async with Bus() as bus:
        other = Toolset(bus, [second[0]], deps=second[1])
        async with Toolset(bus, [first[0]], deps=first[1]):
            with pytest.raises(ValueError, match=r"'default', whose tool 'read'.*another name"):
                await bus.enter(other)
            async with Toolset(bus, deps=second[1]) as empty:
                with pytest.raises(ValueError, match="another function, deps or server"):
                    empty.add(second[0])
                assert empty.tools == []
        await bus.enter(other)


@pytest.mark.parametrize(
    "make",
    [lambda: read, lambda: tool(read, timeout=5), lambda: SHOP.read, lambda: partial(read, "a")],
)
async def test_the_same_function_and_deps_make_a_replica(make):
    async with Bus() as bus, Toolset(bus, [make()], deps=POOL), Toolset(bus, [make()], deps=POOL):
        assert (await execute(bus, "read")).success


async def test_mcp_toolsets_are_replicas_only_of_the_same_server():
    async with Bus() as bus, McpToolset(bus, MCP_SERVER) as a, McpToolset(bus, MCP_SERVER) as b:
        assert len(a.tools) == len(b.tools) > 0
        with pytest.raises(ValueError, match="another function, deps or server"):
            await bus.enter(McpToolset(bus, MCP_SERVER, env={"TENANT": "b"}))


async def test_a_heartbeat_that_fails_is_logged_and_the_next_is_sent(nats_url, monkeypatch, caplog):
    monkeypatch.setattr(registry, "HEARTBEAT_SECONDS", 0.02)
    async with Bus(nats_url) as bus, Toolset(bus, [read]):
        heard, publish = asyncio.Event(), bus.publish

        def fail_once(event):
            monkeypatch.setattr(bus, "publish", publish)
            bus.on(ToolRegistryChanged, lambda event: heard.set())
            raise RuntimeError("out of memory")

        monkeypatch.setattr(bus, "publish", fail_once)
        await heard.wait()
    assert "out of memory" in caplog.text
