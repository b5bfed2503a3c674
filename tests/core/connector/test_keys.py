"""A function for `api_key`: each request has its owner's key, and nobody else sees or feels it."""

import asyncio
import gc
import json
import logging
import threading
from concurrent.futures import Future

import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import SecretStr

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Assistant, Bus, KeyContext, tool
from makaio_adapters.core import Adapter, Connector, ProviderError, key_function
from makaio_adapters.core.connector.limiter import RateLimiter
from makaio_adapters.core.connector.lookup import MAX_THREADS_PER_TENANT
from makaio_adapters.otel import OpenTelemetry
from makaio_adapters.testing import Answer, Call, Fail, Hold, Raw, Responses, ScriptedModel, Thought
from makaio_adapters.testing.anthropic import AnthropicMessages
from makaio_contracts.semantic import SdkRaw, SdkRequest
from tests.core.rig import refusal, rig

APIS = {
    "chat": (None, {}),
    "responses": (Responses, {"api": "responses"}),
    "azure": (None, {"provider": "azure"}),
    "groq": (None, {"provider": "groq"}),
    "anthropic": (AnthropicMessages, {"provider": "anthropic"}),
}
each_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
ANN = {"principal": "ann", "tenant": "acme"}


def by_tenant(ctx):
    return f"key-of-{ctx.tenant}"


async def by_tenant_async(ctx):
    return SecretStr(f" key-of-{ctx.tenant}\n")


def serving(api, *steps):
    dialect = APIS[api][0]
    return ScriptedModel(*steps, dialect=dialect and dialect())


def assistant(api, model, api_key, **options):
    options = {"retry_delay": 0, "drain_timeout": 0} | APIS[api][1] | options
    return Assistant("m", base_url=model.url, api_key=api_key, **options)


def key_of(request):
    return request.headers["authorization"].removeprefix("Bearer ")


def keys(model):
    return [key_of(request) for request in model.requests]


async def failure(asking):
    with pytest.raises(AgentError) as raised:
        await asking
    return raised.value


@pytest.fixture
def shared_account(monkeypatch):
    for name in ("OPENAI", "AZURE_OPENAI", "GROQ", "ANTHROPIC"):
        monkeypatch.setenv(f"{name}_API_KEY", "shared-key")
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "shared-account")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Api-Key: shared-header\nAuthorization: Bearer shared-header")


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("function", [by_tenant, by_tenant_async])
async def test_each_tenant_sends_only_its_own_key(api, function, shared_account, monkeypatch):
    tenants = [f"t{number % 4}" for number in range(12)]
    async with serving(api, key_of) as model:
        for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
            monkeypatch.setenv(name, model.url)
        async with assistant(api, model, function) as desk:
            chats = [desk.session(f"s{n}", tenant=each) for n, each in enumerate(tenants)]
            replies = await asyncio.gather(*(chat.ask("Go") for chat in chats))
    assert [reply.text for reply in replies] == [f"key-of-{each}" for each in tenants]
    assert not [v for each in model.requests for v in each.headers.values() if "shared" in v]


@pytest.mark.parametrize("api", APIS)
async def test_it_is_sent_just_as_a_fixed_key_is(api):
    async with serving(api, "One.", "Two.") as model:
        for api_key in ("the-key", lambda ctx: "the-key"):
            await assistant(api, model, api_key).ask("Go")
    fixed, given = ({k.lower(): v for k, v in each.headers.items()} for each in model.requests)
    assert given == fixed


async def test_it_is_asked_for_every_kind_of_request():
    asked = []

    def numbered(ctx):
        asked.append(ctx)
        return f"key-{len(asked)}"

    steps = Fail(), Call("helper", {"task": "Go"}), "Sub.", "One.", "Timed.", "Summary.", "Title."
    async with serving("chat", *steps) as model:
        helper = assistant("chat", model, numbered).as_tool(name="helper", description="Helps.")
        async with assistant(
            "chat", model, numbered, tools=[helper], approve=lambda call: c.Allow()
        ) as desk:
            chat = desk.session("s", **ANN)
            assert (await chat.ask("Go")).text == "One."
            assert (await chat.wait(await chat.send("Later", after=0.01))).text == "Timed."
            assert await chat.compact(keep=0) == "Summary."
            await desk.bus.request(c.Infer(adapter_id=desk.name, prompt="Title?", **ANN))
    assert asked == [KeyContext("ann", "acme")] * 7
    assert keys(model) == [f"key-{number}" for number in range(1, 8)]


