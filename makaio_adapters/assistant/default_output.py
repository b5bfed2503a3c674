"""An assistant's `output_type` and `validate`, which its adapter applies to every turn."""

from typing import Any

from makaio_adapters.client.options import Validate
from makaio_adapters.client.outputs import Outputs, expecting
from makaio_adapters.client.typed import Mistyped
from makaio_adapters.core.config import Checked
from makaio_contracts.base import Json

MAX_TYPED_MESSAGES = 10_000


class DefaultOutput:
    """An `OutputCheck`. With no `output_type`, it changes nothing."""

    def __init__(self, output_type: Any, validate: Validate[Any] | None) -> None:
        self._own = own = expecting(output_type, validate)
        if own:
            own.finish()  # It is no message's, so it keeps no ContextVars.
        self.schema = own.kind.schema if own else None
        # What the assistant's own clients wait for.
        self.outputs = Outputs(MAX_TYPED_MESSAGES, own)

    async def check(self, key: str, answer: object) -> Checked:
        """As `OutputCheck.check`. A client that waits here gets the very value that passed."""
        assert self._own
        waiting = self.outputs.get(key)
        expected = waiting if waiting and waiting.host else self._own.again()
        try:
            return Checked(await expected.judge(answer, self._own.validate, replaces=True))
        except Mistyped as error:
            return Checked(answer, str(error))

    def withholds(self, key: str) -> bool:
        """Only the assistant's own caller sees an answer that its validators may yet refuse."""
        own, waiting = self._own, self.outputs.get(key)
        may_refuse = own and (own.validate or own.kind.has_validators)
        return bool(may_refuse and not (waiting and waiting.sent))

    def refuse_schema(self, options: Json) -> None:
        """Refuse a schema whose answers would then be read as the assistant's type."""
        if self.schema is not None and (
            options.get("response_schema") is not None or options.get("responseSchema") is not None
        ):
            raise TypeError(
                "An assistant with an output_type takes no response_schema. "
                "Give `ask` another output_type."
            )
