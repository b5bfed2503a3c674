"""Listing and calling tools, with the real client on each version of the protocol."""

import asyncio
import json

import mcp
import pytest
from mcp import types

from makaio_adapters import Assistant, BusError, Hooks, Plan, Policy, tool
from makaio_adapters.client.markers import Markers
from makaio_adapters.gateway import Served
from makaio_contracts import Deny

from .conftest import CONFIRM, connect, finish, headers, parked, request, text, to_end, waits

pytestmark = pytest.mark.timeout(120)
PATH = "/agents/shop/mcp"
ACCEPT = {"Accept": "application/json, text/event-stream"}


async def test_a_parked_call_says_that_it_waits_and_runs_once_it_is_allowed(serve, mode):
    shop = await serve()
    async with connect(shop.url, mode=mode) as client:
        tools = {each.name: each for each in (await client.list_tools()).tools}
        assert {*tools} == {"refund", "slow_job", "job", "ask_user", "clerk", "wait_for_call"}
        assert tools["refund"].input_schema["required"] == ["how"]
        call_id = waits(await client.call_tool("refund", CONFIRM))
        (approval,) = await parked(shop)
        assert approval["requester"] == {"via": "mcp", "by": "ann"}
        again = await client.call_tool("refund", CONFIRM)
        assert (waits(again), again.is_error, shop.paid) == (call_id, False, [])
        assert "a person's approval" in text(again)
        assert f'wait_for_call with {{"call_id": "{call_id}"}}' in text(again)
        assert await shop.answer("approver", approval, "allow") == 200
        done = await to_end(client, again)
        assert (text(done), done.is_error, shop.paid) == ("Refunded 250", False, [250])
        # Its result has been carried, so each of these is a new call.
        assert waits(await client.call_tool("refund", CONFIRM)) not in (None, call_id)
        for _ in range(3):
            assert text(await finish(client, "refund", {"how": "now", "amount": 1})) == "Refunded 1"
    assert (shop.paid, shop.model.requests) == ([250, 1, 1, 1], [])
    _, answered = await shop.call("approver", "GET", "/approvals/answered")
    assert [each["approvalId"] for each in answered["calls"]] == [approval["approvalId"]]
    thread = f"/agents/shop/threads/-/audit?session={approval['sessionId']}"
    _, audit = await shop.call("operator", "GET", thread)
    assert "approver" in [each.get("by") for each in audit["decisions"]]


async def test_a_held_request_gets_progress_and_then_the_result(serve, mode):
    shop, heard = await serve(mcp_hold=100), asyncio.Event()

    async def progress(count, total, message):
        if "approval" in message:
            heard.set()

    async with connect(shop.url, mode=mode) as client:
        held = asyncio.create_task(client.call_tool("refund", CONFIRM, progress_callback=progress))
        await heard.wait()
        await shop.answer("approver", *await parked(shop), "allow", updatedInput={"how": "x"})
        done = await held
    assert text(done) == 'Refunded 250\n[The call ran with these arguments: {"how":"x"}]'


async def test_a_denial_is_an_error_result(serve):
    shop = await serve()
    async with connect(shop.url) as client:
        first = await client.call_tool("refund", CONFIRM)
        await shop.answer("approver", *await parked(shop), "deny", message="Too much.")
        done = await to_end(client, first)
    assert (done.is_error, "Too much." in text(done), shop.paid) == (True, True, [])


async def test_bad_input_gets_the_protocols_error_and_runs_nothing(serve, mode):
    shop = await serve()
    async with connect(shop.url, mode=mode) as client:
        for name in ("refnud", "fetch_result"):
            with pytest.raises(mcp.MCPError, match="no tool") as refusal:
                await client.call_tool(name, {})
            assert refusal.value.code == types.INVALID_PARAMS
        for name, args, said in [
            ("refund", {"amount": 1}, "how"),
            ("refund", {"how": "now", "amount": "many"}, "amount"),
            ("wait_for_call", {}, "must be a call's id"),
            ("wait_for_call", {"call_id": "../x"}, "You have no call"),
        ]:
            result = await client.call_tool(name, args)
            assert (result.is_error, said in text(result)) == (True, True), text(result)
    assert (shop.paid, await parked(shop, 0)) == ([], [])


@pytest.mark.parametrize("number", ["NaN", "1e400"])
async def test_a_number_that_json_lacks_does_not_run_as_null(serve, number):
    def purge(newer_than: float | None = None) -> None:
        """With no limit, it deletes all."""

    shop = await serve(tools=[purge])
    body = json.dumps(request("purge", {"newer_than": 7})).replace("7", number)
    sent = headers() | {"Content-Type": "application/json"}
    async with shop.http.post(PATH, data=body, headers=sent) as response:
        assert "An argument is NaN, or too large a number." in await response.text()
    assert (await shop.assistant.sessions.list()).sessions == []


