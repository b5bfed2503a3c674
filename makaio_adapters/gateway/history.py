"""What several parts of the gateway read from a history. No I/O."""

from collections.abc import Iterable

import makaio_contracts as c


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
