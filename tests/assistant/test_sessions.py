"""An assistant as a service: its sessions, their approvals, its sub-agents and its options."""

import asyncio
import sys

import pytest

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Assistant, Bus, BusError, Hooks, Policy
from makaio_adapters.core.hooks import Plan
from makaio_adapters.stores import MemoryStore
from makaio_adapters.testing import Answer, Call, Hold, ScriptedModel
from makaio_contracts.semantic import SdkRequest
from tests.core.rig import recorder

PAY = Call("pay", {"amount": 1})


def texts(history):
    return [each.text for each in history.messages]


def escalate(**options):
    return Policy(lambda call: None if call.confirmed else c.Escalate("boss", "big", **options))


async def test_another_assistant_finds_the_conversation_and_drops_a_removed_prompt(tmp_path):
    async with ScriptedModel("1", "2") as model:
        options = {"base_url": model.url, "store": f"sqlite:///{tmp_path}/s.db"}
        await Assistant("m", system_prompt="Old.", **options).session("s").ask("a")
        chat = Assistant("m", **options).session("s")
        assert (await asyncio.to_thread(chat.ask_sync, "b")).text == "2"
        assert texts(await chat.history()) == ["a", "1", "b", "2"]
    assert [request.system for request in model.requests] == ["Old.", ""]


async def test_every_call_checks_the_principal():
    async with ScriptedModel(PAY) as model:
        tools = [recorder([], requires_approval=True)]
        async with Assistant("m", tools, base_url=model.url) as support:
            paused = await support.session("s", principal="ann").ask("a")
            for other in (support.session("s", principal="bob"), support.session("s")):
                for call in (
                    other.ask("b"),
                    other.send("b"),
                    other.stream("b").__aenter__(),
                    other.watch().__aenter__(),
                    other.history(),
                    other.wait(paused.message_id),
                    other.resolve(paused.approvals[0].approval_id, c.Allow()),
                    other.rewind(paused.message_id),
                    other.compact(),
                    other.interrupt(),
                    other.stop(),
                ):
                    with pytest.raises(BusError) as refusal:
                        await call
                    assert refusal.value.code == "principal_mismatch"
            assert await support.approvals() == paused.approvals


async def test_the_assistants_own_conversation_is_a_session_like_any_other():
    async with ScriptedModel("1", "2") as model, Assistant("m", base_url=model.url) as support:
        await support.ask("a")
        [own] = (await support.sessions.list()).sessions
        with pytest.raises(BusError) as refusal:
            await support.session(own.session_id, principal="bob").ask("b")
        assert refusal.value.code == "principal_mismatch"
        await support.session(own.session_id, model="other").ask("b")
    assert [request.model for request in model.requests] == ["m", "other"]


async def test_reading_creates_and_writes_nothing(tmp_path):
    async with ScriptedModel("1") as model:
        support = Assistant("m", base_url=model.url, store=f"sqlite:///{tmp_path}/s.db")
        assert texts(await support.session("s").history()) == []
        assert (await support.sessions.list()).sessions == []
        reply = await support.session("s").ask("a")
        before = await support.sessions.export("s")
        await support.session("s", model="other").history()
        assert (await support.session("s").wait(reply.message_id)).text == "1"
        assert await support.sessions.export("s") == before


async def test_a_session_is_watched_from_before_its_first_message_by_its_principal_only():
    async with ScriptedModel("1", "2") as model, Assistant("m", base_url=model.url) as support:
        ann, bob = (support.session("s", principal=name) for name in ("ann", "bob"))
        async with ann.watch() as events:
            assert (await anext(events)).total == 0
            await bob.ask("secret")
            await support.sessions.delete("s")
            await ann.ask("a")
            assert await anext(e.text async for e in events if type(e) is c.MessageDelta) == "2"


async def test_a_session_is_edited_and_forked():
    async with ScriptedModel("1", "2", "3", "4", "5") as model:
        support = Assistant("m", base_url=model.url)
        chat = support.session("s")
        await chat.ask("a")
        await chat.rewind((await chat.ask("b")).message_id)
        await chat.wait(await chat.send("c"))
        fork = support.session("f", mode="fork", source_session_id="s")
        await fork.ask("d")
        await fork.ask("e")
        assert texts(await fork.history()) == [*"a1c3d4e5"]


