"""Every request to a model passes the owner's hooks and limits, and is billed."""

import asyncio

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError, Assistant, BusError, Hooks, Reject, Respond
from makaio_adapters.testing import Answer, Call, Cut, Fail, Hold, ScriptedModel
from makaio_adapters.testing.anthropic import AnthropicMessages

PRICES = {name: {"input": 1e6, "output": 1e6} for name in ("top", "mid", "leaf")}
ONE = c.TokenUsage(input_tokens=1, total_tokens=1)
TEN = c.TokenUsage(input_tokens=8, output_tokens=2, total_tokens=10)


def look() -> str:
    """Look."""
    return "seen"


def assistant(model, name, /, tools=(), **options):
    return Assistant(name, tools, base_url=model.url, api_key="x", **options)


def as_tool(child, **options):
    return [child.as_tool(name="work", description="Work.", **options)]


def team(last):
    """Each agent above `leaf` delegates once. `leaf` looks, and then gives `last`."""

    def script(request):
        first = request.messages[-1].role == "user"
        if request.model == "leaf":
            return Answer(Call("look"), usage=TEN) if first else last
        return Answer(Call("work", {"task": "go"}) if first else "Done.", usage=ONE)

    return ScriptedModel(script)


def infer(agent, prompt="Title?", **fields):
    return agent.bus.request(c.Infer(adapter_id=agent.name, prompt=prompt, **fields))


def user(text):
    return c.Message(blocks=[c.TextBlock(text)])


async def test_infer_has_the_hosts_options_and_hooks_but_not_its_type():
    bill, seen = [], []

    def before_turn(ctx, message):
        return Reject("No.") if "bad" in message.text else message.text.replace("4111", "card")

    hooks = Hooks(
        before_turn=before_turn,
        before_model=lambda ctx, _: seen.append((ctx.principal, ctx.context, ctx.deps)),
        after_turn=lambda ctx, text: text.upper(),
    )
    options = {"context": {"shop": 1}, "settings": {"max_tokens": 50}, "output_type": list[int]}
    options |= {"hooks": hooks, "on_usage": bill.append, "prices": PRICES}
    options |= {"deps_for": lambda call: f"db of {call.principal}"}
    options |= {"system_prompt": lambda ctx: f"Serve {ctx.principal}."}
    async with (
        ScriptedModel(Answer("a title", usage=TEN)) as model,
        assistant(model, "top", **options) as agent,
    ):
        history = [user("bad"), user("my 4111")]
        answer = await infer(agent, "name 4111", principal="ann", history=history)
    (asked,) = model.requests
    assert (answer.text, answer.usage.cost, asked.max_tokens) == ("A TITLE", 10, 50)
    assert asked.system == "Serve ann."
    assert [each.text for each in asked.messages] == ["my card", "name card"]
    assert seen == [("ann", {"shop": 1}, "db of ann")]
    assert [(each.principal, each.usage.cost) for each in bill] == [("ann", 10)]


@pytest.mark.parametrize("hook", ["before_turn", "before_model", "after_turn"])
async def test_a_hook_rejects_infer(hook):
    hooks, bill = Hooks(**{hook: lambda ctx, _: Reject("Spent.")}), []
    async with (
        ScriptedModel(lambda _: Answer("Hi.")) as model,
        assistant(model, "top", hooks=hooks, on_usage=bill.append) as agent,
    ):
        with pytest.raises(BusError) as caught:
            await infer(agent)
    assert (caught.value.code, caught.value.message) == ("rejected", "Spent.")
    assert len(model.requests) == len(bill) == (hook == "after_turn")


async def test_before_turn_answers_infer():
    hooks = Hooks(before_turn=lambda ctx, _: Respond("Closed."))
    async with ScriptedModel() as model, assistant(model, "top", hooks=hooks) as agent:
        assert (await infer(agent)).text == "Closed."


@pytest.mark.parametrize("limits", [{"max_cost": 5}, {"max_total_tokens": 5}])
async def test_infer_stops_correcting_at_a_limit(limits):
    async with (
        ScriptedModel(lambda _: Answer("no JSON", usage=TEN)) as model,
        assistant(model, "top", prices=PRICES, limits=limits) as agent,
    ):
        with pytest.raises(BusError) as caught:
            await infer(agent, response_schema={"type": "object"})
    assert (caught.value.code, len(model.requests)) == ("limit", 1)


