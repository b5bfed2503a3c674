"""Calls that wait for a person or a signal."""

import asyncio

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError, ToolContext, tool
from makaio_adapters.testing import Answer, Call, Hold
from tests.core.rig import recorder, refusal, rig

PAY = Call("pay", {"amount": 9})


def script(*decisions):
    left = list(decisions)
    return lambda call: left.pop(0)


@pytest.mark.parametrize(
    ("first", "second", "ran", "then"),
    [
        (c.Confirm("?"), c.Allow(), [9], None),
        (c.Confirm("?"), c.Confirm("?"), [9], None),
        (c.Confirm("?", updated_input={"amount": 5}), c.Confirm("?"), [5], None),
        (c.Escalate("boss", "big"), c.Escalate("boss", "big"), [9], None),
        (c.Confirm("?"), c.Deny("changed"), [], None),
        (c.Confirm("?"), c.Allow({"amount": 1}), [], "confirm"),
        (c.Confirm("?"), c.Escalate("boss", "big"), [], "escalate"),
        (c.Escalate("boss", "big"), c.Escalate("board", "big"), [], "escalate"),
    ],
)
async def test_a_yes_is_put_to_the_approver_again(first, second, ran, then):
    runs, steps = [], [PAY] if then else [PAY, "ok"]
    async with rig(*steps, tools=[recorder(runs)], approve=script(first, second)) as r:
        async with r.agent() as agent:
            paused = await agent.ask("go")
            (approval,) = paused.approvals
            await agent.resolve(approval.approval_id, c.Allow(), by="ann")
            reply = await agent.wait(paused.message_id)
            again = await refusal(agent.resolve(approval.approval_id, c.Allow()))
        assert (runs, again.code) == (ran, "approval_resolved")
        assert [each.kind for each in reply.approvals] == ([then] if then else [])
        yes = c.Confirmation(approval.approval_id, "ann", approval.to)
        assert (r.asked[1].confirmed, r.asked[1].confirmations) == (yes, [yes])
        audit = [(event.decision.action, event.decision.by) for event in r.of(c.Decided)]
        assert audit == [
            (first.action, r.id),
            ("allow", "ann"),
            ("allow" if ran else then or "deny", r.id),
        ]


async def test_requires_approval_turns_a_blanket_yes_into_a_question():
    ran = []
    async with (
        rig(PAY, "ok", tools=[recorder(ran, requires_approval=True)]) as r,
        r.agent() as agent,
    ):
        paused = await agent.ask("go")
        approval_id = paused.approvals[0].approval_id
        assert ran == []
        for decision, code in [
            ({"action": "allow", "updatedInputs": {}}, "invalid_payload"),
            (c.Allow({"amount": "x"}), "invalid_arguments"),
            (c.Result("done"), "invalid_request"),
        ]:
            assert (await refusal(agent.resolve(approval_id, decision))).code == code
        await agent.resolve(approval_id, c.Allow({"amount": 2}))
        await agent.wait(paused.message_id)
        assert ran == [2]
        assert '{"amount":2}' in r.model.requests[1].results[0]
        assert (await refusal(agent.resolve("nonsense", c.Allow()))).code == "unknown_approval"


async def test_a_yes_that_no_approver_sees_is_not_spent():
    ran, approve = [], script(c.Confirm("?"), None, c.Allow())
    async with rig(PAY, "ok", tools=[recorder(ran)], approve=approve) as r, r.agent() as agent:
        paused = await agent.ask("go")
        yes = (paused.approvals[0].approval_id, c.Allow())
        assert (await refusal(agent.resolve(*yes))).code == "approver_unavailable"
        await agent.resolve(*yes)
        await agent.wait(paused.message_id)
        assert ran == [9]


async def test_a_silent_approver_parks_the_call():
    options = {"approve": lambda call: Hold().wait(), "approval_timeout": 0.01}
    async with rig(PAY, tools=[recorder([])], **options) as r, r.agent() as agent:
        assert [each.kind for each in (await agent.ask("go")).approvals] == ["confirm"]


