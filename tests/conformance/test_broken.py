"""The suite is tested: each adapter here has one fault, and fails the case meant for it."""

import asyncio
import inspect
import json
from contextlib import suppress
from dataclasses import replace

import pytest
from msgspec import structs

from makaio_adapters.core import Draft, Entry, ProviderError
from makaio_conformance import create_test_config
from makaio_conformance.cases import CASES
from makaio_conformance.runner import run_case
from makaio_contracts import (
    Allow,
    Complete,
    Confirm,
    Deny,
    ImageBlock,
    TokenUsage,
    ToolApprove,
    ToolCallBlock,
)
from tests.conformance import gemini
from tests.conformance.gemini.dialect import CONFIG as GEMINI

GOOD = create_test_config()
BROKEN = []


def fails(case, problem):
    """Register `sabotage(adapter, bus)`, the case that it must fail, and the words it must use."""

    def register(sabotage):
        BROKEN.append(pytest.param(sabotage, case, problem, id=sabotage.__name__))
        return sabotage

    return register


def streaming(replacement):
    """A sabotage that puts `replacement(stream, request, draft)` around the connector's."""

    def sabotage(adapter, bus):
        stream = adapter.connector.stream
        adapter.connector.stream = lambda request, draft: replacement(stream, request, draft)

    sabotage.__name__ = replacement.__name__
    return sabotage


def requesting(change):
    """A sabotage that changes the request's fields as `change(request)` says."""

    def replacement(stream, request, draft):
        return stream(structs.replace(request, **change(request)), draft)

    replacement.__name__ = change.__name__
    return streaming(replacement)


def deciding(change):
    """A sabotage that puts `change(decision)` in place of the approver's answer."""

    def sabotage(adapter, bus):
        asked = set()

        async def meddle(call):
            if call.tool_call_id in asked:
                return None
            asked.add(call.tool_call_id)
            return await change(bus.request(call))

        bus.handle(ToolApprove, meddle, priority=1)

    sabotage.__name__ = change.__name__
    return sabotage


def with_parts(request, change):
    history = [Entry(entry.role, change(entry), entry.origin) for entry in request.history]
    return {"history": history}


@fails("streaming.deltas_add_up", "The deltas: expected")
@streaming
def drops_a_blank_delta(stream, request, draft):
    write = draft.text
    draft.text = lambda text: write(text) if text.strip() else None
    return stream(request, draft)


@fails("streaming.deltas_come_early", "for agent.message_delta")
@streaming
async def buffers_the_stream(stream, request, draft):
    await stream(request, buffer := Draft())
    draft.text(buffer.partial_text)
    draft.finish()


@fails("streaming.finish_reasons", "expected ('length'")
@streaming
async def hides_truncation(stream, request, draft):
    await stream(request, draft)
    draft.finish("stop")


@fails("streaming.semantic_subjects", "sdk.raw")
@streaming
def keeps_raw_events_to_itself(stream, request, draft):
    draft.raw = None
    return stream(request, draft)


@fails("reasoning.apart_from_text", "for agent.reasoning_delta")
@streaming
def says_its_reasoning_aloud(stream, request, draft):
    draft.reasoning = draft.text
    return stream(request, draft)


@fails("reasoning.signature", "The next request")
@requesting
def loses_signatures(request):
    return with_parts(request, lambda e: [structs.replace(p, opaque=None) for p in e.parts])


@fails("usage.once_a_response", "Usage: expected (12, 5")
@streaming
async def swaps_token_counts(stream, request, draft):
    await stream(request, draft)
    used = draft.usage
    draft.usage = TokenUsage(used.output_tokens, 0, used.input_tokens, 0, used.total_tokens)


@fails("history.continuation", "The history: expected")
@requesting
def forgets_earlier_turns(request):
    return {"history": request.history[-1:]}


@fails("media.image", "The media")
@requesting
def drops_images(request):
    return with_parts(request, lambda e: [p for p in e.parts if type(p.block) is not ImageBlock])


@fails("models.change", "The models asked")
@requesting
def sticks_to_one_model(request):
    return {"model": "scripted"}


@fails("models.settings", "The system prompt")
@requesting
def drops_the_system_prompt(request):
    return {"system": None}


@fails("output.native", "The schema's fields")
@requesting
def ignores_the_schema(request):
    return {"response_schema": None}


@fails("tools.round_trip", "have no result")
@requesting
def leaves_a_call_unanswered(request):
    return {"history": [entry for entry in request.history if entry.role != "tool"]}


