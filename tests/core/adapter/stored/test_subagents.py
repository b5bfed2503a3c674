"""Sub-agents are part of their caller's session, at any depth and on any adapter."""

from contextlib import ExitStack, asynccontextmanager, contextmanager

import pytest

import makaio_contracts as c
from makaio_adapters import Sessions, Toolset, agent_tool, tool
from makaio_adapters.bus import BusError
from makaio_adapters.bus.paging import pages
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.stores import MemoryStore
from makaio_adapters.testing import Call, Hold
from tests.core.rig import refusal, rig
from tests.crash.rig import until


def respond(request):
    """Told "far near pay", it asks `far` to ask `near` to pay."""
    name, _, rest = request.text.partition(" ")
    if name not in request.tools or not request.messages[-1].text:
        return "Done."
    return Call(name, {"task": rest} if rest else {})


def approve(call):
    return c.Confirm("Sure?") if call.tool_name == "pay" and not call.confirmed else c.Allow()


@asynccontextmanager
async def team(**options):
    """The adapter `near` has the session "s", and `far` has a store of its own."""
    hold = Hold()

    @tool
    async def pay() -> str:
        """Pay."""
        await hold.wait()
        return "paid"

    ours, theirs = MemoryStore(), MemoryStore()
    options |= {"tools": [pay], "approve": approve, "store": ours, "lease_seconds": 0.5}
    async with rig(respond, adapter_id="near", **options) as r:
        helpers = [agent_tool(r.bus, each, name=each, description="?") for each in ("near", "far")]
        r.far = OpenAIAdapter(
            r.bus, base_url=r.model.url, model="m", adapter_id="far", store=theirs
        )
        r.hold, r.ours, r.theirs, r.sessions = hold, ours, theirs, Sessions(r.bus, r.id)
        async with Toolset(r.bus, helpers, name="team"), r.far, r.open("s") as r.client:
            yield r


async def allow(r, text):
    [approval] = (await r.client.ask(text, message_id=text)).approvals
    await r.client.resolve(approval.approval_id, c.Allow(), by="max")


async def pay(r, text):
    r.hold.release()
    await allow(r, text)

    async def ended():
        return (await r.client.result(text)).result

    await until(ended)


@pytest.mark.parametrize("path", ["near near", "near far", "far near", "far far"])
async def test_they_are_in_the_audit_timeline_and_export_and_their_calls_are_kept(path):
    names = path.split()
    async with team() as r:
        await pay(r, f"{path} pay")
        audit = await r.sessions.audit("s")
        depths = [(each.tool_name, each.subagent and each.subagent.depth) for each in audit]
        assert depths == [(names[0], None), (names[1], 1), *[("pay", 2)] * 3]
        assert (audit[3].by, audit[3].subagent.adapter_id) == ("max", names[1])

        [turn] = (await r.sessions.timeline("s")).turns
        requests = [span for span in turn.spans if span.kind == "request"]
        assert [span.subagent and span.subagent.depth for span in requests] == [
            *(None, 1, 2),
            *(2, 1, None),
        ]
        total = sum(each.total_tokens for each in r.of(c.Usage))
        assert turn.usage.total_tokens == (await r.client.history()).usage.total_tokens == total

        whole = await r.sessions.export("s")
        assert [each.subagent for each in whole.subagents] == [a.subagent for a in audit[1:3]]
        for each in whole.subagents:
            own = await Sessions(r.bus, each.subagent.adapter_id).export(each.subagent.session_id)
            assert each.records == own.records
        paged = [p async for p in pages(lambda at: r.sessions.export("s", after=at, limit=2))]
        assert [each for page in paged for each in page.records] == whole.records
        assert [each for page in paged for each in page.subagents] == whole.subagents
        one_by_one = pages(lambda at: r.request(c.GetAudit, sessionId="s", after=at or 0, limit=1))
        assert [each async for page in one_by_one for each in page.decisions] == audit

        await r.sessions.delete("s", keep_audit=True)
        assert await r.sessions.audit("s") == audit[2:]
        assert (len(await r.ours.heads("near")), await r.theirs.heads("far")) == (1, [])


