"""After one party's edit, the next is asked about the arguments that would run."""

import json

import pytest

from ..conftest import THREAD

EDIT = {"how": "both", "amount": 7}
ASKED = {"id": "m", "role": "user", "content": "both", "parts": [{"type": "text", "text": "both"}]}


@pytest.fixture
async def edited(start):
    """The shop, the lawyer's spent approval, and the one that the boss now answers for finance."""
    shop = await start({"self_approve": True})
    body = {"message": "both", "messageId": "m"}
    _, reply = await shop.call("boss", "POST", f"{THREAD}/messages?wait=true", body)
    (first,) = reply["paused"]["approvals"]
    assert await shop.answer("approver", first, "allow") == 404
    assert await shop.answer("lawyer", first, "allow", updatedInput=EDIT) == 200
    (second,) = (await shop.call("boss", "GET", THREAD))[1]["approvals"]
    return shop, first, second


async def events(shop, route, body):
    headers = {"Authorization": "Bearer boss"}
    async with shop.http.post(f"/agents/shop/{route}", json=body, headers=headers) as response:
        lines = (await response.text()).splitlines()
        assert response.status == 200, lines
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


async def test_neither_an_old_id_nor_the_first_party_answers_for_the_second(edited):
    shop, first, second = edited
    assert (second["to"], second["args"]) == ("finance", EDIT)
    assert await shop.answer("boss", first, "allow") == 409
    assert await shop.answer("lawyer", second, "allow") == 404
    assert shop.paid == []


async def test_the_ai_sdk_shows_the_edit_and_ignores_an_old_button(edited):
    shop, first, second = edited
    old = {"type": "tool-refund", "toolCallId": first["toolCallId"], "state": "approval-responded"}
    old["approval"] = {"id": first["approvalId"], "approved": True}
    answer = {"id": "a", "role": "assistant", "parts": [{"type": "step-start"}, old]}
    *_, call, request, _ = await events(shop, "ai-sdk", {"id": "t", "messages": [ASKED, answer]})
    assert (call["input"], request["approvalId"], shop.paid) == (EDIT, second["approvalId"], [])


async def test_ag_ui_shows_the_edit_and_ignores_an_old_button(edited):
    shop, first, second = edited
    old = {"interruptId": first["approvalId"], "status": "resolved", "payload": {"approved": True}}
    body = {"threadId": "t", "runId": "r", "messages": [ASKED], "resume": [old]}
    (asked,) = (await events(shop, "ag-ui", body))[-1]["outcome"]["interrupts"]
    assert (asked["id"], asked["metadata"], shop.paid) == (second["approvalId"], {"args": EDIT}, [])
