"""Checks the external tools that a message brings. Their names and schemas are not trusted."""

from collections.abc import Sequence
from functools import partial

from makaio_adapters.bus.codec import encode
from makaio_adapters.tools.schema import Schema
from makaio_adapters.tools.schema.budget import on_loop
from makaio_contracts import ExternalTool

from ..session.inputs import invalid
from ..session.runtime import Runtime
from ..session.structured import ANSWER_TOOL
from ..state.calls import ToolScope
from ..state.state import State
from .big_results import FETCH_TOOL
from .handoffs import HANDOFF_PREFIX

MAX_BYTES = 128 * 1024


async def check_external_tools(
    runtime: Runtime, state: State, tools: Sequence[ExternalTool]
) -> None:
    """Refuse tools that would take another's name, or whose schemas cannot be used."""
    if (size := len(encode(tools))) > MAX_BYTES:
        raise invalid(f"The externalTools are {size:,} bytes, and their limit is {MAX_BYTES:,}.")
    taken = {FETCH_TOOL.name, ANSWER_TOOL, *runtime.catalogs.of(state, ToolScope()).tools}
    for tool in tools:
        if tool.name in taken or tool.name.startswith(HANDOFF_PREFIX):
            raise invalid(f"The external tool {tool.name!r} has another tool's name. Rename it.")
        taken.add(tool.name)
        if tool.input_schema.get("type", "object") != "object":
            raise invalid(f'The inputSchema of {tool.name!r} must have "type": "object".')
        try:
            await on_loop(partial(Schema, tool.input_schema))
        except ValueError as error:
            raise invalid(f"The inputSchema of {tool.name!r} is unusable: {error}") from None