async def test_a_bad_request_is_refused_before_the_protocol(serve, start):
    shop, plain = await serve(max_body=2000), await start()
    call = request("refund", {"how": "now"})
    async with shop.http.post(PATH, json=call, headers={"Authorization": "Bearer x"}) as response:
        assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert (await plain.call("ann", "POST", PATH, call, **ACCEPT))[0] == 404
    assert (await shop.call("ann", "POST", PATH, call | {"x": "x" * 2000}, **ACCEPT))[0] == 413
    assert (await shop.call("ann", "POST", PATH, call, Origin="http://a.test", **ACCEPT))[0] == 403
    for method in ("GET", "DELETE"):
        assert (await shop.call("ann", method, PATH, **ACCEPT))[0] == 405
    status, body = await shop.call("ann", "POST", PATH, {"not": "a message"}, **ACCEPT)
    assert (status, body["jsonrpc"], body["error"]["code"] < 0) == (400, "2.0", True)
    assert shop.paid == plain.paid == []


async def test_a_client_is_told_why_its_request_was_refused(serve, start, mode):
    shop, plain = await serve(), await start()
    for url, who, why in [
        (shop.url, "nobody", "Send a valid token"),
        (shop.url, "approver", "role"),
        (plain.url, "ann", "does not serve MCP"),
    ]:
        refusal = pytest.RaisesExc(mcp.MCPError, match=why)
        with pytest.RaisesGroup(refusal, flatten_subgroups=True, allow_unwrapped=True):
            async with connect(url, who, mode) as client:
                await client.call_tool("refund", {"how": "now"})
    assert shop.paid == plain.paid == []


async def test_running_calls_and_held_requests_count_against_the_callers_limits(serve):
    shop = await serve(max_turns=1)
    async with connect(shop.url) as client:
        first = await client.call_tool("slow_job", {})
        assert "still running" in text(first)
        with pytest.raises(mcp.MCPError, match="1 turns running"):
            await client.call_tool("refund", {"how": "now"})
        assert waits(await client.call_tool("slow_job", {})) == waits(first)
    assert shop.paid == []
    shop = await serve(max_streams=1)
    async with shop.events("ann"):
        assert (await shop.call("ann", "POST", PATH, **ACCEPT))[0] == 429


async def test_a_gateway_that_closes_ends_a_held_request(serve):
    shop = await serve(mcp_hold=100)
    async with shop.http.post(PATH, json=request("refund", CONFIRM), headers=headers()) as response:
        await parked(shop)
        await shop.gateway.__aexit__()
        assert b'"result"' not in await response.read()


async def test_a_delivery_that_a_stopping_adapter_cannot_note_logs_no_traceback(
    serve, monkeypatch, caplog
):
    async def closing(*args, **options):
        raise BusError("adapter_closing", "The adapter is shutting down. Try again.")

    shop = await serve()
    monkeypatch.setattr(Markers, "change", closing)
    async with connect(shop.url) as client:
        assert text(await finish(client, "refund", {"how": "now"})) == "Refunded 250"
    assert "a repeat may get this result again" in caplog.text
    assert "Traceback" not in caplog.text


async def test_a_call_whose_thread_was_deleted_is_not_said_never_to_have_run(serve):
    shop = await serve()
    async with connect(shop.url) as client:
        first = await client.call_tool("refund", CONFIRM)
        (approval,) = await parked(shop)
        thread = f"/agents/shop/threads/-?session={approval['sessionId']}"
        assert (await shop.call("operator", "DELETE", thread))[0] == 200
        assert "deleted, and may have run" in text(await to_end(client, first))


async def test_a_tool_may_be_named_wait_for_call(serve):
    @tool(name="wait_for_call")
    def own() -> str:
        """The application's own."""
        return "Mine."

    shop = await serve(tools=[own])
    async with connect(shop.url) as client:
        assert "call wait_for_call_ with" in text(await client.call_tool("refund", CONFIRM))
        while waits(result := await client.call_tool("wait_for_call", {})):
            pass
    assert result.content[0].text == "Mine."  # A note follows if it ended between two repeats.


async def test_an_assistant_with_no_model_and_no_key_serves_its_tools(start):
    def ping() -> str:
        """Answers."""
        return "Pong."

    served = Served(Assistant(tools=[ping]), mcp=True)
    async with connect((await start(served)).url) as client:
        assert text(await finish(client, "ping")) == "Pong."


async def test_the_approver_limits_a_caller_and_a_plan_does_not(serve):
    policy = Policy(lambda call: Deny("Not you.") if call.principal == "bob" else None)
    shop = await serve(hooks=Hooks(plan=lambda ctx: Plan(tools=[])), adapter={"approve": policy})
    async with connect(shop.url) as ann, connect(shop.url, "bob") as bob:
        assert (await finish(bob, "refund", {"how": "now"})).is_error
        assert text(await finish(ann, "refund", {"how": "now"})) == "Refunded 250"
    assert shop.paid == [250]


async def test_allowed_tools_limit_direct_calls(serve):
    host = (await serve()).assistant
    with pytest.raises(BusError, match="no tool 'refund'"):
        await host.session("s", allowed_tools=["slow_job"]).call("refund", {"how": "now"})
    shop = await serve(served=Served.on(host.bus, host.name, mcp=True, allowed_tools=["refund"]))
    async with connect(shop.url) as client:
        assert text(await finish(client, "refund", {"how": "now"})) == "Refunded 250"
        with pytest.raises(mcp.MCPError, match="slow_job"):
            await client.call_tool("slow_job", {})