async def test_a_sub_agent_at_any_depth_is_under_its_callers_hooks_and_prices():
    seen = []

    def noting(name):
        def hook(ctx, messages):
            seen.append((name, ctx.session_id, ctx.principal, ctx.context, ctx.deps))
            return [user(name), *messages]

        return Hooks(before_model=hook)

    async with team(Answer("Found.", usage=TEN)) as model:
        leaf = assistant(model, "leaf", [look])
        mid = assistant(model, "mid", as_tool(leaf), hooks=noting("mid"), deps="mid's")
        options = {"hooks": noting("top"), "prices": PRICES, "context": {"tenant": 7}}
        async with assistant(model, "top", as_tool(mid), **options) as top:
            reply = await top.session("s", principal="ann").ask("Go", deps="own")
    assert [each for each in seen if each[0] == "top"] == [
        ("top", "s", "ann", {"tenant": 7}, "own")
    ] * 6
    assert [each[2:] for each in seen if each[0] == "mid"] == [("ann", {}, "mid's")] * 4
    assert [each.text for each in model.requests[2].messages] == ["top", "mid", "go"]
    assert reply.usage.cost == 24


async def test_a_callers_rejection_ends_the_sub_agents_turn():
    hooks = Hooks(before_model=lambda ctx, ms: Reject("Spent.") if ms[0].text == "go" else None)
    async with team(None) as model:
        tools = as_tool(assistant(model, "leaf", [look]))
        reply = await assistant(model, "top", tools, hooks=hooks).ask("Start")
    assert [each.model for each in model.requests] == ["top", "top"]
    assert "Spent." in reply.tool_calls[0].result


async def test_deps_for_a_callers_hook_is_told_the_callers_name():
    seen = []
    hooks = Hooks(before_model=lambda ctx, _: seen.append((ctx.adapter_id, ctx.deps)))
    options = {"name": "top", "hooks": hooks, "deps_for": lambda ctx: f"for {ctx.adapter_id}"}
    async with team(Answer("Found.")) as model:
        tools = as_tool(assistant(model, "leaf", [look]))
        await assistant(model, "top", tools, **options).ask("Go")
    assert seen == [("top", "for top")] * 4


async def test_a_failed_attempt_is_billed_before_its_retry_ends():
    retry, bills = Hold(), []
    async with ScriptedModel(Answer("Ha", Cut()), Answer(retry, "Hello.")) as model:
        async with assistant(model, "top", on_usage=bills.append, retry_delay=0) as top:
            asking = asyncio.create_task(top.ask("Go"))
            await retry.reached()
            [session] = (await top.sessions.list()).sessions
            stored = (await top.sessions.export(session.session_id)).records
            assert [each["type"] for each in stored].count("used") == len(bills) == 1
            retry.release()
            await asking


def confirm_look(call):
    return c.Confirm("Look?") if call.tool_name == "look" and not call.confirmed else c.Allow()


async def test_a_callers_hook_has_its_context_and_deps_after_a_restart(tmp_path):
    seen = []
    hooks = Hooks(before_model=lambda ctx, _: seen.append((ctx.message_id, ctx.context, ctx.deps)))
    options = {"hooks": hooks, "approve": confirm_look, "context": {"tenant": 7}}
    options |= {"name": "top", "store": f"sqlite:///{tmp_path}/kept.db"}
    async with team(Answer("Found.")) as model:
        tools = as_tool(assistant(model, "leaf", [look]))
        async with assistant(model, "top", tools, **options) as top:
            paused = await top.session("s").ask("Go", deps="first")
        async with assistant(model, "top", tools, **options) as top:
            approval = paused.approvals[0].approval_id
            await top.session("s").resolve(approval, c.Allow(), deps="second")
            reply = await top.session("s").wait(paused.message_id)
    assert reply.text == "Done."
    assert seen == [(paused.message_id, {"tenant": 7}, d) for d in ["first"] * 2 + ["second"] * 2]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("end", ["cut", "stall", "stop", "unreported"])
