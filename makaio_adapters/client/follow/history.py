"""Reading a session's whole history, and finding its messages and calls."""

from collections.abc import Iterable

from msgspec.structs import replace

import makaio_contracts as c

from ..client import AgentClient


async def whole_history(agent: AgentClient) -> c.History:
    """The history with every message. It is empty if the session does not exist."""
    latest = await agent.history(missing_ok=True)
    earlier: list[c.Message] = []
    while (missing := latest.offset - len(earlier)) > 0:
        page = await agent.history(offset=len(earlier), limit=min(missing, 1000))
        if not page.messages:  # It was rewound meanwhile.
            return await whole_history(agent)
        earlier += page.messages
    return replace(latest, messages=earlier + latest.messages, offset=0, cut=False)


def all_messages(history: c.History) -> list[c.Message]:
    """Its messages, then the results so far of the latest calls, then the messages that wait."""
    return [*history.messages, *filter(None, [history.partial_results]), *history.waiting]


def blocking_approvals(history: c.History) -> list[c.Approval]:
    """The parked calls that the turn waits for."""
    return [each for each in history.approvals if not each.background]


def calls_in(messages: Iterable[c.Message]) -> dict[str, c.ToolCallBlock]:
    """The tool calls, by id."""
    blocks = (block for message in messages for block in message.blocks)
    return {each.tool_call_id: each for each in blocks if isinstance(each, c.ToolCallBlock)}


def answered_in(messages: Iterable[c.Message]) -> set[str]:
    """The ids of the calls whose results are among these messages."""
    blocks = (block for message in messages for block in message.blocks)
    return {each.tool_call_id for each in blocks if isinstance(each, c.ToolOutputBlock)}
