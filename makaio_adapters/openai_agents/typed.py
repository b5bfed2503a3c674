"""An assistant whose messages all have one `output_type`, unless they name another."""

from typing import Any

from makaio_adapters.assistant import Assistant
from makaio_adapters.assistant.conversation import Conversation
from makaio_adapters.assistant.session import Session
from makaio_adapters.client.typed import OutputType


class _Typed(Conversation):
    _output_type: Any

    async def ask(self, message: Any, **send: Any) -> Any:
        return await super().ask(message, **self._typed(send))

    def stream(self, message: Any, **send: Any) -> Any:
        return super().stream(message, **self._typed(send))

    def _typed(self, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"output_type": options.get("output_type") or self._output_type}


class _TypedSession(_Typed, Session):
    async def send(self, message: Any, **send: Any) -> str:
        return await super().send(message, **self._typed(send))

    async def wait(self, message_id: str, **expected: Any) -> Any:
        return await super().wait(message_id, **self._typed(expected))


class TypedAssistant(_Typed, Assistant):
    """Other clients of the bus, such as the gateway, get JSON that fits the type's schema."""

    def __init__(self, output_type: Any, **options: Any) -> None:
        super().__init__(**options)
        self._output_type = output_type
        self._service.parts.start["response_schema"] = OutputType(output_type).schema

    def session(self, session_id: str, **start: Any) -> Session:
        """As `Assistant.session`."""
        session = _TypedSession(self, self._service, session_id, start)
        session._output_type = self._output_type
        return session
