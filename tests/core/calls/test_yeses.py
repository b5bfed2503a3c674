"""Every guard gets the yes that it asked for, and a yes is for the tool as it was."""

import asyncio
import time

import pytest

import makaio_contracts as c
from makaio_adapters import Assistant, Policy, Tool, Toolset, tool
from makaio_adapters.testing import Call, ScriptedModel
from makaio_adapters.tools.schema.digest import schema_digest
from tests.core.rig import recorder, refusal, rig

CHANGED = "parameters changed while this call waited"


def respond(asked):
    if asked.results or "background_result" in asked.text:
        return "done"
    return Call("pay", {"amount": 900}) if "pay" in asked.tools else Call("clerk", {"task": "go"})


def always(party, **options):
    return lambda call: c.Escalate(party, "why", **options)


def until_confirmed(party, **options):
    return lambda call: None if call.confirmed else c.Escalate(party, "why", **options)


def plain(wait):
    return lambda call: c.Allow() if call.confirmed else wait


class Shop:
    """Each method makes a new assistant on one store, as a restart would."""

    def __init__(self, url, store):
        self.url, self.store, self.ran = url, store, []
        self.tools, self.approve = [recorder(self.ran)], None
        self.options = {}

    def assistant(self):
        options = {"name": "shop", "base_url": self.url, "store": self.store}
        options |= self.options
        return Assistant("m", self.tools, approve=self.approve, **options)

    async def ask(self):
        async with self.assistant() as shop:
            self.reply = await shop.session("s").ask("go")
            (self.waiting,) = await shop.approvals()
        return self.waiting

    async def yes(self, edit=None):
        """Allow the waiting call in its party's name. Returns what then waits, if anything."""
        old = self.waiting
        async with self.assistant() as shop:
            await shop.answer(old.approval_id, c.Allow(edit), by=f"{old.to or 'any'}-person")
            message_id = old.tool_call_id if old.background else self.reply.message_id
            await shop.session("s").wait(message_id)
            again = await refusal(shop.answer(old.approval_id, c.Allow()))
            assert again.code == "approval_resolved"
            self.waiting = next(iter(await shop.approvals()), None)
            self.audit = await shop.sessions.audit("s") if not old.waiting_on else None
        return self.waiting

    async def parties(self):
        """Say yes until the call runs. Returns who was asked."""
        asked = []
        while self.waiting:
            assert self.ran == []
            asked.append(self.waiting.to)
            await self.yes()
        return asked

    def deploy_new_default(self):
        def pay(amount: int, all_regions: bool = True) -> str:
            self.ran.append((amount, all_regions))
            return "paid"

        self.tools = [pay]


@pytest.fixture
async def shop(tmp_path):
    async with ScriptedModel(respond) as model:
        yield Shop(model.url, f"sqlite:///{tmp_path}/shop.db")


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("guard", [always, until_confirmed])
async def test_each_party_is_asked_in_turn(shop, guard, nested, background):
    seen = []
    sre, security, legal = (guard(to, background=background) for to in ("sre", "security", "legal"))
    guards = [Policy(sre, security), legal] if nested else [sre, security, legal]
    shop.approve = Policy(lambda call: c.Confirm("Sure?"), *guards, seen.append)
    shop.tools = [recorder(shop.ran, requires_approval=True)]
    await shop.ask()
    assert (await shop.parties(), shop.ran) == (["sre", "security", "legal"], [900])
    yeses = [(f"{to}-person", to) for to in ("sre", "security", "legal")]
    assert [(each.by, each.to) for each in seen[-1].confirmations] == yeses
    assert [(each.by, each.to) for each in shop.audit if each.approval_id] == yeses
    assert shop.audit[-1].action == "allow"


async def test_a_sub_agents_call_needs_the_parties_of_both_approvers(shop):
    inner = Assistant("m", shop.tools, approve=plain(c.Escalate("sre", "x")), base_url=shop.url)
    shop.tools = [inner.as_tool(name="clerk", description="Pays.")]
    shop.approve = plain(c.Escalate("security", "x"))
    async with shop.assistant() as boss:
        chat = boss.session("s")
        reply = await chat.ask("go")
        # The first is for the call that starts the sub-agent.
        for party in ("security", "security", "sre"):
            assert ([each.to for each in reply.approvals], shop.ran) == ([party], [])
            await chat.resolve(reply.approvals[0].approval_id, c.Allow())
            reply = await chat.wait(reply.message_id)
    assert shop.ran == [900]


