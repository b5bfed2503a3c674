"""Every protocol tells its user that a call may have run, so that they do not ask again."""

import asyncio

import pytest

from makaio_adapters import Assistant
from makaio_adapters.testing import Call, ScriptedModel
from makaio_contracts import ToolFailure, ToolResult

from ..conftest import next_event
from .test_started_calls import parked

WARNING = "was cut off, and may have run. An operator must settle it. Do not ask for it again."
ANN = {"Authorization": "Bearer ann"}
own_or_sub_agents = pytest.mark.parametrize("text", ["pay", "payer"])


def pay() -> ToolResult:
    """Gets no answer from the bank."""
    return ToolResult(success=False, error=ToolFailure("timeout", "No answer."))


@pytest.fixture
async def shop(start):
    async with ScriptedModel(lambda asked: Call("pay", {})) as model:
        payer = Assistant("scripted", [pay], name="payer", base_url=model.url)
        delegate = payer.as_tool(name="payer", description="Pays.")
        shop = await start(tools=[pay, delegate], pause_timeout=0.05)
        usual = shop.respond
        shop.respond = lambda r: Call("payer", {"task": "x"}) if r.text == "payer" else usual(r)
        yield shop


async def event_of(shop, path, body, kind):
    async with shop.http.post(path, json=body, headers=ANN) as events:
        while (event := await next_event(events))["type"] != kind:
            pass
    return event


async def chat(shop, text, **headers):
    """The answer, or the error's message."""
    body = {"model": "shop", "messages": [{"role": "user", "content": text}]}
    status, reply = await shop.call("ann", "POST", "/v1/chat/completions", body, **headers)
    return reply["choices"][0]["message"]["content"] if status == 200 else reply["error"]["message"]


@own_or_sub_agents
async def test_agui(shop, text):
    run = {
        "threadId": "t",
        "runId": "r",
        "messages": [{"id": "m", "role": "user", "content": text}],
    }
    end = await event_of(shop, "/agents/shop/ag-ui", run, "RUN_FINISHED")
    assert end["outcome"]["interrupts"][0]["message"] == f"A call of pay {WARNING}"


@own_or_sub_agents
async def test_the_ai_sdk_and_its_reload(shop, text):
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": text}]}
    body = {"id": "t", "trigger": "submit-message", "messages": [message]}
    part = await event_of(shop, "/agents/shop/ai-sdk", body, "data-waiting")
    assert part["data"]["message"] == f"A call of pay {WARNING}"
    _, messages = await shop.call("ann", "GET", "/agents/shop/ai-sdk/t/messages")
    assert messages[-1]["parts"][-1] == part


@own_or_sub_agents
async def test_a_response_and_its_poll(shop, text):
    _, response = await shop.call("ann", "POST", "/v1/responses", {"model": "shop", "input": text})
    _, polled = await shop.call("ann", "GET", f"/v1/responses/{response['id']}")
    assert response["output"][-1]["content"][0]["text"] == f"[A call of pay {WARNING}]"
    assert (response["status"], polled["output"]) == ("incomplete", response["output"])


@own_or_sub_agents
async def test_chat_completions(shop, text):
    warning = f"A call of pay {WARNING}"
    assert await chat(shop, text) == f"[{warning}]\n\n[The turn was stopped. {warning}]"


async def test_a_chat_that_is_stopped_during_a_call(shop):
    asking = asyncio.create_task(chat(shop, "slow_job"))
    await shop.hold.reached()
    [session] = (await shop.call("ann", "GET", "/agents/shop/threads"))[1]["sessions"]
    await shop.assistant.session(session["sessionId"], principal="ann").interrupt()
    assert await asking == f"[The turn was stopped.]\n\n[A call of slow_job {WARNING}]"


async def test_a_chat_that_fails_during_a_call(start):
    shop = await start(adapter={"limits": {"timeout_seconds": 2}})
    assert (await chat(shop, "slow_job")).endswith(WARNING)


async def test_a_retry_that_leaves_a_turn_waiting_does_not_say_that_it_stopped(start):
    shop, key = await start(), {"Idempotency-Key": "k"}
    first = asyncio.create_task(chat(shop, "confirm", **key))
    approval = await parked(shop, "confirm")
    # Only the retry's wait is short.
    object.__setattr__(shop.gateway._limits, "pause_timeout", 0.05)
    assert (await chat(shop, "confirm", **key)).endswith("so do not ask for it again.]")
    assert await shop.answer("approver", approval, "allow") == 200
    assert (await first).endswith("Refunded 250")
