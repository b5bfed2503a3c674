"""The user's own `Assistant`: loading it, and the session of `makaio run app.py:support`."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from makaio_adapters.assistant import Assistant
from makaio_adapters.client import AgentClient
from makaio_adapters.tools.registry import ToolRegistry

from .errors import BAD_INPUT, CommandError
from .run.conversation import Approver, Conversation
from .sources import load_object


def load_assistant(source: str) -> Assistant:
    """The assistant that `file.py:name` or `module:name` names. An SDK's agent is adopted."""
    if source.endswith(".py"):
        message = f"{source}: name an Assistant in it, as in app.py:support, or use --tools."
        raise CommandError(message, BAD_INPUT)
    found = load_object(source)
    if isinstance(found, Assistant):
        return found
    # Whoever has made such an agent has imported the SDK, which is slow to import.
    sdk = sys.modules.get("agents.agent")
    if not (sdk and isinstance(found, sdk.Agent)):
        message = f"{source} is a {type(found).__name__}. Name an Assistant, as in app.py:support."
        raise CommandError(message, BAD_INPUT)
    from makaio_adapters.openai_agents import adopt

    try:
        return adopt(found)
    except ValueError as error:
        raise CommandError(f"{source}: {error}", BAD_INPUT) from None


@asynccontextmanager
async def conversation_with(
    assistant: Assistant, approver: Approver, session_id: str, start: dict[str, Any]
) -> AsyncIterator[Conversation]:
    """The assistant's own approver judges its calls. This one answers those that are parked."""
    async with assistant:
        bus, options = assistant.bus, assistant.start_options() | start
        offered = (await ToolRegistry.of(bus)).tools()
        approver.toolbox.names = [t.name for t in offered if t.toolset_name in options["toolsets"]]
        async with AgentClient.open(bus, assistant.name, session_id=session_id, **options) as agent:
            now = await agent.history(limit=1)
            unfinished = [*filter(None, [now.message_id, *(each.id for each in now.waiting)])]
            agents = options.get("agents", ())
            names = [each["name"] if isinstance(each, dict) else each.name for each in agents]
            show = approver.view.show
            with bus.on("agent.*", show, on_gap=lambda gap: None, agent_id=agent.agent_id):
                yield Conversation(agent, approver, unfinished, names)