async def test_a_turn_that_another_replica_recovers_has_its_key_and_none_is_stored(tmp_path):
    options, hold = {"name": "desk", "store": f"sqlite:///{tmp_path}/db"}, Hold()
    async with serving("chat", hold, "Done.") as model:
        async with assistant("chat", model, by_tenant, **options) as desk:
            sent = await desk.session("s", **ANN).send("Go")
            await hold.reached()
        async with assistant("chat", model, by_tenant, **options) as desk:
            assert (await desk.session("s", **ANN).wait(sent)).text == "Done."
    assert keys(model) == ["key-of-acme"] * 2
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"acme" in stored
    assert b"key-of" not in stored


async def test_it_cannot_change_the_principal():
    seen = []

    def careless(ctx):
        seen.append(ctx.principal.pop("id"))
        return "key"

    async with rig("One.", "Two.", api_key=careless) as r, r.agent(principal={"id": 7}) as agent:
        await agent.ask("Go")
        await agent.ask("Go")
    assert seen == [7, 7]


@pytest.mark.parametrize("given", ["env:OPENAI_API_KEY", "file:key.txt"])
async def test_what_it_returns_is_never_a_reference(given, shared_account):
    async with rig(key_of, api_key=lambda ctx: given) as r, r.agent() as agent:
        assert (await agent.ask("Go")).text == given


def raises(kind):
    def function(ctx):
        raise kind("postgres://vault:hunter2@db")

    return function


async def awaits_what_is_cancelled(ctx):
    (future := asyncio.Future()).cancel()
    await future


async def raises_later(ctx):
    raise TimeoutError("hunter2")


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (raises(KeyError), "raised KeyError"),
        (raises(SystemExit), "raised SystemExit"),
        (raises(KeyboardInterrupt), "raised KeyboardInterrupt"),
        (raises(StopIteration), "raised StopIteration"),
        (raises_later, "raised TimeoutError"),
        (lambda ctx: raises_later(ctx), "raised TimeoutError"),
        (awaits_what_is_cancelled, "raised CancelledError"),
        (lambda ctx: None, "returned no key"),
        (lambda ctx: " \n", "returned no key"),
        (lambda ctx: b"hunter2", "returned bytes"),
        (lambda ctx: "hunter2\r\nX-Other: 1", "printable ASCII"),
        (lambda ctx: "hunter2é", "printable ASCII"),
        (lambda ctx: "hunter2" * 9999, "too long"),
    ],
)
async def test_without_a_key_nothing_is_sent(function, said, shared_account, caplog):
    caplog.set_level(logging.DEBUG)
    async with rig(api_key=function, fallback_models=["other"]) as r, r.agent(**ANN) as agent:
        error = await failure(agent.ask("Go"))
        assert (await refusal(r.request("adapter.infer", prompt="Go"))).code == "auth"
    assert (error.category, r.model.requests) == ("auth", [])
    assert said in str(error)
    assert "hunter2" not in f"{error} {r.events} {caplog.text} {[*map(vars, caplog.records)]}"


@pytest.mark.parametrize("plain", [True, False])
async def test_one_that_hangs_is_given_up(plain):
    never = Future()

    async def waits(ctx):
        await asyncio.Event().wait()

    function = (lambda ctx: never.result()) if plain else waits
    async with rig(api_key=function, first_byte_timeout=0.05) as r, r.agent() as agent:
        error = await failure(agent.ask("Go"))
    never.set_result("late")
    assert (error.category, "took over 0.05 s" in str(error)) == ("auth", True)


async def test_a_coroutine_that_is_returned_too_late_is_closed():
    released, late = threading.Event(), raises_later(None)
    async with (
        rig(api_key=lambda ctx: released.wait() and late, first_byte_timeout=0.05) as r,
        r.agent() as agent,
    ):
        assert "took over" in str(await failure(agent.ask("Go")))
    released.set()
    async with asyncio.timeout(20):
        while late.cr_frame:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_one_that_blocks_for_a_tenant_holds_only_some_threads_and_can_be_interrupted():
    released, entered = threading.Event(), threading.Semaphore(0)

    def function(ctx):
        if ctx.tenant == "slow":
            entered.release()
            released.wait()
        return by_tenant(ctx)

    async with serving("chat", key_of) as model, assistant("chat", model, function) as desk:
        chats = [desk.session(f"s{n}", tenant="slow") for n in range(MAX_THREADS_PER_TENANT + 3)]
        sent = [await chat.send("Go") for chat in chats]
        for _ in range(MAX_THREADS_PER_TENANT):
            assert await asyncio.to_thread(entered.acquire, timeout=30)
        assert (await desk.session("other", **ANN).ask("Go")).text == "key-of-acme"
        assert not entered.acquire(blocking=False)
        await chats[0].interrupt()
        assert (await chats[0].wait(sent[0])).outcome == "cancelled"
        released.set()
        assert (await chats[-1].wait(sent[-1])).text == "key-of-slow"


