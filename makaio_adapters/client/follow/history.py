"""Reading a session's whole history, and finding its messages and calls."""

from collections.abc import Iterable
from operator import itemgetter

from msgspec.structs import replace

import makaio_contracts as c

from ..client import AgentClient
from ..pages import pages


async def whole_history(agent: AgentClient) -> c.History:
    """The history with every message. It is empty if the session does not exist."""
    latest = await agent.history(missing_ok=True)
    if not latest.offset:
        return replace(latest, cut=False)

    async def before_latest(offset: int) -> c.History:
        page = await agent.history(offset=offset, limit=min(latest.offset - offset, 1000))
        return replace(page, total=latest.offset)

    found = [page async for page in pages(before_latest, 0)]
    earlier = [each for page in found for each in page.messages]
    if len(earlier) < latest.offset:  # It was rewound meanwhile.
        return await whole_history(agent)
    refused = [each for page in (*found, latest) for each in page.refused]
    return replace(latest, messages=earlier + latest.messages, refused=refused, offset=0, cut=False)


def all_messages(history: c.History) -> list[c.Message]:
    """Its messages, then the results so far of the latest calls, then the messages that wait.

    Each refused message that has any content is in its place among them.
    """
    refused = [each for each in history.refused if each.message.blocks]
    stored = with_refused(history.messages, refused, history.offset)
    return [*stored, *filter(None, [history.partial_results]), *history.waiting]


def with_refused(
    messages: Iterable[c.Message], refused: Iterable[c.RefusedMessage], offset: int = 0
) -> list[c.Message]:
    """The messages from this offset, with each refused one in its place."""
    placed = [*((each.position, each.message) for each in refused), *enumerate(messages, offset)]
    return [message for _, message in sorted(placed, key=itemgetter(0))]


def calls_as_run(message: c.Message) -> list[c.ToolCallBlock]:
    """A response's calls, each with the arguments that it ran or waits with."""
    changed = {each.tool_call_id: each.changed_args for each in message.calls}
    return [
        block if (args := changed.get(call_id)) is None else replace(block, args=args)
        for call_id, block in calls_in([message]).items()
    ]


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
