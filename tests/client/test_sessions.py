"""Listing and reading sessions."""

import pytest
from msgspec.structs import replace

from makaio_adapters import AgentClient, AgentError, Bus, Sessions, tool
from makaio_adapters.bus import InvalidPayloadError
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.stores import MemoryStore
from makaio_adapters.testing import Answer, Call, Fail, Hold, ScriptedModel
from makaio_contracts import Allow, Confirm, Deny, Escalate, TokenUsage

from ..core.rig import recorder, refusal, rig

PAY = Call("pay", {"amount": 1})


async def listed(sessions, **filters):
    return [each.session_id for each in (await sessions.list(**filters)).sessions]


async def test_a_list_is_filtered_and_paged():
    async with rig(lambda request: "Hi.") as r:
        sessions = Sessions(r.bus, r.id)
        owners = {"a/1": "ann", "a/2": {"org": 1, "user": "bo"}, "b/1": "ann", "b/2": None}
        for session_id, principal in owners.items():
            async with r.open(session_id, principal=principal) as agent:
                await agent.ask(f"About\n  {session_id} " + "x" * 200)
        await agent.stop()
        assert await listed(sessions) == ["b/2", "b/1", "a/2", "a/1"]
        assert await listed(sessions, principal={"user": "bo", "org": 1}) == ["a/2"]
        assert await listed(sessions, principal="") == []
        assert await listed(sessions, prefix="a/") == ["a/2", "a/1"]
        assert await listed(sessions, status="closed") == ["b/2"]
        first = await sessions.list(principal="ann", limit=1)
        second = await sessions.list(principal="ann", limit=1, after=first.next)
        [found] = second.sessions
        assert (found.session_id, found.principal, second.next) == ("a/1", "ann", None)
        assert found.title == ("About a/1 " + "x" * 200)[:80]
        async with r.open("a/1", principal="ann") as agent:
            await agent.ask("Again.")
        assert await listed(sessions, principal="ann") == ["a/1", "b/1"]


async def test_bad_input_is_refused():
    async with rig() as r:
        sessions = Sessions(r.bus, r.id)
        for after in "", "x", "-1:s", "²:s", "9" * 30 + ":s":
            assert "`after`" in str(await refusal(sessions.list(after=after)))
        for bad in {"limit": 0}, {"status": "gone"}, {"principal": 7}:
            with pytest.raises(InvalidPayloadError):
                await sessions.list(**bad)
        reads = sessions.history, sessions.audit, sessions.timeline, sessions.export
        for request in (*reads, sessions.delete, lambda name: sessions.fetch(name, "ref")):
            assert (await refusal(request("none"))).code == "unknown_session"
        assert await listed(sessions) == []


async def test_reads_give_what_was_stored_and_write_nothing():
    @tool
    def report() -> str:
        """Report."""
        return "\n".join(f"line {n}" for n in range(5000))

    store = MemoryStore()
    async with rig(Call("report"), "Done.", tools=[report], store=store) as r:
        sessions = Sessions(r.bus, r.id)
        async with r.agent(session_id="s") as agent:
            await agent.ask("Report.")
            history = await agent.history()
        async with r.open("other"):
            pass
        head = await store.head(r.id, "s")
        assert (await sessions.history("s")).messages == history.messages
        assert [(each.tool_name, each.action) for each in await sessions.audit("s")] == [
            ("report", "allow")
        ]
        first = await sessions.export("s", limit=3)
        records = first.records + (await sessions.export("s", after=first.next)).records
        assert (len(first.records), len(records)) == (3, head.length)
        assert (await sessions.export("s", after=999)).records == []
        [result_id] = [each["sha256"][:12] for each in records if each["type"] == "stored"]
        assert (await sessions.fetch("s", result_id)).count("line 0\n") == 1
        assert (await refusal(sessions.fetch("other", result_id))).code == "unknown_result"
        assert await store.head(r.id, "s") == head

        journal = await store.read(r.id, "s")
        await store.delete(r.id, "s")
        damaged = [each.replace(b"line 4000", b"line 4OOO") for each in journal]
        # Under the same head, the copy that was just read would still serve.
        await store.append(replace(head, updated_at=head.updated_at + 1), damaged)
        assert "does not match its hash" in str(await refusal(sessions.fetch("s", result_id)))