@pytest.mark.parametrize("first", [c.Confirm("?"), c.Escalate("sre", "x"), c.Defer("s", 60_000)])
@pytest.mark.parametrize("then", [Policy(until_confirmed("cfo")), plain(c.Escalate("cfo", "x"))])
async def test_a_demand_that_a_deploy_adds_is_met(shop, first, then):
    shop.approve = plain(first)
    await shop.ask()
    shop.approve = then
    assert (await shop.parties(), shop.ran) == ([getattr(first, "to", None), "cfo"], [900])


async def test_a_guard_is_shown_its_own_partys_yes(shop):
    def only(party):
        def guard(call):
            if not call.confirmed:
                return c.Escalate(party, "why")
            return None if call.confirmed.by == f"{party}-person" else c.Deny()

        return guard

    shop.approve = Policy(only("sre"), only("security"))
    await shop.ask()
    assert (await shop.parties(), shop.ran) == (["sre", "security"], [900])


async def test_a_guard_that_asks_for_nothing_still_sees_who_said_yes(shop):
    shop.approve = Policy(always("sre"), lambda call: c.Deny() if call.confirmed else None)
    await shop.ask()
    assert (await shop.yes(), shop.ran, shop.audit[-1].action) == (None, [], "deny")


async def test_a_yes_to_a_deferred_call_is_no_partys(shop):
    shop.approve = Policy(until_confirmed("sre"), plain(c.Defer("stock", 60_000)))
    assert (await shop.ask()).kind == "defer"
    assert (await shop.parties(), shop.ran) == ([None, "sre"], [900])


async def test_an_edit_voids_every_yes_but_the_editors(shop):
    shop.approve = Policy(until_confirmed("sre"), until_confirmed("security"))
    await shop.ask()
    await shop.yes()
    assert (await shop.yes({"amount": 5})).args == {"amount": 5}
    assert (await shop.parties(), shop.ran) == (["sre"], [5])


async def test_an_edit_that_changes_nothing_voids_nothing(shop):
    shop.approve = Policy(always("sre"), always("security"))
    await shop.ask()
    await shop.yes()
    assert (await shop.yes({"amount": 900}), shop.ran) == (None, [900])


async def test_an_edit_cannot_pass_a_plain_approvers_limit():
    def approve(call):
        large = c.Escalate("cfo", "large") if call.args["amount"] > 1000 else c.Confirm("Sure?")
        return c.Allow() if call.confirmed else large

    async with rig(respond, tools=[recorder([])], approve=approve) as r, r.agent() as agent:
        paused = await agent.ask("go")
        await agent.resolve(paused.approvals[0].approval_id, c.Allow({"amount": 5000}))
        assert [each.to for each in (await agent.wait(paused.message_id)).approvals] == ["cfo"]


async def test_a_rewrite_voids_the_yeses_and_drops_no_party(shop):
    def if_large(decision):
        return lambda call: decision if call.args["amount"] > 500 else None

    shop.approve = Policy(until_confirmed("sre"))
    await shop.ask()
    large = [c.Escalate("cfo", "x"), c.Escalate("board", "x"), c.Allow({"amount": 500})]
    shop.approve = Policy(Policy(*map(if_large, large)), until_confirmed("sre"))
    assert (await shop.parties(), shop.ran) == (["sre", "cfo", "sre", "board"], [500])


async def test_the_rounds_are_bounded():
    def approve(call):
        return c.Escalate(f"party-{len(call.confirmations)}", "one more")

    async with rig(respond, tools=[recorder([])], approve=approve) as r, r.agent() as agent:
        reply = await agent.ask("go")
        for _ in range(20):
            await agent.resolve(reply.approvals[0].approval_id, c.Allow())
            reply = await agent.wait(reply.message_id)
        assert (
            reply.tool_calls[0].result
            == "The call was denied. pay was not run, as it was parked 20 times."
        )


async def test_an_earlier_yes_does_not_stand_in_for_a_missing_approver():
    ran = []
    async with rig(respond, tools=[recorder(ran)], approve=None) as r, r.agent() as agent:
        with r.bus.handle(
            c.ToolApprove, lambda call: c.Defer("s", 60_000) if call.confirmed else c.Confirm("?")
        ):
            paused = await agent.ask("go")
            await agent.resolve(paused.approvals[0].approval_id, c.Allow())
            assert (await agent.wait(paused.message_id)).approvals[0].kind == "defer"
        await r.request(c.SignalApprovals, signal="s")
        assert ((await agent.wait(paused.message_id)).approvals[0].kind, ran) == ("confirm", [])


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("yeses_before", [0, 1])
async def test_a_new_default_voids_every_yes(shop, yeses_before, background):
    shop.approve = Policy(until_confirmed("sre", background=background), always("security"))
    await shop.ask()
    for _ in range(yeses_before):
        await shop.yes()
    shop.deploy_new_default()
    for party in ("sre", "security"):
        asked = await shop.yes()
        assert (asked.to, CHANGED in asked.prompt, shop.ran) == (party, True, [])
    assert (await shop.yes(), shop.ran) == (None, [(900, True)])