@fails("tools.parallel", "The exchanges")
@requesting
def mixes_up_parallel_calls(request):
    def shuffle(entry):
        calls = [p.block for p in entry.parts if isinstance(p.block, ToolCallBlock)]
        return [
            structs.replace(p, block=structs.replace(p.block, args=calls.pop().args))
            if isinstance(p.block, ToolCallBlock)
            else p
            for p in entry.parts
        ]

    return with_parts(request, shuffle)


@fails("tools.bad_call.broken_json", "The tools that ran")
@streaming
async def repairs_broken_arguments(stream, request, draft):
    await stream(request, draft)
    for step in draft.steps:
        try:
            json.loads(step.content)
        except ValueError:
            step.pieces += "}" if step.kind == "tool_use" else ""


@fails("approvals.deny", "The tools that ran")
@deciding
async def runs_a_denied_tool(answer):
    return Allow() if isinstance(decision := await answer, Deny) else decision


@fails("approvals.updated_input", "expected ['Bergen'], got ['Oslo']")
@deciding
async def ignores_updated_input(answer):
    await answer
    return Allow()


@fails("approvals.fails_closed.handler_raises", "expected 'approval'")
@deciding
async def fails_open(answer):
    with suppress(Exception):
        return await answer
    return Allow()


@fails("approvals.parked_then_allowed.confirm", "for agent.paused")
@deciding
async def confirms_for_the_person(answer):
    return Allow() if isinstance(decision := await answer, Confirm) else decision


@fails("errors.cut_stream.ended_cleanly", "expected 'Whole.', got 'Half'")
@streaming
async def accepts_a_cut_stream(stream, request, draft):
    with suppress(ProviderError):
        await stream(request, draft)
    draft.finish()


@fails("errors.transient.provider", "agent.retry: expected")
@streaming
async def retries_behind_the_cores_back(stream, request, draft):
    for _ in range(2):
        with suppress(Exception):
            return await stream(request, draft)
    raise ProviderError("provider", "Failed twice.", retry=False)


@fails("errors.final.auth", "expected 'auth', got 'invalid_request'")
@streaming
async def miscategorises_errors(stream, request, draft):
    with suppress(Exception):
        return await stream(request, draft)
    raise ProviderError("invalid_request", "Reference 7Q.")


@fails("errors.stall", "for agent.complete")
@streaming
def never_starts_the_stall_clock(stream, request, draft):
    draft.alive = lambda: None
    return stream(request, draft)


@fails("interrupt.in_the_text", "stream to be closed")
@streaming
def reads_on_after_an_interrupt(stream, request, draft):
    return asyncio.shield(stream(request, draft))


@fails("safety.isolation", "The history: expected")
def shares_history_between_agents(adapter, bus):
    everyone = []

    def pool(request):
        everyone.append(request.history[-1])
        return {"history": everyone[:]}

    requesting(pool)(adapter, bus)


@fails("safety.secrets", "The key is in an event")
def leaks_its_key(adapter, bus):
    stream = adapter.connector.stream

    def forgetful(request, draft):
        adapter.connector.secrets = ()
        return stream(request, draft)

    adapter.connector.stream = forgetful


@fails("safety.nothing_left_running", "connections to the model to be closed")
def leaks_its_connection(adapter, bus):
    close = adapter.connector.close

    async def close_with_the_loop():
        try:
            await asyncio.Future()
        finally:
            await close()

    async def forget():
        adapter.leaked = asyncio.create_task(close_with_the_loop())

    adapter.connector.close = forget


@fails("safety.nothing_left_running", "Tasks are left running")
def leaks_a_task(adapter, bus):
    bus.leaked = [*getattr(bus, "leaked", ()), asyncio.create_task(asyncio.Event().wait())]


@fails("lifecycle.initial_message", "Each accepted message has one outcome")
def completes_twice(adapter, bus):
    def again(event):
        once.close()
        bus.publish(event)

    once = bus.on(Complete, again)


@fails("lifecycle.capabilities", "The adapter's capabilities")
def has_less_than_it_declares(adapter, bus):
    adapter.connector.capabilities -= {"images"}


@pytest.mark.parametrize(("sabotage", "name", "problem"), BROKEN)
def test_a_broken_adapter_fails_its_case(sabotage, name, problem):
    def build(bus, **options):
        adapter = GOOD.build(bus, **options)
        sabotage(adapter, bus)
        return adapter

    assert_fails(replace(GOOD, build=build), name, problem)