async def test_a_record_that_is_larger_than_a_message_is_exported_whole():
    text = "é" * 100_000
    async with (
        ScriptedModel(text) as model,
        Bus(max_payload=65_536) as bus,
        OpenAIAdapter(bus, base_url=model.url, model="m", adapter_id="a"),
        AgentClient(bus, "a", session_id="s") as agent,
    ):
        await agent.ask("Write.")
        records, after = [], 0
        while after is not None:
            page = await Sessions(bus, "a").export("s", after=after)
            records, after = records + page.records, page.next
        assert len(records) == page.head["length"]
        assert str(records).count("é") == len(text)


def outline(turn):
    return [(span.kind, span.name, span.outcome) for span in turn.spans]


async def test_a_timeline_has_requests_retries_waits_and_calls():
    usage = TokenUsage(input_tokens=7, total_tokens=7)
    steps = Fail("provider"), Answer(PAY, usage=usage), Answer("Paid.", usage=usage), Fail("auth")
    options = {"tools": [recorder([])], "approve": lambda call: Confirm("Sure?")}
    async with rig(*steps, retry_delay=0.02, **options) as r, r.open("s") as agent:
        sessions = Sessions(r.bus, r.id)
        paused = await agent.ask("Pay.")
        [turn] = (await sessions.timeline("s")).turns
        assert (turn.ended_at, turn.spans[-1].reason, turn.spans[-1].ended_at) == (
            None,
            "confirm",
            None,
        )
        await agent.resolve(paused.approvals[0].approval_id, Allow())
        await agent.wait(paused.message_id)
        with pytest.raises(AgentError):
            await agent.ask("Again.")
        page = await sessions.timeline("s", limit=1)
        [turn], [failed] = page.turns, (await sessions.timeline("s", after=page.next)).turns
    assert (page.total, turn.title, turn.outcome) == (2, "Pay.", "completed")
    assert outline(turn) == [
        ("request", "scripted", "provider"),
        ("retry", "scripted", "provider"),
        ("request", "scripted", "tool_calls"),
        ("wait", "pay", "allow"),
        ("call", "pay", "succeeded"),
        ("request", "scripted", "stop"),
    ]
    spans = [time for span in turn.spans for time in (span.started_at, span.ended_at)]
    times = [turn.started_at, *spans, turn.ended_at]
    assert times == sorted(times)
    assert turn.spans[1].ended_at - turn.spans[1].started_at >= 15
    assert (turn.usage.total_tokens, turn.spans[2].usage.total_tokens) == (14, 7)
    assert (failed.error_category, outline(failed)) == ("auth", [("request", "scripted", "auth")])


async def test_a_timeline_has_background_calls_and_cancelled_requests():
    hold = Hold()
    steps = PAY, "Asked.", "Refused.", Answer("Once", hold)
    options = {"tools": [recorder([])], "approve": lambda c: Escalate("boss", "?", background=True)}
    async with rig(*steps, **options) as r, r.open("s") as agent:
        [approval] = (await agent.ask("Pay.")).approvals
        await agent.resolve(approval.approval_id, Deny("No."))
        await agent.wait(approval.tool_call_id)
        await agent.send("A story.")
        await hold.reached()
        await agent.interrupt()
        asked, told, stopped = (await Sessions(r.bus, r.id).timeline("s")).turns
    assert [each for each in outline(asked) if each[0] != "request"] == [
        ("wait", "pay", "deny"),
        ("call", "pay", "denied"),
    ]
    assert (told.message_id, told.title) == (approval.tool_call_id, "pay")
    assert outline(stopped) == [("request", "scripted", "cancelled")]