async def test_a_parked_call_is_answered_while_its_sibling_runs():
    ran, hold = [], Hold()

    async def slow() -> None:
        await hold.wait()

    def approve(call):
        return c.Confirm("?") if call.tool_name == "pay" else c.Allow()

    steps = [Answer(PAY, Call("slow")), "ok"]
    async with rig(*steps, tools=[recorder(ran), slow], approve=approve) as r, r.agent() as agent:
        message_id = await agent.send("go")
        await hold.reached()
        (approval,) = (await r.request("approval.list")).approvals
        await agent.resolve(approval.approval_id, c.Allow())
        await r.until(c.ToolCompleted)
        hold.release()
        assert ((await agent.wait(message_id)).text, ran) == ("ok", [9])


async def test_messages_wait_behind_a_pause_and_an_interrupt_cancels_it():
    async with rig(PAY, "2", tools=[recorder([])], approve=script(c.Confirm("?"))) as r:
        async with r.agent() as agent:
            paused = await agent.ask("one")
            second = await agent.send("two")
            assert (await agent.history()).status == "paused"
            await agent.interrupt()
            assert (await agent.wait(second)).text == "2"
            late = await refusal(agent.resolve(paused.approvals[0].approval_id, c.Allow()))
        assert late.code == "approval_cancelled"


@pytest.mark.parametrize("unload_after", [30, 0.001])
@pytest.mark.parametrize("decision", [c.Confirm("?", 50), c.Defer("never", 50)])
async def test_a_parked_call_expires(decision, unload_after):
    ran, options = [], {"unload_after": unload_after, "lease_seconds": 0.2}
    async with rig(PAY, "ok", tools=[recorder(ran)], approve=lambda call: decision, **options) as r:
        async with r.agent() as agent:
            await agent.send("go")
            await r.until(c.Complete)
            expiry = r.of(c.Decided)[-1].decision
            late = await refusal(agent.resolve(expiry.approval_id, c.Allow()))
        assert (ran, expiry.basis, late.code) == ([], "expired", "approval_expired")


async def test_a_signal_has_deferred_calls_judged_again():
    ran, ready = [], set()

    def approve(call):
        return c.Allow() if call.session_id in ready else c.Defer("stock", 60_000)

    def respond(request):
        return "ok" if request.results else PAY

    async with rig(respond, tools=[recorder(ran)], approve=approve) as r:
        async with r.agent(session_id="a") as a, r.agent(session_id="b", principal="bo") as b:
            first, second = await a.ask("go"), await b.ask("go")
            listed = await r.request("approval.list", principal="bo")
            assert listed.approvals == second.approvals
            ready.add("a")
            assert (await r.request("approval.signal", signal="other")).resumed == 0
            assert (await r.request("approval.signal", signal="stock")).resumed == 2
            assert (await a.wait(first.message_id)).outcome == "completed"
            assert (await b.wait(second.message_id)).approvals == second.approvals
        assert ran == [9]


async def test_a_signal_that_comes_before_the_call_is_parked_is_not_lost():
    ran, approve = [], script(c.Defer("stock", 60_000), c.Allow())
    async with rig(PAY, "ok", tools=[recorder(ran)], approve=approve) as r, r.agent() as agent:
        assert ((await agent.ask("go")).outcome, ran) == ("completed", [9])