# Each is a mistake in the Gemini-style adapter's source: the right code, the wrong code, the case
# that must fail, and the advice that it must give.
MISTAKES = {
    "never_sends_the_key": (
        'headers={"x-goog-api-key": self.secrets[0]},',
        "",
        "connection.key",
        "Send `api_key`",
    ),
    "sends_the_key_in_another_header": (
        '"x-goog-api-key"',
        '"x-api-key"',
        "connection.key",
        "not in the header x-goog-api-key",
    ),
    "follows_redirects": (
        ", allow_redirects=False",
        "",
        "connection.redirect.307",
        "Turn redirects off",
    ),
    "follows_redirects_of_the_model_list": (
        "allow_redirects=False",
        "allow_redirects=not body",
        "connection.redirect.302",
        "Turn redirects off",
    ),
    "limits_the_pool": ("limit=0", "", "connection.many_streams", "pool no limit"),
    "has_a_timeout_of_its_own": (
        "timeout=aiohttp.ClientTimeout(),",
        "",
        "connection.no_timeout_of_its_own",
        "no timeouts",
    ),
    "takes_a_keep_alive_for_data": (
        "for _, data in parser.feed(chunk):",
        "for _, data in draft.alive() or parser.feed(chunk):",
        "connection.keep_alives",
        "do not call `draft.alive()`",
    ),
    "does_not_count_reasoning_as_data": (
        "draft.alive()",
        "b'thought' in data or draft.alive()",
        "connection.data_restarts_the_stall_clock",
        "`draft.alive()` was not called",
    ),
    "drops_is_error": ('"error" if is_error else ', "", "tools.is_error", "output's `is_error`"),
    "drops_tool_descriptions": (
        '"description": t.description, ',
        "",
        "tools.described",
        "ToolSpec's `description`",
    ),
    "drops_a_tools_images": (
        'yield {"inlineData"',
        'if entry.role != "tool": yield {"inlineData"',
        "media.from_a_tool",
        "Send the images in a `tool` entry",
    ),
    "drops_tool_choice": (
        "choice = settings.tool_choice",
        "choice = None",
        "settings.tool_choice.get_weather",
        "Send `request.settings.tool_choice`",
    ),
    "drops_tool_choice_none": (
        '"NONE"',
        '"AUTO"',
        "settings.no_tool_calls",
        "leave the tools out",
    ),
    "drops_reasoning_effort": (
        "request.reasoning_effort",
        "None",
        "settings.reasoning_effort",
        "Send `request.reasoning_effort`",
    ),
    **{
        f"drops_{name}": (
            f"settings.{name}",
            "None",
            f"settings.sampling.{name}",
            f"Send `request.settings.{name}`",
        )
        for name in ("top_p", "stop", "seed")
    },
    "drops_a_zero": (
        "if value is not None",
        "if value",
        "settings.sampling.temperature",
        "expected 0, got None",
    ),
    "sends_another_origins_signature": (
        "entry.origin == origin",
        "True",
        "history.foreign_data",
        "Use `opaque` only when",
    ),
    "has_one_origin_for_all_endpoints": (
        'f"gemini:{base_url}"',
        '"gemini"',
        "history.another_endpoint",
        "Put the endpoint's address in `origin`",
    ),
    "leaves_reasoning_out_of_the_output_count": (
        " + thought",
        "",
        "usage.reasoning_tokens",
        "Add the reasoning tokens",
    ),
    "hides_the_content_filter": (
        '"content_filter"',
        '"stop"',
        "streaming.filtered",
        "Pass the provider's reason",
    ),
}


@pytest.mark.parametrize(("right", "wrong", "name", "advice"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_in_a_new_adapter_fails_its_case(right, wrong, name, advice):
    source, module = inspect.getsource(gemini.adapter), {}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), module)
    assert_fails(replace(GEMINI, build=module["build"]), name, advice)


def assert_fails(config, name, problem):
    (case,) = (case for case in CASES if case.name == name)
    # Some faults show only as a wait that never ends. A busy machine gets a longer try.
    for patience in (0.3, 10):
        result = run_case(case, config, patience=patience)
        if problem in result.detail:
            break
    assert result.status == "failed"
    assert problem in result.detail
    assert f"Rule: {case.rule}" in result.detail
    assert "\n  adapter.initialized " in result.detail or "\n  agent." in result.detail
