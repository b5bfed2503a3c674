"""An edit is one request and one append, and an id belongs to one message."""

import asyncio

import pytest

import makaio_contracts as c
from makaio_adapters import AgentError, Assistant, Hooks, Reject, ToolContext
from makaio_adapters.stores import SqliteStore, StoreError
from makaio_adapters.testing import Call, ScriptedModel
from tests.core.rig import recorder, refusal, rig


class Unreliable(SqliteStore):
    """It fails the first append that has an edit, before or after storing it."""

    fails = None

    async def append(self, head, records):
        when = self.fails if any(b"EDIT" in each for each in records) else None
        if when != "before":
            await super().append(head, records)
        if when:
            self.fails = None
            raise StoreError("The database is restarting.")


def respond(request):
    return Call("pay", {"amount": 1}) if "pay" in request.text and not request.results else "OK."


async def texts(agent):
    return [each.text for each in (await agent.history()).messages if each.role == "user"]


async def test_an_edit_that_the_store_refuses_changes_nothing_and_can_be_sent_again(tmp_path):
    store, tools = Unreliable(tmp_path / "s.db"), [recorder([], requires_approval=True)]
    async with rig(respond, tools=tools, store=store) as r, r.open("s") as agent:
        await agent.ask("one", message_id="1")
        paused = await agent.ask("pay")
        store.fails, edit = "before", {"message_id": "e", "replaces": "1"}
        assert (await refusal(agent.send("EDIT", **edit))).code == "storage"
        assert await texts(agent) == ["one", "pay"] and not r.of(c.Rewound)
        assert (await agent.history()).approvals == paused.approvals
        await agent.ask("EDIT", **edit)
        assert await texts(agent) == ["EDIT"]
        store.fails = "after"
        await agent.ask("EDIT again", replaces="e")
        assert await texts(agent) == ["EDIT again"]
    await store.close()


@pytest.mark.parametrize("hooks", [None, Hooks(before_turn=lambda ctx, m: asyncio.sleep(0))])
async def test_an_edit_that_is_sent_twice_at_once_runs_once(where, hooks):
    ran = []
    async with rig(respond, tools=[recorder(ran)], hooks=hooks, **where) as r, r.open("s") as agent:
        await agent.ask("one", message_id="1")
        await asyncio.gather(*(agent.ask("pay", message_id="e", replaces="1") for _ in "ab"))
        await agent.ask("pay", message_id="e", replaces="1")
        assert (await refusal(agent.ask("pay", replaces="1"))).code == "unknown_message"
        assert (ran, await texts(agent)) == ([1], ["pay"])


async def test_an_edit_that_a_hook_rejects_changes_nothing():
    hooks = Hooks(before_turn=lambda ctx, m: Reject("No.") if m.text == "bad" else None)
    async with rig(respond, hooks=hooks) as r, r.agent() as agent:
        await agent.ask("one", message_id="1")
        with pytest.raises(AgentError, match="No"):
            await agent.ask("bad", replaces="1")
        assert await texts(agent) == ["one"] and not r.of(c.Rewound)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "hooks", [None, Hooks(before_turn=lambda ctx, m: m.text.replace("1", "*"))]
)
async def test_an_id_with_other_content_is_refused(hooks, restarts):
    async with ScriptedModel("OK.") as model:
        desk = Assistant("m", base_url=model.url, hooks=hooks)
        chat = desk.session("s")

        async def send_again():
            assert (await chat.ask("card 1", message_id="m")).text == "OK."
            assert (await refusal(chat.ask("other", message_id="m"))).code == "message_exists"

        async with desk:
            await chat.ask("card 1", message_id="m")
            if not restarts:
                await send_again()
        if restarts:
            await send_again()


async def test_a_rewind_and_a_fork_keep_what_a_background_call_did_to_the_context():
    def pay(amount: int, ctx: ToolContext) -> str:
        ctx.context["paid"] = amount
        return "Paid."

    async with ScriptedModel(respond) as model:
        later = c.Confirm("?", background=True)
        async with Assistant("m", [pay], approve=lambda call: later, base_url=model.url) as desk:
            chat = desk.session("s")
            [waiting] = (await chat.ask("pay", message_id="1")).approvals
            await chat.ask("typo", message_id="2")
            await desk.answer(waiting.approval_id, c.Allow())
            await chat.wait(waiting.tool_call_id)
            source = {"source_session_id": "s", "fork_point_message_id": "2"}
            fork = await desk.session("f", mode="fork", **source).history()
            assert (fork.context, fork.messages[-1].kind) == ({"paid": 1}, "result")
            await chat.rewind("2")
            assert (await chat.history()).context == {"paid": 1}
            await chat.rewind("1")
            assert (await chat.history()).context == {}
