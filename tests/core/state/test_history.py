"""What the history, its events, an answer's reply and the timeline say happened."""

import asyncio

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError, Hooks, Reject, Sessions, Tool, tool
from makaio_adapters.client.follow.history import whole_history
from makaio_adapters.core.adapter.stored import session_list
from makaio_adapters.core.state.conversation import MAX_REFUSED_IN_A_ROW
from makaio_adapters.testing import Answer, Call, Fail, Hold
from tests.core.rig import recorder, refusal, rig

PAY = Call("pay", {"amount": 120})
NO_SECRETS = Hooks(before_turn=lambda _, sent: Reject("No.") if "secret" in sent.text else None)


@tool(name="pay")
async def hang(amount: int) -> str:
    """Never ends."""
    await asyncio.Event().wait()


def confirm(call):
    return c.Confirm("Sure?")


async def calls_of(agent):
    return [call for message in (await agent.history()).messages for call in message.calls]


def calls_told(r):
    """The calls as a page has them that has followed the events."""
    told = r.of(c.ToolUse | c.ToolWaiting | c.ToolStarted | c.ToolCompleted)
    return list({event.call.tool_call_id: event.call for event in told}.values())


async def spans(r):
    return (await Sessions(r.bus, r.id).timeline("s")).turns[-1].spans


def fork(r, **more):
    return r.open("fork", mode="fork", source_session_id="s", **more)


async def test_a_call_whose_result_cannot_be_returned_has_still_succeeded():
    @tool
    def pay(amount: int):
        """Pays."""
        return object()

    async with rig(PAY, "Paid.", tools=[pay]) as r, r.open("s") as agent:
        [told] = (await agent.ask("go")).tool_calls
        [call] = await calls_of(agent)
        assert told.result.startswith("pay ran, but its result cannot be returned")
        assert (call.status, calls_told(r)) == ("succeeded", [call])
        assert [span.outcome for span in await spans(r) if span.kind == "call"] == ["succeeded"]


async def test_a_stopped_answer_stays_marked_with_who_stopped_it():
    async with rig(Answer("One ", Hold(), "two."), "Next.") as r, r.open("s") as agent:
        await agent.send("go", message_id="m")
        await r.until(c.MessageDelta)
        [hanging] = await spans(r)
        assert (hanging.kind, hanging.name, hanging.ended_at) == ("request", "scripted", None)
        await agent.interrupt(by="ann")
        await agent.ask("more")
        done, stopped = r.of(c.Complete)[0], c.TurnEnd(message_id="m", how="stopped", by="ann")
        messages = (await agent.history()).messages
        assert [each.ending for each in messages] == [None, stopped, None, None]
        assert (done.ending, done.entry_id) == (stopped, messages[1].id)
        assert (await Sessions(r.bus, r.id).timeline("s")).turns[0].by == "ann"
        async with fork(r) as forked:
            assert (await forked.history()).messages[1].ending == stopped


@pytest.mark.parametrize(
    ("step", "limits", "role", "how", "category"),
    [
        (Answer("Half", finish="length"), {}, "assistant", "cut", "length"),
        (Answer("Half", finish="content_filter"), {}, "assistant", "cut", "content_filter"),
        (PAY, {"max_steps": 1}, "tool", "cut", "limit"),
        (Fail("auth"), {}, "user", "failed", "auth"),
    ],
)
async def test_a_turn_without_a_whole_answer_is_marked(step, limits, role, how, category):
    async with rig(step, tools=[recorder([])]) as r, r.open("s", limits=limits) as agent:
        await agent.send("go")
        done, last = await r.until(c.Complete), (await agent.history()).messages[-1]
        assert (last.role, last.ending.how, last.ending.category) == (role, how, category)
        assert (done.entry_id, done.ending) == (last.id, last.ending)


async def test_a_refused_message_is_shown_and_not_sent_and_can_be_replaced():
    steps = "One.", Fail("invalid_request"), "Three.", "Two."
    async with rig(*steps) as r, r.open("s") as agent:
        await agent.ask("one")
        with pytest.raises(AgentError):
            await agent.ask("bad", message_id="bad")
        await agent.ask("three")
        [refused] = (await agent.history()).refused
        assert (refused.position, refused.message.text) == (2, "bad")
        assert (refused.message.ending.how, r.of(c.Complete)[1].refused) == ("refused", [refused])
        assert r.texts() == ["one", "One.", "three"]
        pages = [await agent.history(offset=at, limit=1) for at in range(4)]
        assert [len(page.refused) for page in pages] == [0, 0, 1, 0]
        async with fork(r) as forked:
            assert (await whole_history(forked)).refused == [refused]
        await agent.ask("two", replaces="bad")
        assert (r.texts(), (await agent.history()).refused) == (["one", "One.", "two"], [])


