"""A call that has started, and may have taken effect, as its user and each protocol see it."""

import asyncio

from makaio_adapters.ids import now

from ..conftest import THREAD, next_event
from .openai.conftest import until


async def parked(shop, kind):
    """The operator's only parked call, once it is of this kind."""
    async with shop.events("operator", "/approvals/events") as inbox, asyncio.timeout(10):
        while True:
            found = (await next_event(inbox))["approvals"]
            if [each["kind"] for each in found] == [kind]:
                return found[0]


async def shown(shop, response_id):
    """The call's result in AG-UI, the AI SDK and Responses, and its status in the last."""
    run = {"threadId": "t", "runId": "r", "messages": [], "tools": [], "context": []}
    headers = {"Authorization": "Bearer ann"}
    async with shop.http.post("/agents/shop/ag-ui", json=run, headers=headers) as events:
        while (event := await next_event(events))["type"] != "MESSAGES_SNAPSHOT":
            pass
    _, messages = await shop.call("ann", "GET", "/agents/shop/ai-sdk/t/messages")
    item = (await shop.call("ann", "GET", f"/v1/responses/{response_id}"))[1]["output"][0]
    part = messages[1]["parts"][1]
    texts = event["messages"][2]["content"], part.get("output") or part["errorText"], item["output"]
    return set(texts), item["status"]


async def begin(shop, text):
    """Have `slow_job` wait for this decision, allow it, and give the response once it runs."""
    body = {"model": "shop", "input": text, "conversation": "t", "background": True}
    _, response = await shop.call("ann", "POST", "/v1/responses", body)
    kind = "confirm" if text.endswith("background") else "escalate"
    assert await shop.answer("approver", await parked(shop, kind), "allow") == 200
    await shop.hold.reached()
    return response["id"]


async def test_a_background_call_that_runs_is_not_said_to_have_not_run(shop):
    response_id = await begin(shop, "slow_job background")
    note = "This call was allowed, and is running. Its outcome will come in a later message."

    async def look():
        return (await shop.call("ann", "GET", THREAD))[1]["status"] == "idle"

    await until(look)
    assert await shown(shop, response_id) == ({note}, "incomplete")


async def test_a_user_cannot_settle_an_unknown_outcome_by_declining_its_second_run(shop):
    response_id = await begin(shop, "slow_job escalate")
    await shop.call("ann", "POST", f"{THREAD}/interrupt")
    unknown = await parked(shop, "outcome_unknown")
    await asyncio.sleep((unknown["notBefore"] + 10 - now()) / 1000)
    assert await shop.answer("operator", unknown, "allow") == 200

    again = await parked(shop, "escalate")
    assert await shop.answer("ann", again, "deny") == 403
    assert (await shop.call("ann", "DELETE", THREAD))[0] == 409
    assert await shop.answer("approver", again, "deny") == 200

    [text], status = await shown(shop, response_id)
    assert ("may have run" in text, status) == (True, "incomplete")
