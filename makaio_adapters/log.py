"""Structured logs: through the application's structlog setup, or else through standard logging."""

import logging
from collections.abc import MutableMapping
from typing import Any

NAME = "makaio_adapters"
# Standard logging refuses a field that has the name of one of a record's own attributes.
_RESERVED = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def logger(**bound: Any) -> Any:
    """A logger with these fields bound. Call it only when there is something to log."""
    # Imported here because it costs a third of the package's import time.
    import structlog

    if structlog.is_configured():
        return structlog.get_logger(NAME).bind(**bound)
    processors = [structlog.stdlib.filter_by_level, structlog.processors.format_exc_info, _record]
    return structlog.stdlib.BoundLogger(logging.getLogger(NAME), processors, bound)  # type: ignore[arg-type]


def _record(_: object, __: str, fields: MutableMapping[str, Any]) -> dict[str, Any]:
    """The fields become the record's attributes. The message shows them for plain formatters."""
    event = fields.pop("event")
    # Values are written with repr, so that text from a model cannot forge a log line.
    message = " ".join([event, *(f"{name}={value!r}" for name, value in fields.items())])
    extra = {f"{name}_" if name in _RESERVED else name: value for name, value in fields.items()}
    return {"msg": message, "extra": extra}
