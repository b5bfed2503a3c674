"""`adapter.infer`: one answer from the model, with no session."""

import msgspec
from msgspec.structs import replace

from makaio_contracts import AgentOptions, Infer, Inference, Settings, TextBlock, TokenUsage

from ..connector.base import ModelRequest
from ..errors import TurnError
from ..history import Entry, Part
from ..session import prompt
from ..session.inputs import check_options, invalid
from ..session.runtime import Runtime
from ..session.structured import answer_format, correction
from ..state.turn import DEFAULT_LIMITS


async def infer(runtime: Runtime, request: Infer) -> Inference:
    """Ask the model. With a schema, `text` is JSON that fits it."""
    model, schema = request.model or runtime.default_model, request.response_schema
    check_options(AgentOptions(model=model, response_schema=schema))
    if not request.prompt.strip():
        raise invalid("The prompt is blank.")
    asked = ModelRequest(
        model=model or "",
        system=prompt.system_prompt(runtime.config.system_prompt, request.system_prompt),
        history=[Entry.user(request.prompt)],
        settings=request.settings or Settings(),
    )
    usage: TokenUsage | None = None

    def count(model: str, used: TokenUsage | None) -> None:
        nonlocal usage
        usage = used + usage if used else usage

    form = None if schema is None else answer_format(schema)
    asked = prompt.with_format(runtime, asked, form) if form else asked
    for _ in range(1 + (DEFAULT_LIMITS.max_output_retries or 0)):
        response = await runtime.models.respond(asked, count)
        count(response.model, response.usage)
        if form is None:
            return Inference(response.entry.text, usage)
        output, fault = await form.check(response, runtime.bus)
        if not fault:
            return Inference(msgspec.json.encode(output).decode(), usage)
        said = Entry("assistant", [Part(TextBlock(response.entry.text or "(no answer)"))])
        asked = replace(asked, history=[*asked.history, said, Entry.user(correction(fault))])
    raise TurnError("invalid_output", f"The answer does not fit responseSchema: {fault}")
