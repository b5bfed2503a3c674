"""`deps`, `deps_for` and a message's own."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import ContextVar

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError, Assistant, BusError, Hooks, Policy, ToolContext
from makaio_adapters.testing import Answer, Call, ScriptedModel

TENANT = ContextVar("tenant", default=None)
WHO = Call("who")


def who(ctx: ToolContext[str]) -> str:
    return ctx.deps


def confirming(**options):
    return Policy(lambda call: None if call.confirmed else c.Confirm("Sure?", **options))


def results(reply):
    return [call.result for call in reply.tool_calls]


@pytest.mark.parametrize("through", ["tasks", "threads"])
async def test_200_requests_of_20_tenants_each_see_only_their_own(through):
    def in_thread(ctx: ToolContext[str]) -> str:
        return f"{ctx.deps} {TENANT.get()}"

    async def on_loop(ctx: ToolContext[str]) -> str:
        await asyncio.sleep(0)
        return f"{ctx.deps} {TENANT.get()}"

    # No request is answered until all 200 are in progress.
    together = asyncio.Barrier(200)

    async def respond(request):
        if request.results:
            return json.dumps([request.system, *request.results])
        await together.wait()
        return Answer(Call("in_thread"), Call("on_loop"))

    def chat(number):
        TENANT.set(f"tenant{number % 20}")
        return support.session(f"s{number}", principal=TENANT.get())

    async def ask(number):
        return await chat(number).ask("go", deps=f"db{number}")

    def ask_sync(number):
        return chat(number).ask_sync("go", deps=f"db{number}")

    async with ScriptedModel(respond) as model:
        support = Assistant(
            "m",
            [in_thread, on_loop],
            system_prompt=lambda ctx: f"{ctx.deps} {TENANT.get()}",
            deps="shared",
            base_url=model.url,
        )
        if through == "tasks":
            async with support:
                replies = await asyncio.gather(*map(ask, range(200)))
        else:
            with ThreadPoolExecutor(200) as pool:
                replies = await asyncio.to_thread(lambda: list(pool.map(ask_sync, range(200))))
            await asyncio.to_thread(support.close)
    assert [json.loads(reply.text) for reply in replies] == [
        [f"db{number} tenant{number % 20}"] * 3 for number in range(200)
    ]


async def test_a_messages_deps_are_for_it_alone_and_are_not_stored():
    async with ScriptedModel(WHO, "1", WHO, "2") as model:
        support = Assistant("m", [who], deps="shared", base_url=model.url)
        chat = support.session("s")
        async with support:
            replies = await asyncio.gather(chat.ask("a", deps="own"), chat.ask("b"))
        assert [results(reply) for reply in replies] == [["own"], ["shared"]]
        model.add("3")
        await support.session("t").ask("c", deps="hidden")
        journal = repr(await support.sessions.export("t"))
        assert "ownDeps" in journal and "hidden" not in journal


@pytest.mark.parametrize("background", [False, True])
async def test_a_yes_is_refused_until_it_brings_deps_even_after_a_restart(background, tmp_path):
    seen = []
    async with ScriptedModel(WHO, *["Asked."] * background, "Done.") as model:

        def session():
            return Assistant(
                "m",
                [who],
                deps="shared",
                approve=confirming(background=background),
                hooks=Hooks(after_turn=lambda ctx, text: seen.append(ctx.deps)),
                store=f"sqlite:///{tmp_path}/s.db",
                base_url=model.url,
            ).session("s")

        first = await session().ask("a", deps="own")
        chat, (approval,) = session(), first.approvals
        with pytest.raises(BusError, match="deps_for") as refusal:
            await chat.resolve(approval.approval_id, c.Allow())
        assert refusal.value.code == "tool_unavailable"
        await chat.resolve(approval.approval_id, c.Allow(), deps="again")
        assert seen == [*["own"] * background, "again"]
    assert "again" in repr(model.requests[-1].messages[-1])


async def test_deps_for_takes_over_once_a_messages_own_are_gone():
    async def deps_for(call):
        return f"made for {call.principal}"

    async with ScriptedModel(WHO, "ok") as model:
        options = {"deps": "shared", "deps_for": deps_for, "base_url": model.url}
        support = Assistant("m", [who], approve=confirming(), **options)
        chat = support.session("s", principal="ann")
        paused = await chat.ask("a", deps="own")
        await support.answer(paused.approvals[0].approval_id, c.Allow())
        assert results(await chat.wait(paused.message_id)) == ["made for ann"]


async def test_what_runs_after_a_no_does_not_get_the_shared_deps():
    def pay() -> None: ...

    approve = Policy(lambda call: c.Confirm("Sure?") if call.tool_name == "pay" else None)
    hooks = Hooks(after_turn=lambda ctx, text: ctx.deps)
    async with ScriptedModel(Call("pay"), WHO, "ok") as model:
        options = {"approve": approve, "hooks": hooks, "deps": "shared", "base_url": model.url}
        support = Assistant("m", [pay, who], **options)
        paused = await support.ask("a", deps="own")
        with pytest.raises(AgentError, match="deps went") as failure:
            await support.resolve(paused, paused.approvals[0].approval_id, c.Deny())
    assert "deps went" in results(failure.value.reply)[1]


async def test_deps_for_can_be_a_transaction_around_the_call(caplog):
    log = []

    @asynccontextmanager
    async def transaction(call):
        try:
            yield "tx"
        except KeyError:
            log.append("rollback")
            raise
        log.append("commit")

    def broken() -> None:
        raise KeyError("x")

    async with ScriptedModel(WHO, Call("broken"), "ok") as model:
        support = Assistant("m", [who, broken], deps_for=transaction, base_url=model.url)
        reply = await support.ask("a")
    assert [call.success for call in reply.tool_calls] == [True, False]
    assert (results(reply)[0], log) == ("tx", ["commit", "rollback"])
    assert [r.levelname for r in caplog.records if "tool raised" in r.getMessage()] == ["WARNING"]


async def test_own_deps_are_refused_where_they_could_not_reach(nats_url):
    async with ScriptedModel() as model:
        local = Assistant("m", base_url=model.url).session("s")
        remote = Assistant("m", base_url=model.url, bus=nats_url, name="deps").session("s")
        for call in (
            local.send("a", deps=1),
            local.ask("a", deps=1, delivery_mode="steer"),
            remote.ask("a", deps=1),
        ):
            with pytest.raises(ValueError, match="Use `deps_for`"):
                await call


async def test_a_deps_for_that_fails_before_a_hook_is_named():
    async with ScriptedModel() as model:
        options = {"system_prompt": lambda ctx: "Hi.", "deps_for": lambda call: {}[call.principal]}
        chat = Assistant("m", base_url=model.url, **options).session("chat", principal="zed")
        with pytest.raises(AgentError, match="deps_for raised KeyError: 'zed'"):
            await chat.ask("Hello!")
