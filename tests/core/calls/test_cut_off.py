"""A call that may have run stays until it is settled, and is not made again meanwhile."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager, nullcontext

import pytest

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Toolset, agent_tool, tool
from makaio_adapters.bus import BusError
from makaio_adapters.client.reply import answerable
from makaio_adapters.gateway import Caller, Served
from makaio_adapters.gateway.access.views import View
from makaio_adapters.ids import now
from makaio_adapters.stores import MemoryStore
from makaio_adapters.testing import Answer, Call
from tests.core.rig import refusal, rig


def respond(request):
    """`pay N` pays, `help TASK` calls a sub-agent, `twice TASK` two, `both N` does both."""
    word, _, rest = request.messages[-1].text.partition(" ")
    if word == "twice":
        return Answer(*(Call("helper", {"task": rest}) for _ in range(2)))
    if word == "both":
        return Answer(Call("helper", {"task": f"pay {rest}"}), Call("pay", {"amount": int(rest)}))
    if word == "help":
        return Call("helper", {"task": rest})
    return Call("pay", {"amount": json.loads(rest)}) if word == "pay" else "ok"


class Bank:
    """Its first payment never answers."""

    def __init__(self, **options):
        self.paid, self.started = [], asyncio.Event()

        @tool(**options)
        async def pay(amount: int) -> str:
            """Pay."""
            self.paid.append(amount)
            if not self.started.is_set():
                self.started.set()
                await asyncio.Event().wait()
            return "paid"

        self.pay = pay


@asynccontextmanager
async def shop(pay, **options):
    async with rig(respond, tools=[pay], **options) as r:
        helper = agent_tool(r.bus, r.id, name="helper", description="Help.")
        async with Toolset(r.bus, [helper], name="helpers"):
            yield r


async def listed(r, agent):
    found = await r.request(c.ListApprovals, sessionId=agent.session_id)
    return answerable(found.approvals)


async def interrupted(r, agent, bank, text="pay 9"):
    await agent.send(text, message_id="first")
    await bank.started.wait()
    await agent.interrupt()
    [wait] = await listed(r, agent)
    return wait


async def outcomes(agent):
    return [each.call.result for each in (await agent.history()).messages if each.call]


@pytest.mark.parametrize("how", ["interrupt", "immediate", "stop", "limit"])
async def test_a_running_call_that_is_cut_off_waits_in_the_background(how):
    bank = Bank()
    async with shop(bank.pay) as r, r.open("s") as agent:
        limits = c.Limits(timeout_seconds=1.5) if how == "limit" else None
        await agent.send("pay 9", message_id="first", limits=limits)
        await bank.started.wait()
        if how == "immediate":
            await agent.ask("now", delivery_mode="immediate")
        elif how == "limit":
            with pytest.raises(AgentError, match="timeoutSeconds"):
                await agent.wait("first")
        else:
            await getattr(agent, how)()
        [wait] = await listed(r, agent)
        assert (wait.kind, wait.background) == ("outcome_unknown", True)
        await agent.attach()
        [again] = (await agent.ask("pay 9")).tool_calls
        assert "may have run" in r.model.requests[-1].messages[2].blocks[0].output
        assert ("until an operator" in again.result, bank.paid) == (True, [9])


@pytest.mark.parametrize("safe", ["read_only", "idempotent"])
async def test_a_call_that_is_safe_to_repeat_just_ends(safe):
    bank = Bank(**{safe: True})
    async with shop(bank.pay) as r, r.agent() as agent:
        await agent.send("pay 9")
        await bank.started.wait()
        await agent.interrupt()
        assert await listed(r, agent) == []


@pytest.mark.parametrize("how", ["interrupt", "rewind", "edit", "stop"])
async def test_a_parked_unknown_outcome_keeps_its_id_and_its_settling_enters_the_history(how):
    bank = Bank(timeout=0.05)
    async with shop(bank.pay) as r, r.open("s") as agent:
        [wait] = (await agent.ask("pay 9", message_id="first")).approvals
        if how == "edit":
            await agent.ask("pay 9", replaces="first")
        else:
            await (agent.rewind("first") if how == "rewind" else getattr(agent, how)())
        assert [each.approval_id for each in await listed(r, agent)] == [wait.approval_id]
        await agent.resolve(wait.approval_id, c.Result("receipt 7"))
        await agent.wait(wait.tool_call_id)
        assert (await outcomes(agent), await listed(r, agent)) == (["receipt 7"], [])
        assert bank.paid == [9]


async def test_settling_reopens_no_stopped_session_and_nothing_runs_there():
    bank = Bank()
    async with shop(bank.pay) as r, r.open("s") as agent:
        wait = await interrupted(r, agent, bank)
        await agent.stop()
        refused = await refusal(agent.resolve(wait.approval_id, c.Allow()))
        assert (refused.code, "cannot run again" in refused.message) == ("agent_stopped", True)
        await agent.resolve(wait.approval_id, c.Deny())
        assert (await agent.wait(wait.tool_call_id)).outcome == "cancelled"
        assert ((await agent.history()).status, len(r.model.requests)) == ("closed", 1)


async def test_it_never_expires_and_an_ephemeral_session_is_kept_for_it(monkeypatch):
    bank, store, later = Bank(), MemoryStore(), now() + 400 * 86_400_000
    async with shop(bank.pay, store=store) as r, r.open("s", ephemeral=True) as agent:
        wait = await interrupted(r, agent, bank)
        await r.until(c.SessionClosed)
        assert await store.heads(r.id, due=later) == []
        for module in "calls.gate", "adapter.stored.approvals":
            monkeypatch.setattr(f"makaio_adapters.core.{module}.now", lambda: later)
        assert await listed(r, agent) == [wait]
        await agent.resolve(wait.approval_id, c.Result("receipt 7"))


async def test_a_full_background_takes_it_all_the_same(monkeypatch):
    monkeypatch.setattr("makaio_adapters.core.calls.decisions.MAX_BACKGROUND_CALLS", 0)
    bank = Bank()
    async with shop(bank.pay) as r, r.agent() as agent:
        assert (await interrupted(r, agent, bank)).kind == "outcome_unknown"


@pytest.mark.parametrize("how", ["interrupt", "stop", "timeout"])
async def test_a_result_that_still_comes_settles_it(how, where):
    started, go_on = threading.Event(), threading.Event()

    @tool(timeout=0.3 if how == "timeout" else 60)
    def pay(amount: int) -> str:
        """Pay."""
        started.set()
        go_on.wait(20)
        return "paid late"

    async with shop(pay, **where) as r, r.open("s") as agent:
        await agent.send("pay 9", message_id="first")
        await asyncio.to_thread(started.wait, 20)
        await (agent.wait("first") if how == "timeout" else getattr(agent, how)())
        [wait] = await listed(r, agent)
        go_on.set()
        await r.until(c.Complete, 1 if how == "timeout" else 2)
        assert r.of(c.ToolCompleted)[-1].result == "paid late"
        # Only a turn that was not stopped goes on.
        assert (await listed(r, agent), len(r.model.requests)) == ([], 1 + (how == "timeout"))
        late = await refusal(agent.resolve(wait.approval_id, c.Allow()))
        assert late.code == "approval_resolved"


async def test_whoever_approves_is_told_and_edited_arguments_count_as_the_same_call():
    bank = Bank()

    async def approved(agent, text, answer):
        [asked] = (await agent.ask(text)).approvals
        await agent.resolve(asked.approval_id, answer)
        return asked

    async with shop(bank.pay, approve=lambda call: c.Confirm("Sure?")) as r, r.agent() as agent:
        asked = await approved(agent, "pay 120", c.Allow(updated_input={"amount": 12}))
        assert (asked.prompt, r.asked[0].may_have_run) == ("Sure?", False)
        await bank.started.wait()
        await agent.interrupt()
        [wait] = await listed(r, agent)
        for text in "pay 120", "pay 12", "pay 12.0":
            assert "until an operator" in (await agent.ask(text)).tool_calls[0].result
        other = await approved(agent, "pay 5", c.Allow(updated_input={"amount": 12}))
        assert "with other arguments, may have run" in other.prompt
        await r.until(c.Complete, 5)
        await agent.resolve(wait.approval_id, c.Deny())
        await agent.wait(wait.tool_call_id)
        [repeat] = (await agent.ask("pay 12")).approvals
        assert "made before, and may have run" in repeat.prompt and r.asked[-1].may_have_run
        assert bank.paid == [12]


async def test_a_second_run_that_nobody_approves_in_time_leaves_it_unknown():
    bank = Bank()

    def approve(call):
        return c.Defer("never", 50) if call.may_have_run else c.Allow()

    async with shop(bank.pay, approve=approve) as r, r.agent() as agent:
        wait = await interrupted(r, agent, bank)
        await agent.resolve(wait.approval_id, c.Allow())
        await r.until(c.ToolWaiting, 3)
        assert ([each.kind for each in await listed(r, agent)], bank.paid) == (
            ["outcome_unknown"],
            [9],
        )


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    ("decision", "outcome"),
    [
        (c.Escalate("finance", "Again?"), "waiting"),
        (c.Deny("Never twice."), "denied_by_policy"),
        (c.Allow(updated_input={"amount": "all"}), "failed"),
    ],
)
async def test_a_second_run_that_is_refused_leaves_it_unknown(decision, outcome, background):
    bank = Bank(timeout=0.05)

    def approve(call):
        return decision if call.may_have_run else c.Allow()

    async with shop(bank.pay, approve=approve) as r, r.agent() as agent:
        [wait] = (await agent.ask("pay 9")).approvals
        if background:
            await agent.interrupt()
        reply = await agent.resolve(wait.approval_id, c.Allow())
        if reply.approval:
            await agent.resolve(reply.approval.approval_id, c.Deny(), by="the customer")
        [still] = await listed(r, agent)
        assert (reply.outcome, still.kind, still.args) == (outcome, "outcome_unknown", wait.args)
        await agent.resolve(still.approval_id, c.Deny())
        assert (await listed(r, agent), bank.paid) == ([], [9])


async def test_a_second_run_that_no_worker_takes_leaves_it_unknown():
    bank = Bank(timeout=0.05)
    async with shop(bank.pay) as r, r.agent() as agent:
        [wait] = (await agent.ask("pay 9", message_id="first")).approvals

        def refuse(request):
            raise BusError("busy", "Too many calls.")

        with r.bus.handle(c.ExecuteTool, refuse, priority=1):
            await agent.resolve(wait.approval_id, c.Allow())
            [still] = (await agent.wait("first")).approvals
        assert (still.kind, bank.paid) == ("outcome_unknown", [9])


async def test_a_sub_agent_does_not_repeat_what_another_may_have_run_since_it_began():
    bank = Bank(timeout=0.05, requires_approval=True)
    async with shop(bank.pay) as r, r.agent() as agent:
        first, second = (await agent.ask("twice pay 9")).approvals
        await agent.resolve(first.approval_id, c.Allow())
        while [each.kind for each in await listed(r, agent)] != ["outcome_unknown", "confirm"]:
            await r.until(c.ToolWaiting, len(r.of(c.ToolWaiting)) + 1)
        reply = await agent.resolve(second.approval_id, c.Allow())
        assert (reply.outcome, bank.paid) == ("failed", [9])
        assert "until an operator" in reply.reason


async def test_a_fork_says_who_settled_a_call_that_was_rewound():
    bank = Bank()
    async with shop(bank.pay) as r, r.agent() as agent:
        wait = await interrupted(r, agent, bank)
        await agent.rewind("first")
        await agent.resolve(wait.approval_id, c.Result("receipt 7"), by="olga")
        await agent.wait(wait.tool_call_id)
        async with AgentClient(
            r.bus, r.id, mode="fork", source_session_id=agent.session_id
        ) as fork:
            [call] = (await fork.history()).messages[0].calls
            assert (call.status, call.decided_by, call.changed_args) == ("succeeded", "olga", None)


async def test_a_fork_and_a_sub_agent_do_not_repeat_it_until_it_is_settled():
    bank = Bank()
    async with shop(bank.pay) as r, r.agent() as agent:
        wait = await interrupted(r, agent, bank)
        source = {"source_session_id": agent.session_id, "fork_point_message_id": "first"}
        async with AgentClient(r.bus, r.id, mode="fork", **source) as fork:
            for each, text in (agent, "help pay 9"), (fork, "pay 9"), (fork, "help help pay 9"):
                await each.ask(text)
            assert bank.paid == [9]
            statuses = [
                call.status for each in (await fork.history()).messages for call in each.calls
            ]
            assert statuses == ["cancelled", "succeeded"]
            await agent.resolve(wait.approval_id, c.Deny())
            await fork.ask("pay 9")
            assert (bank.paid, r.asked[-1].may_have_run) == ([9, 9], True)


@pytest.mark.parametrize("text", ["help pay 9", "help help pay 9"])
@pytest.mark.parametrize("stopped", [False, True])
async def test_a_sub_agents_passes_to_its_caller(text, stopped):
    bank = Bank()
    async with shop(bank.pay) as r, r.open("s") as agent:
        wait = await interrupted(r, agent, bank, text)
        assert (wait.kind, wait.tool_name) == ("outcome_unknown", "pay")
        await agent.rewind("first")
        for again in "pay 9", text:
            await agent.ask(again)
        if stopped:
            await agent.stop()
        await agent.resolve(wait.approval_id, c.Result("receipt 7"))
        assert (await listed(r, agent), await outcomes(agent)) == ([], ["receipt 7"])
        assert bank.paid == [9]


async def test_a_sub_agent_that_reaches_its_own_limit_passes_it_on():
    bank = Bank()
    async with rig(respond, tools=[bank.pay]) as r:
        limits = c.Limits(timeout_seconds=1.5)
        helper = agent_tool(r.bus, r.id, name="helper", description="Help.", limits=limits)
        async with Toolset(r.bus, [helper], name="helpers"), r.agent() as agent:
            [call] = (await agent.ask("help pay 9")).tool_calls
            assert "Its call of pay may have run" in call.result
            assert [each.kind for each in await listed(r, agent)] == ["outcome_unknown"]


async def test_deleting_a_sub_agent_frees_its_caller():
    bank = Bank()
    async with shop(bank.pay) as r, r.agent() as agent:
        wait = await interrupted(r, agent, bank, "help pay 9")
        await r.request(c.DeleteSession, sessionId=wait.session_id)
        assert await listed(r, agent) == []


@pytest.mark.parametrize("reported", [True, False])
async def test_a_caller_does_not_repeat_what_its_sub_agent_may_have_run_since_it_parked(reported):
    bank = Bank(timeout=0.05, requires_approval=True)
    async with shop(bank.pay) as r, r.agent() as agent:
        theirs, own = (await agent.ask("both 9")).approvals
        lost = (
            r.bus.handle(c.SignalApprovals, lambda _: c.Signalled(0), priority=1)
            if not reported
            else nullcontext()
        )
        with lost:
            await agent.resolve(theirs.approval_id, c.Allow())
            session_id = agent.session_id if reported else theirs.session_id
            while not any(
                each.session_id == session_id
                and answerable([each.approval])[0].kind == "outcome_unknown"
                for each in r.of(c.ToolWaiting)
            ):
                await r.until(c.ToolWaiting, len(r.of(c.ToolWaiting)) + 1)
            reply = await agent.resolve(own.approval_id, c.Allow())
            await r.until(c.ToolCompleted)
        assert reply.outcome == ("failed" if reported else "runs")
        assert ("until an operator" in r.of(c.ToolCompleted)[0].result, bank.paid) == (True, [9])


@pytest.mark.parametrize("text", ["help pay 120", "help help pay 120"])
async def test_a_sub_agents_answered_approval_is_not_listed_while_its_call_runs(text):
    bank = Bank(requires_approval=True)
    async with shop(bank.pay) as r, r.agent() as agent:
        [asked] = (await agent.ask(text)).approvals
        await agent.resolve(asked.approval_id, c.Allow(updated_input={"amount": 12}))
        await bank.started.wait()
        history = await agent.history()
        assert (await listed(r, agent), history.approvals) == ([], [])
        assert [call.status for call in history.messages[-1].calls] == ["running"]
        await agent.interrupt()
        assert [each.args for each in await listed(r, agent)] == [{"amount": 12}]


async def test_a_stopped_sub_agents_call_is_not_offered_or_allowed_to_run_again(tmp_path):
    bank, store = Bank(), f"sqlite:///{tmp_path}/s.db"
    async with shop(bank.pay, store=store, start_within=0.5) as r, r.agent() as agent:
        wait = await interrupted(r, agent, bank, "help pay 9")
        assert wait.prompt.endswith("cannot run again. Give its result, or deny it.")
        [parked] = (await agent.history()).approvals
        shown = View(Caller("olga", roles=["operator"]), Served.on(r.bus, r.id)).approval(parked)
        assert shown.waiting_on[0].answers == ["result", "deny"]
        await asyncio.sleep((wait.not_before + 10 - now()) / 1000)
        answer = {"approvalId": wait.approval_id, "decision": {"action": "allow"}}
        for _ in range(10):
            assert (await refusal(r.request(c.ResolveApproval, **answer))).code == "agent_stopped"
        assert (await listed(r, agent), bank.paid) == ([wait], [9])


async def test_the_model_is_told_that_a_background_call_may_have_run_once_it_is_unknown():
    bank = Bank(timeout=0.05)

    def approve(call):
        return c.Allow() if call.confirmed else c.Confirm("Sure?", background=True)

    async with shop(bank.pay, approve=approve) as r, r.agent() as agent:
        await agent.ask("pay 9")
        assert "has not run" in r.model.requests[-1].messages[2].blocks[0].output
        [asked] = await listed(r, agent)
        await agent.resolve(asked.approval_id, c.Allow())
        await r.until(c.ToolWaiting, 2)
        await agent.ask("did it run?")
        note = r.model.requests[-1].messages[2].blocks[0].output
        assert note.startswith("This call was cut off, and may have run.")


@pytest.mark.parametrize("text", ["help pay 9", "help help pay 9"])
@pytest.mark.parametrize(
    ("answer", "status"), [(c.Deny(), "unknown"), (c.Result("7"), "succeeded")]
)
async def test_a_caller_says_who_settled_its_sub_agents_call(text, answer, status):
    bank = Bank()
    async with shop(bank.pay) as r, r.agent() as agent:
        wait = await interrupted(r, agent, bank, text)
        await agent.resolve(wait.approval_id, answer, by="olga")
        [call] = (await agent.history()).messages[-1].calls
        assert (call.status, call.decided_by, call.changed_args) == (status, "olga", None)