async def test_one_that_is_larger_than_a_message_is_exported_whole():
    async with team() as r:
        task = "x" * (r.bus.max_payload // 3)
        await r.client.ask(f"far near {task}")
        found = [p async for p in pages(lambda at: r.sessions.export("s", after=at))]
        exported = [each for page in found for each in page.subagents]
        assert [task in str(each.records) for each in exported] == [True] * 2


@pytest.mark.parametrize("path", ["near", "far near"])
async def test_a_user_s_delete_is_refused_while_one_of_their_calls_runs(path):
    async with team() as r:
        # The caller is never told that its sub-agent has gone on.
        r.bus.handle(c.SignalApprovals, lambda request: c.Signalled(0), 1)
        await allow(r, f"{path} pay")
        await r.hold.reached()
        error = await refusal(r.sessions.delete("s", keep_audit=True))
        assert (error.code, (await r.client.history()).status) == ("call_in_progress", "paused")
        r.hold.release()


async def test_one_that_is_out_of_reach_is_named_and_its_audit_is_waited_for():
    async with team() as r:
        await pay(r, "far pay")
        audit = await r.sessions.audit("s")
        await r.far.close()
        for read in r.sessions.audit_report, r.sessions.timeline, r.sessions.export:
            assert (await read("s")).missing == [audit[1].subagent]
        assert (await refusal(r.sessions.delete("s", keep_audit=True))).code == "delete_pending"
        await r.far.init()

        async def gone():
            return not await r.ours.head("near", "s")

        await until(gone)
        assert await r.sessions.audit("s") == audit[1:]


@contextmanager
def out_of_reach(r, *subjects):
    """While this is entered, these requests to `far` time out. It yields a list of them."""
    asked = []

    async def time_out(request):
        asked.append(request)
        raise BusError("timeout", "No answer.")

    with ExitStack() as stack:
        for each in subjects:
            stack.enter_context(r.bus.handle(each, time_out, priority=1, adapter_id="far"))
        yield asked


@pytest.mark.parametrize("when_settled", [False, True])
@pytest.mark.parametrize("path", ["far", "near far"])
async def test_a_user_s_delete_waits_for_one_that_could_not_be_stopped(path, when_settled):
    async with team() as r:
        await allow(r, f"{path} pay")
        await r.hold.reached()
        with out_of_reach(r, c.StopAgent, c.ExportSession, c.DeleteSession) as asked:
            await r.client.interrupt()
            delete = r.request(
                c.DeleteSession, sessionId="s", keepAudit=True, whenSettled=when_settled
            )
            if when_settled:
                await delete
                assert {type(each) for each in asked} == {c.StopAgent}
            else:
                assert (await refusal(delete)).code == "call_in_progress"

        async def reported():
            return (await r.ours.head("near", "s")).approvals

        await until(reported)
        assert (await r.sessions.audit("s"))[-1].status == "unknown"


async def test_a_refusal_says_that_one_is_out_of_reach_and_not_that_a_call_runs():
    async with team() as r:
        await r.client.ask("far pay")
        with out_of_reach(r, c.ExportSession):
            error = await refusal(r.sessions.delete("s", keep_audit=True))
        assert (error.code, "cannot be reached" in error.message) == ("call_in_progress", True)
        await r.sessions.delete("s", keep_audit=True)


@pytest.mark.parametrize("keep_audit", [False, True])
async def test_a_delete_waits_only_once_for_a_frozen_adapter(keep_audit):
    async with team() as r:
        for _ in range(3):
            await r.client.ask("far rest")
        with out_of_reach(r, c.ExportSession, c.DeleteSession) as asked:
            error = await refusal(r.sessions.delete("s", keep_audit=keep_audit))
        assert (error.code, len({each.session_id for each in asked})) == ("delete_pending", 1)


async def test_the_call_that_started_one_is_kept_if_its_own_session_is_gone():
    async with team() as r:
        await pay(r, "far pay")
        started, *_ = await r.sessions.audit("s")
        await Sessions(r.bus, "far").delete(started.tool_call_id)
        await r.sessions.delete("s", keep_audit=True)
        assert await r.sessions.audit("s") == [started]


async def test_keep_for_leaves_them_as_long_as_their_caller():
    async with team(keep_for=1) as r:
        await pay(r, "near pay")
        await r.client.ask("pay")  # It waits for an answer, so it is not idle.

        async def swept():
            return not await r.ours.head("near", "later")

        # The first is taken by a sweep that then sees the sub-agent, and the second by a later one.
        for _ in range(2):
            async with r.open("later"):
                await until(swept)
        assert "max" in [each.by for each in await r.sessions.audit("s")]


async def test_a_delete_can_wait_until_the_call_of_one_that_was_stopped_is_settled():
    async with team(unload_after=0.05) as r:
        await allow(r, "near pay")
        await r.hold.reached()
        await r.client.interrupt()
        await r.request(c.DeleteSession, sessionId="s", keepAudit=True, whenSettled=True)
        assert (await r.sessions.audit("s"))[-1].status == "unknown"

        async def listed():
            return await r.ours.heads("near", parked=True)

        await until(listed)
        approvals = (await r.request(c.ListApprovals)).approvals
        [unknown] = [each for each in approvals if each.kind == "outcome_unknown"]
        answer = {"approvalId": unknown.approval_id, "decision": c.Result("paid"), "by": "op"}
        await r.request(c.ResolveApproval, **answer)

        async def gone():
            return not await r.ours.head("near", "s")

        await until(gone)
        last = (await r.sessions.audit("s"))[-1]
        assert (last.by, last.status) == ("op", "succeeded")
