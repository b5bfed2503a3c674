"""Builds a model request from a session's state, trimming the history if needed. No I/O."""

from collections.abc import Sequence
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from makaio_contracts import AppendPrompt, Settings, ToolOutputBlock

from ..calls.big_results import FETCH_TOOL
from ..calls.handoffs import handoff_tools
from ..connector.base import ModelRequest, ToolSpec, once_each
from ..connector.estimate import BYTES_PER_TOKEN, tokens
from ..errors import TurnError
from ..history import Entry, Part
from ..session.catalog import wire_name
from ..session.runtime import Runtime
from ..session.structured import ANSWER_TOOL, INSTRUCTION, AnswerFormat, format_of
from ..state.state import State, overlay
from ..state.turn import Turn
from .frames import for_model, with_context
from .trimming import trim, trim_after_summary
from .view import View

_NO_SETTINGS = Settings()
_MAY_HAVE_RUN = (
    "This call was cut off, and may have run. Its outcome will come in a later message. "
    "Do not make it again."
)


def system_prompt(
    own: str | None, given: str | AppendPrompt | None, *more: str | None
) -> str | None:
    """The adapter's prompt, replaced by or followed by the agent's, and then the rest."""
    first = (
        [own, given.content]
        if isinstance(given, AppendPrompt)
        else [own if given is None else given]
    )
    return "\n\n".join(filter(None, [*first, *more])) or None


def with_format(runtime: Runtime, request: ModelRequest, form: AnswerFormat) -> ModelRequest:
    """Ask for structured output. Many servers call no tools if given a native schema."""
    if request.settings.tool_choice == "none":
        # That choice would forbid the call that gives the answer, too.
        request = replace(request, tools=(), settings=replace(request.settings, tool_choice=None))
    connector = runtime.models.route(request.model).connector
    if not request.tools and "native_schema" in connector.capabilities:
        return replace(request, response_schema=form.wire)
    system = system_prompt(request.system, None, INSTRUCTION)
    tools = _with_builtins(request.tools, [form.tool])
    return replace(request, system=system, tools=tools, answer_tool=ANSWER_TOOL)


def conversation_id(key: tuple[str, str]) -> str:
    """What a provider is told of a session's id, which may be any text, and may be private."""
    return sha256(msgspec.json.encode(key)).hexdigest()[:32]


def build_request(
    runtime: Runtime, state: State, turn: Turn, model: str, view: View, budget: int | None
) -> ModelRequest:
    """The turn's next request to this model, with at most `budget` tokens of the view, if set."""
    limits, request = state.limits, _without_history(runtime, state, turn, model)
    history = _with_unknown_outcomes(state, [for_model(entry) for entry in view.entries])
    if turn.turn_context:
        history[view.anchor] = with_context(history[view.anchor], turn.turn_context)
    if limits.max_input_tokens:
        room = _room(request, limits.max_input_tokens)
        budget = min(room, budget or room)
    if budget or limits.max_messages:
        history = trim_after_summary(history, view, limits.max_messages, budget)
    request = replace(request, history=history)
    form = format_of(state, turn)
    return with_format(runtime, request, form) if form else request


def request_without_tools(
    runtime: Runtime, state: State, model: str, history: list[Entry], instructions: str | None
) -> ModelRequest:
    """A request for `adapter.infer`, with the state's options and as much of `history` as fits."""
    limits, settings = state.limits, state.options.settings or _NO_SETTINGS
    request = ModelRequest(
        model=model,
        system=_system(runtime, state, instructions),
        history=(),
        settings=replace(settings, tool_choice=None),
        reasoning_effort=_effort(state),
    )
    history = [for_model(entry) for entry in history]
    room = limits.max_input_tokens and _room(request, limits.max_input_tokens)
    return replace(request, history=trim(history, len(history) - 1, limits.max_messages, room))


def _with_unknown_outcomes(state: State, history: list[Entry]) -> list[Entry]:
    """A background call's note says that it has not run. Reword that if it may have run."""
    unknown = {call.id for call in state.background.values() if call.doubted and not call.cut_off}
    if not unknown:
        return history

    def reworded(part: Part) -> Part:
        if isinstance(part.block, ToolOutputBlock) and part.block.tool_call_id in unknown:
            return replace(part, block=replace(part.block, output=_MAY_HAVE_RUN))
        return part

    for position, entry in enumerate(history):
        if (parts := [*map(reworded, entry.parts)]) != list(entry.parts):
            history[position] = replace(entry, parts=parts)
    return history


def room_for_history(runtime: Runtime, state: State, turn: Turn, model: str, limit: int) -> int:
    """How many of a request's `limit` tokens are left beside the prompt and the tools."""
    return _room(_without_history(runtime, state, turn, model), limit)


def size_of(request: ModelRequest) -> int:
    """An estimate of the request's input tokens."""
    return _size_without_history(request) + sum(map(tokens, request.history))


def _room(request: ModelRequest, limit: int) -> int:
    return max(1, limit - _size_without_history(request))


def _size_without_history(request: ModelRequest) -> int:
    sizes = once_each(request.tools, "size", lambda tool: len(msgspec.json.encode(tool)))
    fixed = len(msgspec.json.encode((request.system, ()))) + sum(sizes) + len(sizes)
    return fixed // BYTES_PER_TOKEN


def _without_history(runtime: Runtime, state: State, turn: Turn, model: str) -> ModelRequest:
    effort = _effort(state)
    binds = runtime.models.route(model).connector.binds_reasoning and effort not in (None, "none")
    tools = _tools(state, runtime.catalogs.of(state).specs, fetch_early=binds)
    return ModelRequest(
        model=model,
        system=_system(runtime, state, state.plan.instructions),
        history=(),
        tools=tools,
        settings=_settings(state, turn),
        reasoning_effort=effort,
    )


def _system(runtime: Runtime, state: State, planned: str | None) -> str | None:
    named = state.definition.instructions if state.definition else None
    return system_prompt(runtime.config.system_prompt, state.options.system_prompt, named, planned)


def _effort(state: State) -> str | None:
    effort = state.options.reasoning_effort
    return "xhigh" if effort == "extra-high" else effort


def _tools(state: State, own: Sequence[ToolSpec], *, fetch_early: bool) -> Sequence[ToolSpec]:
    """The session's own tools, and the built-in ones.

    Some providers refuse earlier reasoning once the list of tools has changed. With `fetch_early`,
    `fetch_result` is offered from the start, and not only after the first big result.
    """
    early = fetch_early and own and all(tool.name != FETCH_TOOL.name for tool in own)
    fetch = [FETCH_TOOL] if state.big_results or early else []
    return _with_builtins(own, [*fetch, *handoff_tools(state)])


def _with_builtins(tools: Sequence[ToolSpec], builtins: list[ToolSpec]) -> Sequence[ToolSpec]:
    if not builtins:
        return tools
    if taken := {tool.name for tool in tools} & {tool.name for tool in builtins}:
        message = f"A toolset offers {taken.pop()!r}, which is a built-in tool's name. Rename it."
        raise TurnError("invalid_request", message)
    return [*tools, *builtins]


def _settings(state: State, turn: Turn) -> Settings:
    settings = overlay(state.options.settings or _NO_SETTINGS, turn.message.settings)
    if (choice := settings.tool_choice) in (None, "auto", "none"):
        return settings
    # A call is forced on the first step only, or the turn could never end.
    return replace(settings, tool_choice=None if turn.all_steps else wire_name(choice))
