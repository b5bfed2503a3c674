"""Tools that someone else runs."""

import pytest

import makaio_contracts as c
from makaio_adapters import tool
from makaio_adapters.testing import Call
from tests.core.rig import recorder, refusal, rig

ASK = Call("ask_user", {"question": "Which?"})
PICK = {"name": "pick", "description": "Pick.", "inputSchema": {"required": ["colour"]}}


@tool(external=True)
def ask_user(question: str) -> str:
    """Ask the customer something."""
    raise AssertionError("The body must never run.")


@pytest.mark.parametrize(
    ("answer", "result", "denied"),
    [
        (c.Result("the lamp"), "the lamp", False),
        (c.Deny("No idea."), "The call was denied, or could not be done. No idea.", True),
    ],
)
async def test_it_is_approved_and_then_waits_for_its_result(answer, result, denied, where):
    async with rig(ASK, "ok", tools=[ask_user], **where) as r, r.agent() as agent:
        paused = await agent.ask("go")
        [approval] = paused.approvals
        assert (approval.kind, approval.from_message, len(r.asked)) == ("external", False, 1)
        refused = await refusal(agent.resolve(approval.approval_id, c.Allow()))
        assert "external" in refused.message
        await agent.resolve(approval.approval_id, answer)
        assert (await agent.wait(paused.message_id)).tool_calls[0].result == result
        assert bool((await agent.history()).messages[2].denied) == denied


async def test_one_that_is_cancelled_may_have_run():
    async with rig(ASK, tools=[ask_user]) as r, r.agent() as agent:
        paused = await agent.ask("go")
        await agent.interrupt()
        assert "may have run" in (await agent.wait(paused.message_id)).tool_calls[0].result


async def test_its_toolset_never_runs_it():
    async with rig(tools=[ask_user]) as r:
        result = await r.bus.request(c.ExecuteTool(tool_name="ask_user", input={"question": "?"}))
        assert result.error.code == "tool_not_found"


async def test_a_result_is_refused_for_a_call_that_is_not_external():
    ran, steps = [], [Call("pay", {"amount": 1})]
    async with rig(*steps, tools=[recorder(ran)], approve=lambda call: c.Confirm("?")) as r:
        async with r.agent() as agent:
            [approval] = (await agent.ask("go")).approvals
            refused = await refusal(agent.resolve(approval.approval_id, c.Result("paid")))
            assert (refused.code, ran) == ("invalid_request", [])
            assert (await agent.history()).approvals == [approval]


async def test_a_message_brings_its_own_for_its_turn_only(where):
    steps = Call("pick"), Call("pick", {"colour": "red"}), "ok", "ok"
    async with rig(*steps, **where) as r, r.agent() as agent:
        paused = await agent.ask("go", external_tools=[PICK])
        assert "invalid arguments" in r.model.requests[1].results[0]
        assert paused.approvals[0].from_message
        await agent.resolve(paused.approvals[0].approval_id, c.Result({"picked": True}))
        assert (await agent.wait(paused.message_id)).tool_calls[1].result == '{"picked":true}'
        await agent.ask("again")
        assert [list(each.tools) for each in r.model.requests[-2:]] == [["pick"], []]


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([{"name": "pay"}], "another tool's name"),
        ([{"name": "fetch_result"}], "another tool's name"),
        ([{"name": "transfer_to_x"}], "another tool's name"),
        ([PICK, PICK], "another tool's name"),
        ([{"name": "a b"}], "name"),
        ([{"name": "x", "inputSchema": {"type": "array"}}], '"object"'),
        ([{"name": "x", "inputSchema": {"$ref": "http://127.0.0.1:1/x"}}], "unusable"),
        ([{"name": "x", "inputSchema": {"properties": 3}}], "unusable"),
        ([{"name": "x", "description": "x" * 200_000}], "limit"),
        ([{"name": f"x{n}"} for n in range(65)], "64"),
    ],
)
async def test_a_bad_one_is_refused_and_nothing_is_kept(tools, words):
    async with rig(tools=[recorder([])]) as r, r.agent() as agent:
        assert words in (await refusal(agent.send("go", external_tools=tools))).message
        history = await agent.history()
        assert (history.total, history.waiting, history.status) == (0, [], "idle")


async def test_its_result_says_that_the_approver_changed_its_arguments():
    def approve(call):
        return c.Allow({"question": "Which one?"})

    async with rig(ASK, "ok", tools=[ask_user], approve=approve) as r, r.agent() as agent:
        paused = await agent.ask("go")
        await agent.resolve(paused.approvals[0].approval_id, c.Result("the lamp"))
        [call] = (await agent.wait(paused.message_id)).tool_calls
        assert call.result.splitlines() == [
            '[The approver changed the arguments to {"question":"Which one?"}]',
            "the lamp",
        ]