async def test_usage_that_never_came_is_estimated(provider, end):
    bill, hold = [], Hold()
    last = {"cut": [Cut()], "unreported": []}.get(end, [hold])
    answer = Answer("word " * 400, *last, usage=None if end == "unreported" else TEN)
    options = {"provider": provider, "prices": PRICES, "on_usage": bill.append, "max_retries": 0}
    options |= {"stall_timeout": 0.2} if end == "stall" else {}
    scripted = ScriptedModel(
        answer, dialect=AnthropicMessages() if provider == "anthropic" else None
    )
    async with scripted as model, assistant(model, "top", **options) as agent:
        session, arrived = agent.session("s"), asyncio.Event()
        agent.bus.on(c.MessageDelta, lambda _: arrived.set())
        asking = asyncio.create_task(session.ask("x" * 400))
        if end == "stop":
            await arrived.wait()
            await session.interrupt()
        try:
            usage = (await asking).usage
        except AgentError as error:
            usage = error.reply.usage
        assert (await session.history()).usage == usage
    assert [each.usage for each in bill] == [usage]
    assert (usage.estimated, usage.output_tokens) == (True, 500)
    counted = provider == "anthropic" and end != "unreported"
    assert usage.input_tokens == 8 if counted else 100 <= usage.input_tokens < 120
    assert usage.cost == usage.total_tokens == usage.input_tokens + 500


async def test_a_refused_request_costs_nothing():
    async with ScriptedModel(Fail("rate_limit"), Answer("Hi.", usage=TEN)) as model:
        assert (await assistant(model, "top", retry_delay=0).ask("Hi")).usage == TEN


@pytest.mark.parametrize("how", ["interrupt", "timeout", "turn's timeout"])
async def test_a_running_sub_agent_that_is_stopped_is_counted_once(how):
    bill, arrived = [], asyncio.Event()
    async with team(Answer("word " * 400, Hold())) as model:
        timeout = {"timeout": 1} if how == "timeout" else {}
        limits = {"timeout_seconds": 1} if how == "turn's timeout" else None
        mid = assistant(model, "mid", as_tool(assistant(model, "leaf", [look])))
        options = {"prices": PRICES, "on_usage": bill.append, "limits": limits}
        async with assistant(model, "top", as_tool(mid, **timeout), **options) as top:
            top.bus.on(c.MessageDelta, lambda _: arrived.set())
            session = top.session("s")
            asking = asyncio.create_task(session.ask("Go"))
            if how == "interrupt":
                await arrived.wait()
                await session.interrupt()
            try:
                reply = await asking
            except AgentError as error:
                reply = error.reply
            total = (await session.history()).usage
    assert reply.usage == total == sum((each.usage for each in bill), c.TokenUsage())
    assert total.estimated
    assert total.cost > 512


@pytest.mark.parametrize("request_type", [c.Interrupt, c.Rewind, c.StopAgent])
async def test_a_parked_sub_agent_that_is_stopped_is_counted_once(request_type):
    async with team(None) as model:
        tools = as_tool(assistant(model, "leaf", [look]))
        async with assistant(model, "top", tools, approve=confirm_look, prices=PRICES) as top:
            paused = await top.session("s", agent_id="a").ask("Go")
            fields = {"message_id": paused.message_id} if request_type is c.Rewind else {}
            await top.bus.request(request_type(adapter_id=top.name, agent_id="a", **fields))
            assert (await top.sessions.history("s")).usage.cost == 11


async def test_a_background_calls_sub_agent_is_counted_when_its_session_stops():
    def approve(call):
        asks = call.tool_name == "work" and not call.confirmed
        return c.Confirm("Work?", background=True) if asks else c.Allow()

    bill, arrived = [], asyncio.Event()
    async with team(Answer("word " * 400, Hold())) as model:
        tools = as_tool(assistant(model, "leaf", [look]))
        options = {"approve": approve, "prices": PRICES, "on_usage": bill.append}
        async with assistant(model, "top", tools, **options) as top:
            session = top.session("s")
            reply = await session.ask("Go")
            top.bus.on(c.MessageDelta, lambda _: arrived.set())
            await session.resolve(reply.approvals[0].approval_id, c.Allow())
            await arrived.wait()
            await session.stop()
            total = (await top.sessions.history("s")).usage
    assert total == sum((each.usage for each in bill), c.TokenUsage())
    assert total.cost > 512
