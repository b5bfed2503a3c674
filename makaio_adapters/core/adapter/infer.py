"""`adapter.infer`: one answer from the model, with no session."""

import msgspec
from msgspec.structs import asdict, replace

from makaio_adapters.ids import new_id
from makaio_contracts import AgentOptions, Infer, Inference, Settings, TextBlock, TokenUsage, Usage

from ..connector.base import ModelRequest
from ..errors import TurnError
from ..events.publisher import EventPublisher
from ..history import Entry, Part
from ..model.build_request import system_prompt, with_format
from ..session.inputs import check_options, invalid
from ..session.runtime import Runtime
from ..session.structured import answer_format, correction
from ..state.state import State
from ..state.turn import DEFAULT_LIMITS


class _Meter:
    """Announces the usage of each of an inference's requests, and sums it."""

    def __init__(self, runtime: Runtime, request: Infer) -> None:
        own_id = new_id("infer")
        self._events = EventPublisher(runtime.outlets, own_id, State(agent_id=own_id))
        self._billed = {"provider": runtime.models.provider, "principal": request.principal}
        self._unpriced = False
        self.total: TokenUsage | None = None

    def count(self, model: str, usage: TokenUsage | None) -> None:
        if usage:
            self._events.publish(Usage, model=model, **self._billed, **asdict(usage))
            self.total = usage + self.total
        self._unpriced = self._unpriced or usage is None
        if self._unpriced and self.total:
            self.total = replace(self.total, cost=None)


async def infer(runtime: Runtime, request: Infer) -> Inference:
    """Ask the model. With a schema, `text` is JSON that fits it."""
    model, schema = request.model or runtime.default_model, request.response_schema
    check_options(AgentOptions(model=model, response_schema=schema))
    if not request.prompt.strip():
        raise invalid("The prompt is blank.")
    asked = ModelRequest(
        model=model or "",
        system=system_prompt(runtime.config.system_prompt, request.system_prompt),
        history=[Entry.user(request.prompt)],
        settings=request.settings or Settings(),
    )
    meter = _Meter(runtime, request)
    form = None if schema is None else answer_format(schema)
    asked = with_format(runtime, asked, form) if form else asked
    for _ in range(1 + (DEFAULT_LIMITS.max_output_retries or 0)):
        response = await runtime.models.respond(asked, meter.count, check=None)
        meter.count(response.model, response.usage)
        if form is None:
            return Inference(response.entry.text, meter.total)
        output, fault = await form.check(response)
        if not fault:
            return Inference(msgspec.json.encode(output).decode(), meter.total)
        said = Entry("assistant", [Part(TextBlock(response.entry.text or "(no answer)"))])
        asked = replace(asked, history=[*asked.history, said, Entry.user(correction(fault))])
    raise TurnError("invalid_output", f"The answer does not fit responseSchema: {fault}")
