"""Every case, in the report's order."""

from . import (
    approvals,
    connection,
    conversations,
    delivery,
    errors,
    history,
    lifecycle,
    output,
    settings,
    streaming,
    tools,
)

_GROUPS = (
    lifecycle.lifecycle,
    lifecycle.models,
    settings.settings,
    lifecycle.infer,
    streaming.streaming,
    streaming.reasoning,
    streaming.usage,
    history.history,
    history.media,
    delivery.delivery,
    delivery.interrupt,
    tools.tools,
    approvals.approvals,
    conversations.conversations,
    output.output,
    errors.limits,
    errors.errors,
    connection.connection,
    lifecycle.safety,
)
CASES = tuple(case for group in _GROUPS for case in group.cases)