@each_api
@pytest.mark.parametrize("in_stream", [False, True])
async def test_an_echoed_key_is_in_no_error_event_log_or_trace(api, in_stream, caplog):
    caplog.set_level(logging.DEBUG)
    heard, spans, traces = [], InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    traces.add_span_processor(SimpleSpanProcessor(spans))
    refused = Fail("auth", "Incorrect API key: key-of-acme.")
    async with (
        serving(api, Answer("Hi", refused) if in_stream else refused) as model,
        Bus(tracer=OpenTelemetry(traces, content=True)) as bus,
        assistant(api, model, by_tenant, bus=bus, name="desk") as desk,
    ):
        scope = bus.scoped("adapter:anthropic" if api == "anthropic" else "adapter:openai")
        for subject in (SdkRaw, SdkRequest):
            scope.on(subject, heard.append)
        bus.on("agent.*", heard.append)
        error = await failure(desk.session("s", **ANN).ask("Go"))
        await bus.flush()
    assert "Incorrect API key: [redacted]." in str(error)
    assert any("[redacted]" in str(e) for e in heard if isinstance(e, SdkRaw)) == in_stream
    assert any(isinstance(event, SdkRequest) for event in heard)
    traced = [span.to_json() for span in spans.get_finished_spans()]
    assert "[redacted]" in str(traced)
    assert "key-of" not in f"{error} {heard} {traced} {caplog.text}"


@each_api
async def test_a_fixed_key_is_in_no_debug_log_either(api, caplog):
    caplog.set_level(logging.DEBUG)
    async with serving(api, "Hi.") as model:
        await assistant(api, model, "the-fixed-key").ask("Go")
    assert "HTTP Request" in caplog.text
    assert "the-fixed-key" not in caplog.text


@pytest.mark.parametrize("before", [0, 570], ids=["escaped", "cut short"])
async def test_a_key_that_is_escaped_or_cut_short_is_blanked_too(before):
    key = "ABSKsecret/" + "abc+def/" * 20
    body = json.dumps({"detail": f"{'x' * before} {key}"}).replace("/", "\\/")
    refused = Raw(body.encode(), status=401)
    async with rig(refused, api_key=lambda ctx: key) as r, r.agent() as agent:
        error = str(await failure(agent.ask("Go")))
    assert "[redacted]" in error
    assert "secret" not in error


async def test_a_retry_after_holds_back_that_key_and_takes_no_slot():
    limited = Fail("rate_limit", headers={"Retry-After": "100"})
    async with (
        rig(limited, key_of, api_key=by_tenant, max_concurrency=1) as r,
        r.agent(tenant="busy") as first,
        r.agent(tenant="busy") as second,
        r.agent(**ANN) as other,
    ):
        await first.send("Go")
        await r.until(c.Retry)
        await second.send("Go")
        assert (await other.ask("Go")).text == "key-of-acme"
    assert keys(r.model) == ["key-of-busy", "key-of-acme"]


async def test_a_retry_waits_for_retry_after_even_if_every_key_is_new():
    tokens = (f"token-{number}" for number in range(99))
    limited = Fail("rate_limit", headers={"Retry-After": "100"})

    async def mint(ctx):
        return next(tokens)

    async with rig(limited, "Two.", api_key=mint) as r, r.agent() as first, r.agent() as second:
        await first.send("Go")
        await r.until(c.Retry)
        assert (await second.ask("Other")).text == "Two."
    assert [each.text for each in r.model.requests] == ["Go", "Other"]


async def test_each_key_has_its_own_pace_and_waits_for_it_without_a_slot():
    options = {"requests_per_minute": 0.1, "max_concurrency": 1}
    async with (
        serving("chat", key_of) as model,
        assistant("chat", model, by_tenant_async, **options) as desk,
    ):
        await desk.session("first", tenant="busy").ask("Go")
        for number in range(3):
            await desk.session(f"s{number}", tenant="busy").send("Go")
        assert (await desk.session("other", **ANN).ask("Go")).text == "key-of-acme"
    assert keys(model) == ["key-of-busy", "key-of-acme"]