async def test_a_rejected_message_has_its_id_and_reason_and_no_text():
    async with rig(hooks=NO_SECRETS) as r, r.open("s") as agent:
        for number in range(MAX_REFUSED_IN_A_ROW + 1):
            await agent.send("secret", message_id=f"m{number}")
        refused = [each.message for each in (await agent.history()).refused]
        assert (len(refused), refused[0].id, refused[0].blocks) == (MAX_REFUSED_IN_A_ROW, "m1", [])
        assert (refused[0].ending.how, refused[0].ending.reason) == ("rejected", "No.")
        await agent.rewind("m2")
        assert [each.message.id for each in (await agent.history()).refused] == ["m1"]


async def test_a_message_that_is_rejected_during_a_turn_comes_after_it():
    options = {"tools": [recorder([])], "approve": confirm, "hooks": NO_SECRETS}
    async with rig(PAY, "ok", **options) as r, r.open("s") as agent:
        paused = await agent.ask("go")
        await agent.send("secret", message_id="m")
        assert [each.position for each in (await agent.history()).refused] == [2]
        await agent.resolve(paused.approvals[0].approval_id, c.Allow())
        await agent.wait(paused.message_id)
        assert [each.position for each in (await agent.history()).refused] == [4]


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    ("answer", "outcome", "status", "args", "decider"),
    [
        (c.Allow({"amount": 12}), "runs", "succeeded", {"amount": 12}, "person"),
        (c.Allow({"amount": 666}), "denied_by_policy", "denied", None, "policy"),
        (c.Allow({"amount": 900}), "waiting", "waiting", {"amount": 900}, "person"),
        (c.Deny("Paid."), "denied", "denied", None, "person"),
    ],
)
async def test_what_came_of_an_answer(answer, outcome, status, args, decider, background):
    def approve(call):
        special = {666: c.Deny("Never."), 900: c.Escalate("finance", "Large.")}
        return special.get(call.args["amount"], c.Confirm("Sure?", background=background))

    def respond(asked):
        return PAY if asked.text == "go" and len(asked.messages) == 1 else "ok"

    async with rig(respond, tools=[recorder([])], approve=approve) as r, r.open("s") as agent:
        paused = await agent.ask("go")
        [approval], [call] = paused.approvals, await calls_of(agent)
        assert (call.status, call.decider, calls_told(r)) == ("waiting", None, [call])
        reply = await agent.resolve(approval.approval_id, answer, by="ann")
        assert reply.outcome == outcome
        assert (reply.approval and reply.approval.to) == (
            "finance" if outcome == "waiting" else None
        )
        await agent.wait(approval.tool_call_id if background else paused.message_id)
        call = (await calls_of(agent))[0]
        assert (call.status, call.changed_args, call.decider) == (status, args, decider)
        assert call.decided_by == ("ann" if decider == "person" else r.id)
        assert calls_told(r) == [call]
        late = await refusal(agent.resolve(approval.approval_id, c.Allow()))
        assert ("denied it" if outcome == "denied" else "allowed it") in late.message
        if status == "denied" and not background:
            assert r.model.requests[-1].results[0].startswith("The call was denied. ")
        async with fork(r) as forked:
            expected = [status] if status != "waiting" else ["cancelled"] * background
            assert [each.status for each in await calls_of(forked)][:1] == expected


async def test_a_call_that_is_stopped_is_cancelled_unless_it_had_started():
    def approve(call):
        return c.Allow() if call.args["amount"] == 120 else c.Confirm("Sure?")

    both = Answer(PAY, Call("pay", {"amount": 1}))
    async with rig(both, tools=[hang], approve=approve) as r, r.open("s") as agent:
        await agent.send("go")
        await r.until(c.ToolStarted)
        await r.until(c.ToolWaiting)
        assert [each.status for each in await calls_of(agent)] == ["running", "waiting"]
        assert calls_told(r) == await calls_of(agent)
        await agent.interrupt()
        assert [each.status for each in await calls_of(agent)] == ["unknown", "cancelled"]
        assert calls_told(r) == await calls_of(agent)


async def test_an_unknown_outcome_that_is_left_is_never_denied():
    @tool(name="pay", timeout=0.01)
    async def slow(amount: int) -> str:
        """Never ends."""
        await asyncio.Event().wait()

    async with rig(PAY, "ok", tools=[slow]) as r, r.open("s") as agent:
        paused = await agent.ask("go")
        assert [each.status for each in await calls_of(agent)] == ["unknown"]
        await agent.resolve(paused.approvals[0].approval_id, c.Deny(), by="olga")
        await agent.wait(paused.message_id)
        [call], results = await calls_of(agent), (await agent.history()).messages[2]
        assert (call.status, call.decided_by, results.denied) == ("unknown", "olga", [])
        assert {each.outcome for each in await spans(r) if each.kind == "call"} == {"unknown"}


