"""How a turn ended, as the metadata that AG-UI and the AI SDK let a message have."""

import msgspec

import makaio_contracts as c
from makaio_contracts.base import Json


def metadata(ending: c.TurnEnd | None, field: str = "metadata") -> Json:
    """The field to add, which a whole answer does not have."""
    return {field: {"ending": msgspec.to_builtins(ending)}} if ending else {}