@pytest.mark.parametrize(
    ("answer", "runs", "result"),
    [
        (c.Allow(), 2, "done"),
        (c.Result({"id": 7}), 1, '{"id":7}'),
        (
            c.Deny("Leave it."),
            1,
            "Making the call again was denied. Leave it. The tool may have run.",
        ),
    ],
)
async def test_a_timed_out_effect_is_put_to_a_person(answer, runs, result):
    keys = []

    @tool(timeout=0.05)
    async def ship(ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            await asyncio.Event().wait()
        return "done"

    async with rig(Call("ship"), "ok", tools=[ship]) as r, r.agent() as agent:
        paused = await agent.ask("go")
        assert paused.approvals[0].kind == "outcome_unknown"
        await agent.resolve(paused.approvals[0].approval_id, answer)
        await agent.wait(paused.message_id)
        assert (keys, r.model.requests[1].results) == ([keys[0]] * runs, [result])


async def test_an_abort_spares_a_running_sibling_and_stops_an_undecided_one():
    ran, hold = [], Hold()

    async def slow() -> str:
        await hold.wait()
        return "finished"

    async def approve(call):
        if call.args == {"amount": 1}:
            await hold.reached()
            return c.Deny("no", should_abort=True)
        return c.Allow() if call.tool_name == "slow" else await Hold().wait()

    step = Answer(Call("slow"), Call("pay", {"amount": 1}), PAY)
    async with rig(step, tools=[slow, recorder(ran)], approve=approve) as r, r.agent() as agent:
        message_id = await agent.send("go")
        await r.until(c.ToolCompleted)
        hold.release()
        reply = await agent.wait(message_id)
    assert (reply.outcome, ran) == ("cancelled", [])
    assert [call.success for call in reply.tool_calls] == [True, False, False]


async def test_time_spent_parked_counts_toward_no_limit():
    async with rig(PAY, Hold(), tools=[recorder([])], approve=lambda call: c.Confirm("?")) as r:
        async with r.agent(limits={"timeoutSeconds": 0.7}) as agent:
            paused = await agent.ask("go")
            await asyncio.sleep(0.8)
            await agent.resolve(paused.approvals[0].approval_id, c.Allow())
            with pytest.raises(AgentError, match="timeoutSeconds"):
                await agent.wait(paused.message_id)
        assert r.model.requests[1].results == ["paid 9"]


async def test_a_persons_reason_is_never_taken_for_an_expiry():
    ask = Call("pay", {"amount": 1})
    async with rig(ask, "ok", tools=[recorder([])], approve=lambda call: c.Confirm("?")) as r:
        async with r.agent() as agent:
            paused = await agent.ask("go")
            approval_id = paused.approvals[0].approval_id
            await agent.resolve(approval_id, c.Deny("expired"))
            await agent.wait(paused.message_id)
            assert (await refusal(agent.resolve(approval_id, c.Deny()))).code == "approval_resolved"


async def test_a_denial_does_not_wait_for_the_recheck_of_another_call():
    recheck, ran = Hold(), []

    async def approve(call):
        if call.confirmed:
            await recheck.wait()
        return c.Confirm("?")

    calls = Answer(Call("pay", {"amount": 1}), Call("pay", {"amount": 2}))
    async with rig(calls, "ok", tools=[recorder(ran)], approve=approve) as r, r.agent() as agent:
        paused = await agent.ask("go")
        first, second = (each.approval_id for each in paused.approvals)
        allowing = asyncio.create_task(agent.resolve(first, c.Allow()))
        await recheck.reached()
        too_late = asyncio.create_task(refusal(agent.resolve(first, c.Deny())))
        await agent.resolve(second, c.Deny())
        recheck.release()
        await allowing
        await agent.wait(paused.message_id)
        assert ((await too_late).code, ran) == ("approval_resolved", [1])


async def test_a_handler_of_tool_approval_is_asked_before_the_approver():
    ran, answers = [], [c.Deny("Not today."), None]
    steps = [Call("pay", {"amount": 1}), "ok"] * 2
    async with rig(*steps, tools=[recorder(ran)]) as r, r.agent() as agent:
        namespace = r.bus.scoped("adapter:openai")
        namespace.handle(c.semantic.ToolApproval, lambda call: answers.pop(0), priority=1)
        assert (await agent.ask("Pay.")).tool_calls[0].result == "The call was denied. Not today."
        assert (await agent.ask("Pay.")).tool_calls[0].result == "paid 1"
    assert (ran, answers, len(r.asked)) == ([1], [], 1)


async def test_no_person_is_said_to_have_denied_a_deferred_call_whose_approver_failed():
    answers = [c.Defer("go", 60_000)]
    model, tools = lambda request: Call("pay", {"amount": 1}), [recorder([])]
    async with rig(model, tools=tools, approve=lambda call: answers.pop()) as r, r.agent() as agent:
        await agent.send("pay")
        await r.until(c.Complete)
        [call] = (await agent.history()).messages[1].calls
        assert (call.status, call.decider) == ("denied", "policy")