async def test_a_signal_does_not_run_a_tool_that_has_changed(shop):
    shop.approve = lambda call: c.Defer("stock", 60_000)
    await shop.ask()
    shop.deploy_new_default()
    shop.approve = None
    async with shop.assistant() as again:
        await again.backend.bus.request(c.SignalApprovals(adapter_id="shop", signal="stock"))
        (shop.waiting,) = (await again.session("s").wait(shop.reply.message_id)).approvals
    assert (shop.waiting.kind, CHANGED in shop.waiting.prompt, shop.ran) == ("confirm", True, [])
    assert (await shop.yes(), shop.ran) == (None, [(900, True)])


async def test_run_it_again_does_not_run_a_tool_that_has_changed(shop):
    def pay(amount: int):
        return c.ToolResult(success=False, error=c.ToolFailure("timeout", "Lost."))

    shop.tools, shop.options = [pay], {"start_within": 1}
    unknown = await shop.ask()
    assert unknown.kind == "outcome_unknown"
    await asyncio.sleep(unknown.not_before / 1000 - time.time() + 0.01)
    shop.deploy_new_default()
    asked = await shop.yes()
    assert CHANGED in asked.prompt and "may have run" in asked.prompt and shop.ran == []
    assert (await shop.yes(), shop.ran) == (None, [(900, True)])


async def test_a_tool_that_changes_after_the_yes_is_given_does_not_run(shop):
    old = shop.tools
    shop.deploy_new_default()

    def approve(call):
        if call.confirmed and old:
            toolset.remove(old.pop().__name__)
            toolset.add(*shop.tools)
        return c.Confirm("Sure?")

    async with rig(respond, approve=approve) as r, Toolset(r.bus, old, name="w") as toolset:
        async with r.agent() as agent:
            reply = await agent.ask("go")
            await agent.resolve(reply.approvals[0].approval_id, c.Allow())
            (asked,) = (await agent.wait(reply.message_id)).approvals
            assert (CHANGED in asked.prompt, shop.ran) == (True, [])
            await agent.resolve(asked.approval_id, c.Allow())
            await agent.wait(reply.message_id)
    assert shop.ran == [(900, True)]


async def test_a_worker_refuses_a_yes_for_the_schema_that_the_registry_still_has(shop):
    old = Tool.of(shop.tools[0])
    shop.deploy_new_default()
    info = c.ToolInfo(name="pay", description="", toolset_name="w", input_schema=old.input_schema)
    stale = c.ToolRegistryChanged(toolset_name="w", reason="entry", instance_id="x", tools=[info])
    async with rig(respond, approve=plain(c.Confirm("?"))) as r:
        async with Toolset(r.bus, shop.tools, name="w"), r.agent() as agent:
            r.bus.publish(stale)
            reply = await agent.ask("go")
            await agent.resolve(reply.approvals[0].approval_id, c.Allow())
            (asked,) = (await agent.wait(reply.message_id)).approvals
            assert CHANGED in asked.prompt
            await agent.resolve(asked.approval_id, c.Deny("No."))
            assert (await agent.wait(reply.message_id)).tool_calls[
                0
            ].result == "The call was denied. No."
    assert shop.ran == []


def test_a_digest_follows_defaults_and_ignores_order():
    def digest(fn):
        return schema_digest(Tool.of(fn).input_schema)

    def first(a: int, b: int, c=1): ...
    def reordered(b: int, a: int, c=1): ...
    def other_value(a: int, b: int, c=2): ...
    def other_type(a: int, b: int, c=True): ...
    def none(a: int, b: int, c=None): ...

    assert digest(first) == digest(reordered)
    assert len(set(map(digest, [first, other_value, other_type, none]))) == 4


async def test_an_external_call_waits_for_its_timeout():
    @tool(external=True, timeout=0.05)
    def job() -> str: ...

    async with rig(Call("job"), "ok", tools=[job]) as r, r.agent() as agent:
        await agent.ask("go")
        assert "No answer came in time." in (await r.until(c.ToolCompleted)).result


async def test_an_external_call_with_no_timeout_waits_seven_days():
    @tool(external=True)
    def job() -> str: ...

    async with rig(Call("job"), tools=[job]) as r, r.agent() as agent:
        (parked,) = (await agent.ask("go")).approvals
        allowed = (await r.until(c.Decided)).decision
        assert round((parked.expires_at - allowed.at) / 3_600_000) == 7 * 24
