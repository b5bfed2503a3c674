"""Makes a call's arguments fit its tool's schema, before anyone is asked about them.

A model may write "500" for 500. A guard on `amount > 100` must see the value that would run, so the
toolset rewrites such arguments first, with `tool.mend`. A tool that has only a schema, as an MCP
tool has, is not announced with `mends`, and the schema's error is returned at once.
"""

from makaio_adapters.bus import Bus, BusError
from makaio_adapters.log import logger
from makaio_contracts import MendInput
from makaio_contracts.base import Json

from ..connector.draft import too_deep
from ..errors import safe_text
from ..session.catalog import AvailableTool

MEND_SECONDS = 10


class InvalidArguments(Exception):
    """The arguments do not fit their tool. The message says why."""


async def fitting(bus: Bus, tool: AvailableTool, args: Json) -> Json:
    """The arguments themselves if they fit, or else as their toolset has mended them."""
    if not (fault := await tool.fault(args)):
        return args
    if not tool.info.mends:
        raise InvalidArguments(fault)
    request = MendInput(toolset_name=tool.info.toolset_name, tool_name=tool.info.name, input=args)
    try:
        mended = await bus.request(request, timeout=MEND_SECONDS)
    except BusError as error:
        log = logger(toolset=tool.info.toolset_name, cause=str(error))
        log.warning("A toolset did not answer tool.mend, so the schema decides")
        raise InvalidArguments(fault) from None
    # Checked again, because a guard relies on the schema and replicas may differ.
    if mended.input is None or too_deep(mended.input) or await tool.fault(mended.input):
        raise InvalidArguments(safe_text(mended.fault) if mended.fault else fault)
    return mended.input
