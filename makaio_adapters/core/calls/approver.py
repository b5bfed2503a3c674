"""Carries a question about a call to its approver, by way of the connector's namespace."""

from msgspec.structs import asdict

from makaio_adapters.bus import BusError
from makaio_contracts import Decision, ToolApprove
from makaio_contracts.semantic import ToolApproval

from ..session.runtime import Runtime


async def ask(runtime: Runtime, question: ToolApproval) -> Decision:
    """Send `tool_approval`. If its one handler is the adapter's own, do that handler's work."""
    if runtime.namespace.count_handlers(question) == 1:
        return await forward(runtime, question)
    return await runtime.namespace.request(question, timeout=None)


async def forward(runtime: Runtime, question: ToolApproval) -> Decision:
    """The adapter's handler of `tool_approval`."""
    request = ToolApprove(**asdict(question))
    try:
        return await runtime.bus.request(request, timeout=runtime.config.approval_timeout)
    except BusError as error:
        # The bus reports a nested request's error as `handler_error`, so raise a new one.
        raise BusError(error.code, error.message) from None
