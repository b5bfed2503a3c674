"""A user's delete erases the conversation and keeps the audit, which has the sub-agents' calls."""

import json

from makaio_adapters import Bus
from makaio_adapters.bus import BusError
from makaio_contracts import DeleteSession
from tests.gateway.conftest import THREAD, next_event

THREADS = "/agents/shop/threads"


async def paid(shop, text="confirm", message_id="m1", **answer):
    """Have Ann ask for a refund, and the approver allow it."""
    send = "ann", "POST", f"{THREAD}/messages?wait=true", {"message": text, "messageId": message_id}
    [approval] = (await shop.call(*send))[1]["paused"]["approvals"]
    async with shop.events("ann") as events:
        await next_event(events, "snapshot")
        [asked] = approval.get("waitingOn") or [approval]
        assert await shop.answer("approver", asked, "allow", **answer) == 200
        await next_event(events, "agent.complete")


async def read(shop, what):
    return await shop.call("operator", "GET", f"{THREAD}/{what}?owner=ann")


async def statuses(shop, who, query=""):
    _, listed = await shop.call(who, "GET", THREADS + query)
    return [(each["sessionId"].rpartition("/")[2], each["status"]) for each in listed["sessions"]]


async def test_a_paid_refund_stays_in_the_audit_for_operators_only(shop):
    await paid(shop, updatedInput={"how": "confirm", "amount": 12})
    _, before = await read(shop, "audit")
    assert (await shop.call("ann", "DELETE", THREAD))[0] == 200
    _, after = await read(shop, "audit")
    assert after == before | {"kept": 3}
    yes = after["decisions"][1]
    assert (yes["by"], yes["updatedInput"]["amount"], yes["status"]) == (
        "approver",
        12,
        "succeeded",
    )

    for query in "?all=true", "?owner=ann", "?all=true&status=deleted":
        assert await statuses(shop, "operator", query) == [("t", "deleted")]
    assert await statuses(shop, "operator", "?all=true&status=closed") == []
    assert await statuses(shop, "ann") == []
    assert (await shop.call("ann", "GET", f"{THREADS}?status=deleted"))[0] == 403
    assert (await shop.call("ann", "GET", f"{THREAD}/audit"))[0] == 403
    for method in "GET", "DELETE":
        assert (await shop.call("ann", method, THREAD))[0] == 404
    assert [(await read(shop, what))[0] for what in ("timeline", "export")] == [404, 404]

    assert (await shop.call("operator", "DELETE", f"{THREAD}?owner=ann"))[0] == 200
    assert (await read(shop, "audit"))[0] == 404
    assert await statuses(shop, "operator", "?all=true") == []


async def test_using_the_id_again_overwrites_nothing(shop):
    await paid(shop)
    await shop.call("ann", "DELETE", THREAD)
    _, first = await read(shop, "audit")
    await shop.ask("ann", "Hello.")
    assert await statuses(shop, "operator", "?all=true") == [("t", "idle")]
    await shop.call("ann", "DELETE", THREAD)
    assert (await read(shop, "audit"))[1] == first
    await paid(shop)
    _, both = await read(shop, "audit")
    assert (both["decisions"][:3], len(both["decisions"]), both["kept"]) == (
        first["decisions"],
        6,
        3,
    )
    await shop.call("ann", "DELETE", THREAD)
    assert (await read(shop, "audit"))[1] == both | {"kept": 6}


async def test_a_sub_agent_s_approver_is_in_the_export_and_outlives_the_delete(shop):
    await paid(shop, "clerk")
    [clerk] = (await read(shop, "export"))[1]["subagents"]
    judged = [each["audit"] for each in clerk["records"] if each["type"] == "judged"]
    assert (clerk["subagent"]["name"], judged[1]["by"]) == ("clerk", "approver")
    [turn] = (await read(shop, "timeline"))[1]["turns"]
    theirs = [(span["kind"], span["name"]) for span in turn["spans"] if "subagent" in span]
    assert theirs[1:3] == [("wait", "refund"), ("call", "refund")]
    await shop.call("ann", "DELETE", THREAD)
    kept = (await read(shop, "audit"))[1]["decisions"]
    assert kept == [
        each | {"status": "succeeded", "subagent": clerk["subagent"]} for each in judged
    ]


async def test_the_events_reach_the_total_that_a_reload_shows(shop):
    async def totals_agree(events, last):
        total = None
        while True:
            block = (await events.content.readuntil(b"\n\n")).decode()
            if "data: " in block:
                total = json.loads(block.partition("data: ")[2]).get("sessionUsage", total)
            if f"event: {last}\n" in block:
                break
        [turn] = (await read(shop, "timeline"))[1]["turns"]
        assert total == turn["usage"] == (await shop.call("ann", "GET", THREAD))[1]["usage"]
        requests = [span["usage"] for span in turn["spans"] if span["kind"] == "request"]
        assert len(requests) == len(shop.model.requests)
        assert total["totalTokens"] == sum(each["totalTokens"] for each in requests) > 0

    async with shop.events("ann") as events:
        await next_event(events, "snapshot")
        [asked] = (await shop.park("ann", "clerk"))["waitingOn"]
        await totals_agree(events, "agent.paused")
        await shop.answer("approver", asked, "allow")
        await totals_agree(events, "agent.complete")


async def complete(shop, text):
    body = {"model": "shop", "messages": [{"role": "user", "content": text}]}
    assert (await shop.call("ann", "POST", "/v1/chat/completions", body))[0] == 200


async def test_a_chat_completion_leaves_only_an_audit(shop):
    await complete(shop, "Hello.")
    assert await statuses(shop, "operator", "?all=true") == []
    shop.hold.release()
    await complete(shop, "slow_job")
    [(thread, status)] = await statuses(shop, "operator", "?all=true")
    _, audit = await shop.call("operator", "GET", f"{THREADS}/{thread}/audit?owner=ann")
    assert (status, [each["toolName"] for each in audit["decisions"]]) == ("deleted", ["slow_job"])


async def test_a_delete_that_waits_for_a_sub_agent_says_that_the_thread_is_deleted(start):
    async def time_out(request):
        raise BusError("timeout", "No answer.")

    async with Bus() as bus:
        shop = await start(adapter={"bus": bus, "name": "desk"})
        await paid(shop, "clerk")
        [child] = (await read(shop, "export"))[1]["subagents"]
        adapter_id = child["subagent"]["adapterId"]
        with bus.handle(DeleteSession, time_out, priority=1, adapter_id=adapter_id):
            for request in ("DELETE", THREAD), ("POST", f"{THREAD}/messages", {"message": "hi"}):
                error = (await shop.call("ann", *request))[1]["error"]
                assert error["code"] == "delete_pending"
                assert error["message"].startswith("The thread is deleted.")
            assert (await shop.call("ann", "GET", THREAD))[0] == 404