async def test_the_limiter_keeps_nothing_of_a_key_whose_waits_are_over():
    limiter = RateLimiter(1, per_minute=60_000)
    for number in range(200):
        await limiter.enter("m", f"key-{number}")
        limiter.hold("m", f"key-{number}", 0.001)
        limiter.leave()
    await asyncio.sleep(0.01)  # Timers run in order, so every earlier one has run.
    gc.collect()
    assert [len(each) for each in vars(limiter).values() if hasattr(each, "keys")] == [0, 0]


@each_api
async def test_models_are_listed_with_the_key_for_nobody(api, shared_account):
    asked, given = [], iter(["house-key", None])

    def function(ctx):
        asked.append(ctx)
        return next(given)

    async with serving(api) as model, assistant(api, model, function) as desk:
        listing = c.ListModels(adapter_id=desk.name)
        assert [each.name for each in (await desk.bus.request(listing)).models] == ["scripted"]
        assert (await refusal(desk.bus.request(listing))).code == "auth"
    assert asked == [KeyContext(None, None)] * 2


async def test_turns_go_on_if_there_is_no_key_to_learn_the_windows_with():
    known, missed = {"acme": "acme-key"}, asyncio.Event()

    async def function(ctx):
        if ctx.tenant is None:
            missed.set()
        return known[ctx.tenant]

    async with rig(key_of, api_key=function) as r, r.agent(**ANN) as agent:
        await agent.ask("Go")
        await missed.wait()
        assert (await agent.ask("Go")).text == "acme-key"


@pytest.mark.parametrize(
    ("api", "refused"),
    [
        ("responses", "The encrypted content could not be verified."),
        ("responses", "Container with id 'cntr_1' not found."),
        ("anthropic", "Invalid `signature` in `thinking` block"),
    ],
)
@pytest.mark.parametrize("within_a_turn", [False, True])
async def test_a_session_outlasts_data_that_is_bound_to_an_old_key(api, refused, within_a_turn):
    current = ["old-key"]

    @tool(read_only=True)
    async def look() -> str:
        """Look."""
        if within_a_turn:
            current[0] = "new-key"
        return "Seen."

    def bound(request):
        foreign = key_of(request) == "new-key" and "of-old-key" in json.dumps(request.json)
        return Fail("invalid_request", refused) if foreign else "Fine."

    first = Answer(Thought("Hm.", "of-old-key"), Call("look"))
    async with (
        serving(api, first, bound) as model,
        assistant(api, model, lambda ctx: current[0], tools=[look]) as desk,
    ):
        assert (await desk.ask("One")).text == "Fine."
        current[0] = "new-key"
        assert [(await desk.ask(each)).text for each in ("Two", "Three")] == ["Fine."] * 2
    assert sum(isinstance(bound(request), Fail) for request in model.requests) == 1


@pytest.mark.parametrize(
    ("provider", "client"), [("openai", AsyncOpenAI), ("anthropic", AsyncAnthropic)]
)
async def test_what_would_replace_its_key_is_refused_at_once(provider, client):
    async with client(api_key="shared", base_url="http://127.0.0.1:1") as own:
        with pytest.raises(ValueError, match="A client has its own address and key"):
            Assistant("m", provider=provider, api_key=by_tenant, client=own)
    for header in ("Authorization", "api-key", "X-Api-Key"):
        with pytest.raises(ValueError, match=f"The header {header} would be used"):
            Assistant("m", provider=provider, api_key=by_tenant, headers={header: "shared"})
    with pytest.raises(TypeError, match="must take one argument"):
        Assistant("m", provider=provider, api_key=lambda: "key")


class Echo(Connector):
    name = provider = origin = "echo"

    def __init__(self, api_key):
        self.key_function = key_function(api_key)

    async def stream(self, request, draft):
        if request.history[-1].text == "Fail":
            raise ProviderError("auth", f"Bad key {request.api_key}")
        draft.text(f"{request.api_key[::-1]} {'key-of' in repr(request)}")
        draft.finish()


async def test_any_connector_can_take_one():
    async with (
        Bus() as bus,
        Adapter(bus, Echo(by_tenant), model="m") as adapter,
        AgentClient(bus, adapter.adapter_id, **ANN) as agent,
    ):
        assert (await agent.ask("Go")).text == "emca-fo-yek False"
        assert "Bad key [redacted]" in str(await failure(agent.ask("Fail")))
