"""What each caller is shown of a thread, over the routes and the protocols."""

import asyncio
import json

import pytest

from ..conftest import THREAD, next_event

OPERATORS = f"{THREAD}?owner=ann"


async def answer(shop, who, approval, **body):
    return await shop.call(who, "POST", f"/agents/shop/approvals/{approval['approvalId']}", body)


async def stream(shop, route, body):
    headers = {"Authorization": "Bearer ann"}
    async with shop.http.post(route, json=body, headers=headers) as response:
        lines = (await response.text()).splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


@pytest.mark.parametrize("text", ["confirm", "escalate", "defer", "job", "ask_user", "background"])
@pytest.mark.parametrize("who", ["ann", "approver", "lawyer", "operator"])
async def test_the_answers_that_are_offered_are_those_that_are_taken(shop, who, text):
    for number, action in enumerate(["allow", "deny", "result"]):
        reply = await shop.ask("ann", text, f"{THREAD}{number}")
        [parked] = (reply.get("paused") or reply["result"])["approvals"]
        listed = (await shop.call(who, "GET", "/approvals"))[1]["approvals"]
        offered = [each for each in listed if each["approvalId"] == parked["approvalId"]]
        answers = offered[0].get("answers", []) if offered else []
        more = {"output": "done"} if action == "result" else {}
        assert (await shop.answer(who, parked, action, **more) == 200) == (action in answers)


async def test_events_and_snapshots_have_the_callers_answers(shop):
    async with shop.events("ann") as events:
        await next_event(events)
        approval = await shop.park("ann", "confirm")
        assert (approval["answers"], "mayExplain" in approval) == (["deny"], False)
        assert (await next_event(events, "agent.tool.waiting"))["approval"] == approval
        assert (await next_event(events, "agent.paused"))["approvals"] == [approval]
    assert (await shop.call("ann", "GET", THREAD))[1]["approvals"] == [approval]


async def test_a_reply_says_what_came_of_the_answer(shop):
    approval = await shop.park("ann", "both")
    _, reply = await answer(shop, "lawyer", approval, action="allow")
    following = reply["approval"]
    assert (reply["outcome"], following["to"]) == ("waiting", "finance")
    assert not following.keys() & {"answers", "prompt"}
    assert (await answer(shop, "approver", following, action="deny"))[1]["outcome"] == "denied"
    status, late = await answer(shop, "boss", following, action="allow")
    assert (status, "someone already denied it" in json.dumps(late)) == (409, True)


async def test_only_operators_see_names_and_an_errors_words(shop):
    async with shop.events("ann") as events:
        await next_event(events)
        await shop.answer("approver", await shop.park("ann", "confirm"), "allow")
        assert "approver" not in json.dumps(await next_event(events, "agent.tool.completed"))
        await next_event(events, "agent.complete")
    assert "wrong" not in json.dumps(await shop.ask("ann", "fail"))
    await shop.park("ann", "confirm")
    await shop.call("boss", "POST", f"{THREAD}/interrupt?owner=ann")
    own = json.dumps(await shop.call("ann", "GET", THREAD))
    operators = json.dumps(await shop.call("operator", "GET", OPERATORS))
    for hidden in ('"decidedBy": "approver"', '"by": "boss"', "is wrong"):
        assert (hidden in own, hidden in operators) == (False, True)
    assert '"decider": "person"' in own


async def test_the_protocols_show_the_arguments_that_ran(shop):
    edit = {"how": "confirm", "amount": 12}
    async with shop.events("ann") as events:
        await next_event(events)
        await shop.answer("approver", await shop.park("ann", "confirm"), "allow", updatedInput=edit)
        await next_event(events, "agent.complete")
    _, (_, said) = await shop.call("ann", "GET", "/agents/shop/ai-sdk/t/messages")
    assert [part["input"] for part in said["parts"] if "input" in part] == [edit]
    run = await stream(shop, "/agents/shop/ag-ui", {"threadId": "t", "runId": "r", "messages": []})
    [call] = run[1]["messages"][1]["toolCalls"]
    assert json.loads(call["function"]["arguments"]) == edit


async def test_the_protocols_mark_half_an_answer(shop):
    async with shop.events("ann") as events:
        await next_event(events)
        await shop.call("ann", "POST", f"{THREAD}/messages", {"message": "hold", "messageId": "m"})
        await next_event(events, "agent.message_delta")
    await shop.call("ann", "POST", f"{THREAD}/interrupt")
    marked = {"ending": {"messageId": "m", "how": "stopped", "by": "ann"}}
    _, (_, said) = await shop.call("ann", "GET", "/agents/shop/ai-sdk/t/messages")
    assert said["metadata"] == marked
    run = await stream(shop, "/agents/shop/ag-ui", {"threadId": "t", "runId": "r", "messages": []})
    assert run[1]["messages"][-1]["metadata"] == run[-1]["metadata"] == marked


def ai_sdk(text):
    parts = [{"type": "text", "text": text}]
    return "ai-sdk", {"id": "t", "messages": [{"id": "m", "role": "user", "parts": parts}]}


def ag_ui(text):
    messages = [{"id": "m", "role": "user", "content": text}]
    return "ag-ui", {"threadId": "t", "runId": "r", "messages": messages}


async def run_while(shop, route, body, subject, act):
    """A protocol's events, if `act` is given the first event with this subject meanwhile."""
    async with shop.events("ann") as events:
        await next_event(events)
        running = asyncio.create_task(stream(shop, route, body))
        await act(await next_event(events, subject))
        return await running


@pytest.mark.parametrize("protocol", [ai_sdk, ag_ui])
async def test_a_live_run_shows_an_approvers_edit(shop, protocol):
    edit, (route, body) = {"how": "confirm", "amount": 12}, protocol("confirm")

    async def allow(paused):
        await shop.answer("approver", paused["approvals"][0], "allow", updatedInput=edit)

    run = await run_while(shop, f"/agents/shop/{route}", body, "agent.paused", allow)
    if protocol is ai_sdk:
        assert [each["input"] for each in run if "input" in each] == [{"how": "confirm"}, edit]
    else:
        [call] = [each for each in run if "messages" in each][-1]["messages"][1]["toolCalls"]
        assert json.loads(call["function"]["arguments"]) == edit


async def test_a_stopped_text_is_incomplete_in_a_response(shop):
    async def stop(_):
        await shop.call("ann", "POST", f"{THREAD}/interrupt")

    body = {"model": "shop", "conversation": "t", "input": "hold", "stream": True}
    run = await run_while(shop, "/v1/responses", body, "agent.message_delta", stop)
    response = run[-1]["response"]
    assert (response["status"], response["output"][-1]["status"]) == ("incomplete", "incomplete")