async def test_instructions_are_asked_for_at_each_turn_and_precede_a_plans():
    async def instructions(ctx):
        return f"Help {ctx.deps[ctx.principal]} in {ctx.context['shop']}, {ctx.context['floor']}."

    names, hooks = {"u": "Ann"}, Hooks(plan=lambda ctx: Plan(instructions="Be brief."))
    async with ScriptedModel("1", "2") as model:
        options = {"deps": names, "context": {"shop": "A"}, "hooks": hooks, "base_url": model.url}
        support = Assistant("m", system_prompt=instructions, **options)
        chat = support.session("s", principal="u", context={"floor": 2})
        await chat.ask("a")
        names["u"] = "Anna"
        await chat.ask("b")
    assert [request.system for request in model.requests] == [
        f"Help {name} in A, 2.\n\nBe brief." for name in ("Ann", "Anna")
    ]


async def test_a_manager_lists_and_answers_a_background_call():
    ran = []
    async with ScriptedModel(PAY, "Asked.", "Paid.") as model:
        approve = escalate(background=True)
        support = Assistant("m", [recorder(ran)], approve=approve, base_url=model.url)
        chat = support.session("s", principal="ann")
        (approval,) = (await chat.ask("a")).approvals
        assert await support.approvals(to="boss", principal="ann") == [approval]
        assert await support.approvals(to="other") == await support.approvals(principal="b") == []
        await support.answer(approval.approval_id, c.Allow(), by="mo")
        assert ((await chat.wait(approval.tool_call_id)).text, ran) == ("Paid.", [1])
        assert "mo" in [each.by for each in await support.sessions.audit("s")]


async def test_resolve_waits_for_a_background_calls_own_turn():
    async with ScriptedModel(PAY, "Asked.", "Paid.") as model:
        own = Assistant("m", [recorder([])], approve=escalate(background=True), base_url=model.url)
        reply = await own.ask("a")
        assert (await own.resolve(reply, reply.approvals[0].approval_id, c.Allow())).text == "Paid."


async def test_leaving_suspends_sessions_and_interrupts_the_assistants_own_conversation():
    holds = Hold(), Hold()
    async with ScriptedModel(Answer(holds[0], "x"), Answer(holds[1], "y"), "1") as model:
        support = Assistant("m", base_url=model.url, drain_timeout=0)
        async with support:
            sent = await support.session("s").send("a")
            await holds[0].reached()
            async with support.stream("b", message_id="own"):
                await holds[1].reached()
        assert (await support.session("s").wait(sent)).text == "1"
        assert (await support.ask("b", message_id="own")).outcome == "cancelled"


@pytest.mark.parametrize("strict", ["caller", "sub-agent"])
async def test_a_sub_agents_call_needs_both_approvers(strict):
    ran = []
    only_pay = Policy(lambda call: escalate()(call) if call.tool_name == "pay" else None)
    async with ScriptedModel(Call("bill", {"task": "t"}), PAY, "Paid.", "Done.") as model:
        options = {name: {"base_url": model.url} for name in ("caller", "sub-agent")}
        options[strict]["approve"] = only_pay
        billing = Assistant("small", [recorder(ran)], **options["sub-agent"])
        tool = billing.as_tool(name="bill", description="Bills.")
        support = Assistant("big", [tool], **options["caller"])
        paused = await support.session("s").ask("a")
        (approval,) = await support.approvals(to="boss")
        assert (approval.tool_name, ran) == ("pay", [])
        await support.answer(approval.approval_id, c.Allow())
        assert ((await support.session("s").wait(paused.message_id)).text, ran) == ("Done.", [1])
    assert [(r.model, list(r.tools)) for r in model.requests[:2]] == [
        ("big", ["bill"]),
        ("small", ["pay"]),
    ]


