"""Loading the user's own `Assistant`."""

import sys

from makaio_adapters.assistant import Assistant

from .errors import BadInput
from .sources import load_object


def load_assistant(source: str) -> Assistant:
    """The assistant that `file.py:name` or `module:name` names. An SDK's agent is adopted."""
    if source.endswith(".py"):
        raise BadInput(f"{source}: name an Assistant in it, as in app.py:support, or use --tools.")
    found = load_object(source)
    if isinstance(found, Assistant):
        return found
    # Whoever has made such an agent has imported the SDK, which is slow to import.
    sdk = sys.modules.get("agents.agent")
    if not (sdk and isinstance(found, sdk.Agent)):
        message = f"{source} is a {type(found).__name__}. Name an Assistant, as in app.py:support."
        raise BadInput(message)
    from makaio_adapters.openai_agents import adopt

    try:
        return adopt(found)
    except ValueError as error:
        raise BadInput(f"{source}: {error}") from None
