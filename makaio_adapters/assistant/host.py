"""Puts an agent on a bus: its approver, its sub-agents, its tools and its adapter.

The order matters. An adapter that starts on a durable store carries unfinished turns on at once.
If a refund was allowed just before a restart, that turn needs the refund tool straight away, and
perhaps the approver and a sub-agent too.

So the adapter starts last and stops first. A sub-agent is hosted in the same way, before its
caller's tools, and one handler under the first agent's name judges the calls of them all.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast

from makaio_adapters.bus import Bus
from makaio_adapters.bus.subscription import Subscriber
from makaio_adapters.client import agent_tool
from makaio_adapters.client.options import SubAgentOptions
from makaio_adapters.tools import Tool
from makaio_contracts import ToolApprove
from makaio_contracts.base import Json

from .definition import Definition, SubAgent
from .options import laid_over


@asynccontextmanager
async def host(definition: Definition, bus: Bus, defaults: Json) -> AsyncIterator[Json]:
    """Serve the agent during the block, which gets the options that open one of its sessions.

    `defaults` are adapter options, such as `store`. The definition's own replace them.
    """
    async with AsyncExitStack() as stack:
        if own := definition.approve:
            approvers = {each.name: each.approve for each in definition.with_subagents()}

            def approve(call: ToolApprove) -> object:
                return (approvers.get(call.adapter_id) or own)(call)

            stack.enter_context(bus.handle(ToolApprove, approve, approver=definition.name))
        yield await _start(stack, definition, bus, defaults)


async def _start(stack: AsyncExitStack, definition: Definition, bus: Bus, defaults: Json) -> Json:
    name, start, options = definition.name, definition.start, defaults | definition.adapter_options
    inherited = {"store": options.get("store")}
    if "drain_timeout" in defaults:
        # A sub-agent's adapter stops after its caller's, so it has had that time already.
        inherited["drain_timeout"] = 0
    tools = [
        await _start_subagent(stack, definition, each, bus, inherited)
        if isinstance(each, SubAgent)
        else each
        for each in definition.tools
    ]
    if definition.serve_tools:
        start = start | await definition.serve_tools(stack, bus, name, tools)
    if definition.make_adapter:
        adapter = definition.make_adapter(bus, adapter_id=name, **options)
        # Every replica would hear `agent.usage`. This event stays in the process that paid.
        usage = f"adapter:{adapter.name}.usage"
        for listener in definition.on_usage:
            # `close` would discard what an async listener has yet to read.
            stack.callback(cast(Subscriber, bus.on(usage, listener, adapter_id=name)).finish)
        await stack.enter_async_context(adapter)
    return start


async def _start_subagent(
    stack: AsyncExitStack, caller: Definition, subagent: SubAgent, bus: Bus, defaults: Json
) -> Tool:
    definition = caller.of_subagent(subagent)
    start = await _start(stack, definition, bus, defaults)
    own = {key: value for key, value in start.items() if key in SubAgentOptions.__annotations__}
    return agent_tool(bus, definition.name, name=subagent.name, **laid_over(own, subagent.options))
