"""A stored session follows today's definition, and keeps only what it was given itself."""

import pytest

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Assistant, BusError, Hooks, Plan, ToolContext
from makaio_adapters.testing import Call, ScriptedModel


def respond(request):
    return Call(request.text) if request.text in request.tools and not request.results else "OK."


@pytest.fixture
async def deploy(tmp_path):
    paid = []

    def pay() -> str:
        paid.append(1)
        return "Paid."

    def spend(ctx: ToolContext) -> str:
        ctx.context["left"] -= 1
        del ctx.context["coupon"]
        return "Spent."

    def make(name="m", **options):
        store = f"sqlite:///{tmp_path}/s.db"
        return Assistant(name, [pay, spend], store=store, base_url=model.url, **options)

    async with ScriptedModel(respond) as model:
        make.model, make.paid = model, paid
        yield make


async def test_a_turn_that_no_client_starts_has_todays_options_under_its_own(deploy):
    approve = lambda call: c.Confirm("?", background=True)  # noqa: E731
    old = {"system_prompt": "old", "settings": {"max_tokens": 1, "seed": 1, "top_p": 0.1}}
    async with deploy("m1", approve=approve, **old) as shop:
        await shop.session("s", settings={"seed": 7, "top_p": None}).ask("pay")
    new = {"settings": {"max_tokens": 2, "seed": 2, "top_p": 0.2}}
    async with deploy("m2", approve=approve, **new) as shop:
        [waiting] = await shop.approvals()
        await shop.answer(waiting.approval_id, c.Allow())
        await shop.session("s").wait(waiting.tool_call_id)
    sent = deploy.model.requests[-1]
    assert (sent.model, sent.system, sent.max_tokens, sent.seed) == ("m2", "", 2, 7)
    assert "top_p" not in sent.json


async def test_a_client_that_sends_no_options_gets_the_definition(deploy):
    async with deploy(system_prompt="Help.") as shop, AgentClient(shop.bus, shop.name) as agent:
        await agent.ask("Hi")
    assert (deploy.model.requests[0].model, deploy.model.requests[0].system) == ("m", "Help.")


async def test_a_parked_turn_keeps_its_model_and_is_judged_by_todays_context(deploy):
    def guard(call):
        return c.Confirm("?") if call.context["open"] else c.Deny("Closed.")

    async with deploy("m1", approve=guard, context={"open": True}) as shop:
        reply = await shop.session("s").ask("pay")
    async with deploy("m2", approve=guard, context={"open": False}) as shop:
        await shop.answer(reply.approvals[0].approval_id, c.Allow())
        await shop.session("s").wait(reply.message_id)
    assert (deploy.paid, deploy.model.requests[-1].model) == ([], "m1")


async def test_only_the_keys_that_were_written_stay(deploy):
    hooks = Hooks(plan=lambda ctx: Plan(context={"tier": "gold"}))
    old = {"left": 5, "coupon": 1, "tier": "gold", "most": 100, "gone": 1, "mine": "host"}
    async with deploy(context=old, hooks=hooks) as shop:
        chat = shop.session("s", context={"mine": "own"})
        await chat.ask("Hi")
        await chat.ask("spend", message_id="spend")
    new = {"left": 9, "coupon": 2, "tier": "tin", "most": 10, "mine": "host"}
    async with deploy(context=new) as shop:
        chat, today = shop.session("s"), {"left": 4, "tier": "gold", "most": 10, "mine": "own"}
        assert (await chat.history()).context == today
        fork = shop.session("f", mode="fork", source_session_id="s")
        await fork.ask("Hi")
        assert (await fork.history()).context == today
        await chat.rewind("spend")
        assert (await chat.history()).context == today | {"left": 9, "coupon": 2}


async def test_a_deploy_does_not_make_an_idle_session_younger(deploy):
    async with deploy("m1") as shop:
        await shop.session("s").ask("Hi")
        [before] = (await shop.sessions.list()).sessions
    async with deploy("m2") as shop:
        with pytest.raises(BusError):
            await shop.session("s").rewind("absent")
        [after] = (await shop.sessions.list()).sessions
    assert (after.model, after.updated_at) == ("m2", before.updated_at)


@pytest.mark.parametrize("own", [{"disallowed_tools": ["pay"]}, {"allowed_tools": []}])
async def test_a_handles_restrictions_apply_to_its_answer(deploy, own):
    async with deploy(approve=lambda call: c.Confirm("?")) as shop:
        [waiting] = (await shop.session("s").ask("pay")).approvals
        with pytest.raises(BusError, match="No toolset offers 'pay'"):
            await shop.session("s", **own).resolve(waiting.approval_id, c.Allow())
    assert deploy.paid == []


async def test_a_limit_that_does_not_exist_cannot_be_lifted(deploy):
    with pytest.raises(BusError, match="cannot be lifted"):
        await deploy().session("s", lifted=["limits.maxFun"]).ask("Hi")
    with pytest.raises(AgentError, match="maxCost is set"):
        await deploy(limits={"max_cost": 1}).session("s", lifted=["limits.maxSteps"]).ask("Hi")
