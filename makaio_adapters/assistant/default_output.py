"""An assistant's `output_type` and `validate`, for the messages that name none."""

from typing import Any

from makaio_adapters.client import AgentClient, Reply
from makaio_adapters.client.options import Validate
from makaio_adapters.client.outputs import expecting
from makaio_contracts.base import Json


class DefaultOutput:
    """With no `output_type`, it changes nothing."""

    def __init__(self, output_type: Any, validate: Validate[Any] | None) -> None:
        expected = expecting(output_type, validate)
        self.schema = expected.kind.schema if expected else None
        self.validate = validate
        self._output_type = output_type

    def check(self, options: Json) -> None:
        """Refuse a schema whose answers would then be read as the assistant's type."""
        if self.schema is not None and (
            options.get("response_schema") is not None or options.get("responseSchema") is not None
        ):
            raise TypeError(
                "An assistant with an output_type takes no response_schema. "
                "Give `ask` another output_type."
            )

    def fill(self, options: Json) -> Json:
        """A message's options. The assistant's `validate` is only for the assistant's type."""
        self.check(options)
        if self.schema is None or options.get("output_type") not in (None, self._output_type):
            return options
        validate = options.get("validate") or self.validate
        return options | {"output_type": self._output_type, "validate": validate}

    async def wait(self, agent: AgentClient, message_id: str, **expected: Any) -> Reply[Any]:
        """`AgentClient.wait`. What the message was sent with comes before the default."""
        if agent.expected(message_id) is None:
            expected = self.fill(expected)
        return await agent.wait(message_id, **expected)
