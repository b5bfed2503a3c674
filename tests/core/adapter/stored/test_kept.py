"""What a delete with `keep_audit` keeps, and what erases that."""

import asyncio
import json

import pytest

import makaio_contracts as c
from makaio_adapters import Sessions, tool
from makaio_adapters.core import serve_store
from makaio_adapters.stores import MemoryStore, SqliteStore
from makaio_adapters.testing import Call, Hold
from tests.core.rig import recorder, refusal, rig
from tests.crash.rig import until
from tests.stores.helpers import opened


@tool(read_only=True)
def look(amount: int) -> str:
    """Look."""
    return "private result"


@tool(idempotent=True)
def fail(amount: int) -> str:
    """Fail."""
    raise ValueError("private error")


DECISIONS = {
    2: c.Confirm("Sure?"),
    3: c.Deny("No."),
    4: c.Defer("go", 60_000),
    5: c.Confirm("Sure?", timeout_ms=1),
    6: c.Confirm("Sure?", background=True),
}


def respond(request):
    """Told "TOOL AMOUNT ...", it calls that tool once."""
    name, amount, *_ = *request.text.split(), ""
    wanted = name in request.tools and request.messages[-1].text
    return Call(name, {"amount": int(amount)}) if wanted else "private answer"


def shop(store, decisions=DECISIONS, **options):
    def approve(call):
        return c.Allow() if call.confirmed else decisions.get(call.args["amount"], c.Allow())

    return rig(respond, tools=[recorder([]), look, fail], approve=approve, store=store, **options)


async def pay_and_delete(r):
    async with r.open("s", principal="ann") as agent:
        await agent.ask("pay 1")
    await Sessions(r.bus, r.id).delete("s", keep_audit=True)


@pytest.mark.parametrize(
    ("text", "answer", "status"),
    [
        ("pay 1", None, "succeeded"),
        ("fail 1", None, "failed"),
        ("look 2", c.Allow(), "succeeded"),
        ("pay 2", c.Deny(), "denied"),
        ("look 4", c.Deny(), "denied"),
        ("hello", None, None),
        ("look 1", None, None),
        ("pay 2", None, None),
        ("pay 3", None, None),
        ("look 4", "signal", None),
        ("pay 5", "expiry", None),
    ],
)
async def test_it_keeps_the_calls_that_a_person_decided_or_that_had_an_effect(text, answer, status):
    store, decisions = MemoryStore(), dict(DECISIONS)
    async with shop(store, decisions) as r:
        async with r.open("s", principal="ann", context={"private": 1}) as agent:
            reply = await agent.ask(f"{text} private")
            if answer == "signal":
                del decisions[4]
                await r.request(c.SignalApprovals, signal="go")
            elif isinstance(answer, c.Allow | c.Deny):
                await agent.resolve(reply.approvals[0].approval_id, answer)
            if answer:
                await r.until(c.Complete)
        sessions = Sessions(r.bus, r.id)
        before = await sessions.audit("s")
        await sessions.delete("s", keep_audit=True)
        if status is None:
            assert await store.heads(r.id) == []
            return
        assert await sessions.audit("s") == before
        assert {each.status for each in before} == {status}
        [head] = await store.heads(r.id)
        assert "private" not in str([head, await store.read(r.id, head.session_id)])
        assert (await sessions.list()).sessions == (await r.request(c.ListAgents)).agents == []
        [listed] = (await sessions.list(principal="ann", deleted=True)).sessions
        assert (listed.session_id, listed.status, listed.title) == ("s", "deleted", "")


async def test_a_call_of_an_older_format_may_have_had_an_effect():
    class Older(MemoryStore):
        async def append(self, head, records):
            old = [{k: v for k, v in json.loads(r).items() if k != "readOnly"} for r in records]
            await super().append(head, [json.dumps(each).encode() for each in old])

    async with shop(Older()) as r, r.open("s") as agent:
        await agent.ask("look 1")
        await Sessions(r.bus, r.id).delete("s", keep_audit=True)
        assert [each.tool_name for each in await Sessions(r.bus, r.id).audit("s")] == ["look"]


async def test_no_request_can_name_the_kept_journal():
    store = MemoryStore()
    async with shop(store) as r:
        await pay_and_delete(r)
        [head], sessions = await store.heads(r.id), Sessions(r.bus, r.id)
        for ask in "history", "audit", "timeline", "export", "delete":
            assert (
                await refusal(getattr(sessions, ask)(head.session_id))
            ).code == "unknown_session"
        error = await refusal(r.request(c.StartAgent, role="lead", sessionId=head.session_id))
        assert (error.code, await store.heads(r.id)) == ("invalid_request", [head])


@pytest.mark.parametrize("used_again", [False, True])
@pytest.mark.parametrize("how", ["delete", "offline", "keep_for"])
async def test_any_other_delete_erases_it(tmp_path, how, used_again):
    async with opened(SqliteStore(tmp_path / "s.db")) as store:
        async with shop(store, adapter_id="a") as r:
            await pay_and_delete(r)
            if used_again:
                async with r.open("s", principal="ann") as agent:
                    await agent.ask("pay 1")
            if how == "delete":
                await Sessions(r.bus, r.id).delete("s")
        if how == "offline":
            async with serve_store(store) as bus:
                assert len(await Sessions(bus, "a").audit("s")) == 1 + used_again
                await Sessions(bus, "a").delete("s")
        if how == "keep_for":
            async with shop(store, adapter_id="a", keep_for=0.1):

                async def swept():
                    return not await store.heads("a")

                await until(swept)
        assert await store.heads("a") == []


async def test_a_delete_can_wait_until_a_background_call_is_settled():
    store = MemoryStore()
    async with shop(store, lease_seconds=0.5, unload_after=0.05) as r, r.open("s") as agent:
        [approval] = (await agent.ask("pay 6")).approvals
        await r.request(c.DeleteSession, sessionId="s", keepAudit=True, whenSettled=True)
        await agent.resolve(approval.approval_id, c.Allow(), by="max")

        async def gone():
            return not await store.head(r.id, "s")

        await until(gone)
        yes = (await Sessions(r.bus, r.id).audit("s"))[1]
        assert (yes.by, yes.status) == ("max", "succeeded")


async def test_it_is_kept_if_the_owner_releases_the_session_during_a_second_delete():
    before_release, after_release = Hold(), Hold()

    class Store(MemoryStore):
        async def append(self, head, records):
            if head.session_id != "s" or head.owner:
                return await super().append(head, records)
            await before_release.wait()
            await super().append(head, records)
            await after_release.wait()

        async def head(self, adapter_id, session_id):
            if session_id == "s#kept-audit" and second:
                before_release.release()
                await after_release.reached()
            return await super().head(adapter_id, session_id)

    store, second = Store(), None
    async with shop(store) as r, r.open("s") as agent:
        await agent.ask("pay 1")
        sessions = Sessions(r.bus, r.id)
        first = asyncio.create_task(sessions.delete("s", keep_audit=True))
        await before_release.reached()
        await (second := sessions.delete("s", keep_audit=True))
        after_release.release()
        await first
        assert await store.head(r.id, "s") is None
        assert [each.status for each in await sessions.audit("s")] == ["succeeded"]