async def test_a_failed_call_has_its_reason_in_the_timeline():
    def pay(amount: int) -> str:
        """Pay."""
        raise ValueError("The till is empty.")

    async with rig(PAY, "ok", tools=[pay]) as r, r.open("s") as agent:
        await agent.ask("go")
        [span] = [each for each in await spans(r) if each.kind == "call"]
        assert (span.outcome, (await calls_of(agent))[0].status) == ("failed", "failed")
        assert span.reason == r.model.requests[-1].results[0]


async def test_a_call_that_requires_approval_is_not_audited_as_allowed():
    async with rig(PAY, tools=[recorder([], requires_approval=True)]) as r, r.open("s") as agent:
        await agent.ask("go")
        [decision] = await Sessions(r.bus, r.id).audit("s")
        assert (decision.action, decision.basis) == ("confirm", "requires_approval")


async def test_a_summary_is_marked_and_has_a_row():
    async with rig("One.", "Two.", "In short.") as r, r.open("s") as agent:
        await agent.ask("one")
        await agent.ask("two")
        await agent.compact(keep=1)
        marked = [each.id for each in (await agent.history()).messages if each.summarised]
        assert marked == [(await r.until(c.Compacted)).through_id]
        row = (await spans(r))[-1]
        assert (row.kind, row.name, bool(row.usage)) == ("summary", "scripted", True)


async def test_what_is_withheld_is_marked():
    def respond(asked):
        has_image = any(type(b) is c.ImageBlock for each in asked.messages for b in each.blocks)
        return (
            Fail("invalid_request", "Invalid image.")
            if has_image and asked.text == "again"
            else "ok"
        )

    photo = c.ImageBlock(c.Base64Source("aGk=", "image/png"))
    async with rig(respond) as r, r.open("s") as agent:
        await agent.ask(c.Message(blocks=[c.TextBlock("look"), photo]), message_id="m")
        await agent.ask("again")
        messages = (await agent.history()).messages
        assert {each.id: each.withheld for each in messages if each.withheld} == {"m": ["media"]}
        assert (await r.until(c.Withheld)).entry_ids == ["m"]


async def test_an_interrupted_retry_ends_with_its_turn():
    async with rig(Fail("rate_limit", headers={"retry-after": "40"})) as r, r.open("s") as agent:
        await agent.send("go")
        await r.until(c.Retry)
        await agent.interrupt()
        [turn] = (await Sessions(r.bus, r.id).timeline("s")).turns
        assert (turn.spans[-1].kind, turn.spans[-1].ended_at) == ("retry", turn.ended_at)


async def test_sessions_are_filtered_in_bounded_pages(monkeypatch):
    async def ids(**filters):
        found, after = [], None
        while True:
            page = await Sessions(r.bus, r.id).list(after=after, limit=1, **filters)
            found += [each.session_id for each in page.sessions]
            if not (after := page.next):
                return found

    monkeypatch.setattr(session_list, "MAX_SCANNED", 2)
    monkeypatch.setattr(session_list, "_SCAN_PAGE", 2)
    async with rig(Fail("auth"), PAY, "ok", "ok", "ok", tools=[hang], approve=confirm) as r:
        for name in ("failed", "waiting", "fine", "also fine"):
            async with r.open(name, principal=f"{name}@Shop") as agent:
                await agent.settled(await agent.send("go"))
        assert (await ids(failed=True), await ids(waiting=True)) == (["failed"], ["waiting"])
        assert sorted(await ids(principal_contains="FINE@s")) == ["also fine", "fine"]
        async with r.open("failed", principal="failed@Shop") as agent:
            await agent.ask("again")
        assert await ids(failed=True) == []


async def test_a_results_images_are_in_its_event_and_in_the_history():
    photo = c.ImageBlock(c.Base64Source("aGk=", "image/png"))

    async def look(args):
        return c.ToolResult(success=True, data="A cat.", images=[photo])

    made = Tool.from_schema(
        name="look", description="", input_schema={"type": "object"}, handler=look
    )
    async with rig(Call("look"), "ok", tools=[made]) as r, r.open("s") as agent:
        await agent.ask("go")
        stored = (await agent.history()).messages[2].blocks[1:]
        assert (await r.until(c.ToolCompleted)).images == stored == [photo]