async def test_assistants_on_one_bus_keep_their_own_tools_and_approvers():
    ran = []

    def look() -> str:
        return ""

    async with ScriptedModel(PAY, "1", "2") as model, Bus() as bus:
        options = {"bus": bus, "base_url": model.url}
        async with (
            Assistant("m", [look], name="a", approve=Policy(default=c.Deny()), **options) as a,
            Assistant("m", [recorder(ran)], name="b", **options) as b,
        ):
            await b.ask("x")
            async with AgentClient.open(a.bus, a.name, session_id="s", **a.start_options()) as raw:
                await raw.ask("y")
    assert ([list(r.tools) for r in model.requests], ran) == ([["pay"], ["pay"], ["look"]], [1])


async def test_an_mcp_servers_tools_are_offered_under_its_name(tmp_path):
    (tmp_path / "server.py").write_text(
        "from mcp.server import MCPServer\nserver = MCPServer('s')\n"
        "@server.tool()\ndef ping() -> str:\n    return 'pong'\nserver.run()"
    )
    async with ScriptedModel(Call("net_ping"), "ok") as model:
        servers = {"net": [sys.executable, tmp_path / "server.py"]}
        reply = await Assistant("m", mcp=servers, base_url=model.url).ask("a")
    assert "pong" in reply.tool_calls[0].result


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_each_request_is_announced_without_the_key(provider):
    from makaio_adapters.testing.anthropic import AnthropicMessages

    seen, dialect = [], AnthropicMessages() if provider == "anthropic" else None
    async with ScriptedModel("1", dialect=dialect) as model:
        options = {"provider": provider, "base_url": model.url, "api_key": "sk-hidden"}
        async with Assistant("m", **options) as support:
            support.bus.scoped(f"adapter:{provider}").on(SdkRequest, seen.append)
            await support.ask("a")
    assert [each.body for each in seen] == [model.requests[0].json]
    assert model.requests[0].url.endswith(seen[0].path)
    assert "sk-hidden" not in repr(seen)


@pytest.mark.parametrize(
    ("option", "home"),
    [
        ("allowed_tools", "a session"),
        ("allowedTools", "a session"),
        ("context", "a session"),
        ("principal", "a session"),
        ("tools", "the `Assistant`"),
        ("temperature", "`settings="),
        ("max_steps", "`limits="),
        ("turn_context", "`session_context="),
    ],
)
async def test_an_option_that_is_no_messages_says_where_it_belongs(option, home):
    async with ScriptedModel() as model:
        with pytest.raises(BusError, match=f"`{option}` is an option of {home}"):
            await Assistant("m", base_url=model.url).ask("a", **{option: 1})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Assistant("m", delivery_mode="steer"), "option of a message"),
        (lambda: Assistant("m", principal="ann"), "option of a session"),
        (lambda: Assistant("m", temperature=0), "option of `settings="),
        (lambda: Assistant("m", bus="nats://127.0.0.1:1"), "give a name"),
        (lambda: Assistant("m", name="a b"), "name is 1 to 64"),
        (lambda: Assistant("m", deps_for=MemoryStore()), "Give an object as deps"),
        (lambda: Assistant("m", hooks=print), "hooks is a Hooks"),
        (lambda: Assistant("m", mcp=["npx", "x"]), "mcp is a file's path"),
        (lambda: Assistant("m").session("s", deps=1), "option of a message"),
        (lambda: Assistant("m").session("s", store="memory"), "option of the `Assistant`"),
        (lambda: Assistant("m").session("s", initial_message="a"), "Give that to `ask`"),
        (lambda: Assistant("m").session(7), "id is some text"),
        (lambda: Assistant("m").bus, "only inside `async with`"),
    ],
)
def test_a_mistake_is_named_at_once(make, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        make()


@pytest.mark.parametrize("hook", ["before_turn", "plan", "before_model", "after_turn", None])
async def test_a_hook_that_returns_the_wrong_thing_is_named(hook):
    def wrong(*args):
        return 7

    options = {"hooks": Hooks(**{hook: wrong})} if hook else {"system_prompt": wrong}
    async with ScriptedModel(lambda request: "ok") as model:
        with pytest.raises(AgentError, match=f"{hook or 'system_prompt wrong'} .*returned int"):
            await Assistant("m", base_url=model.url, **options).ask("a")
