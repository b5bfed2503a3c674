"""Which requests are one call. A retry is never a yes, and never a second run."""

import asyncio
from contextlib import suppress

import mcp
import pytest

from makaio_adapters.bus import BusError
from makaio_adapters.client.markers import Markers
from makaio_adapters.gateway import Caller, Tokens
from makaio_adapters.gateway.protocols.mcp import calls, joining
from makaio_adapters.gateway.protocols.mcp.ids import CallId
from makaio_adapters.gateway.threads.thread import Thread

from ...conftest import CALLERS
from .conftest import (
    CONFIRM,
    VERSIONS,
    connect,
    finish,
    headers,
    parked,
    request,
    text,
    to_end,
    waits,
)

pytestmark = pytest.mark.timeout(120)
PATH = "/agents/shop/mcp"
EARLIER = "Refunded 250\n[This is the result of an earlier call"


async def ended(shop, approval):
    """Wait for a call's end in a way that carries its result to no MCP client."""
    chat = shop.assistant.session(approval["sessionId"], principal="ann")
    while (await chat.wait(approval["toolCallId"])).outcome == "paused":
        pass


async def allowed_unseen(shop, client):
    """The id of a call that has run, and whose result no response has carried."""
    call_id = waits(await client.call_tool("refund", CONFIRM))
    (approval,) = await parked(shop)
    assert await shop.answer("approver", approval, "allow") == 200
    await ended(shop, approval)
    return call_id


async def markers(shop):
    return await Markers(shop.assistant.bus, shop.assistant.name).times("mcp/")


async def test_only_the_same_caller_tool_and_arguments_join(serve):
    shop = await serve()
    async with connect(shop.url) as ann, connect(shop.url, "bob") as bob:
        same = [{"how": "confirm", "amount": 5}, {"amount": 5.0, "how": "confirm"}] * 4
        results = await asyncio.gather(*(ann.call_tool("refund", args) for args in same))
        (first,) = {*map(waits, results)}
        others = [
            await bob.call_tool("refund", same[0]),
            await ann.call_tool("refund", CONFIRM),
            await ann.call_tool("slow_job", CONFIRM),
        ]
    assert len({first, *map(waits, others)} - {None}) == 4
    await parked(shop, 4)
    assert shop.paid == []


async def test_a_result_that_no_response_has_carried_is_given_to_one_repeat(serve):
    shop = await serve()
    async with connect(shop.url) as client:
        first = await allowed_unseen(shop, client)
        assert text(await client.call_tool("refund", CONFIRM)).startswith(EARLIER)
        second = waits(await client.call_tool("refund", CONFIRM))
        assert second not in (None, first)
        # Reading the old result again does not make the next repeat a third call.
        assert text(await client.call_tool("wait_for_call", {"call_id": first})) == "Refunded 250"
        assert waits(await client.call_tool("refund", CONFIRM)) == second
    assert shop.paid == [250]


async def test_the_repeat_of_a_denied_call_is_not_told_that_it_ran(serve):
    shop = await serve()
    async with connect(shop.url) as client:
        await client.call_tool("refund", CONFIRM)
        (approval,) = await parked(shop)
        assert await shop.answer("approver", approval, "deny") == 200
        await ended(shop, approval)
        note = text(await client.call_tool("refund", CONFIRM)).splitlines()[-1]
    assert "This request ran nothing." in note
    assert not any(word in note for word in ("again", "second"))


@pytest.mark.parametrize(("minutes", "joins"), [(9, True), (11, False)])
async def test_such_a_result_is_kept_for_ten_minutes(serve, monkeypatch, minutes, joins):
    shop, now = await serve(), joining.now
    async with connect(shop.url) as client:
        await allowed_unseen(shop, client)
        monkeypatch.setattr(joining, "now", lambda: now() + minutes * 60_000)
        again = await client.call_tool("refund", CONFIRM)
    assert (not waits(again), shop.paid) == (joins, [250])


async def test_an_open_call_is_joined_in_a_later_hour_and_old_markers_go(serve, monkeypatch):
    shop, now, new = await serve(), joining.now, CallId.new
    async with connect(shop.url) as client:
        await allowed_unseen(shop, client)
        (unwanted,) = await markers(shop)
        first = waits(await client.call_tool("refund", {"how": "escalate"}))
        monkeypatch.setattr(joining, "now", lambda: now() + 86_400_000)
        monkeypatch.setattr(CallId, "new", lambda *a: new(*a)._replace(hour="2999-01-01-00"))
        assert text(await finish(client, "refund", {"how": "now"})) == "Refunded 250"
        while unwanted in await markers(shop):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        assert waits(await client.call_tool("refund", {"how": "escalate"})) == first


async def refused(client, args):
    """A call that has a marker and was never sent, while the caller's one place is taken."""
    with pytest.raises(mcp.MCPError, match="1 turns running"):
        await client.call_tool("refund", args)


async def sweep_next_day(shop, client, monkeypatch, running):
    shop.hold.release()
    await to_end(client, running)
    now, new = joining.now, CallId.new
    monkeypatch.setattr(joining, "now", lambda: now() + 86_400_000)
    monkeypatch.setattr(CallId, "new", lambda *a: new(*a)._replace(hour="2999-01-01-00"))
    await finish(client, "refund", {"how": "now"})


async def test_a_sweep_leaves_the_marker_of_a_call_that_is_sent_meanwhile(serve, monkeypatch):
    shop, delete = await serve(max_turns=1), Markers.delete
    chosen, sent, swept = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def slow_delete(self, name, **terms):
        if not name.endswith(CallId.new("refund", CONFIRM).fingerprint):
            return await delete(self, name, **terms)
        chosen.set()
        await sent.wait()
        await delete(self, name, **terms)
        return swept.set()

    monkeypatch.setattr(Markers, "delete", slow_delete)
    async with connect(shop.url) as client:
        running = await client.call_tool("slow_job", {})
        await refused(client, CONFIRM)
        await sweep_next_day(shop, client, monkeypatch, running)
        await chosen.wait()
        first = waits(await client.call_tool("refund", CONFIRM))
        await parked(shop)
        sent.set()
        await swept.wait()
        assert waits(await client.call_tool("refund", CONFIRM)) == first


async def test_a_sweep_deletes_more_markers_than_one_page_lists(serve, monkeypatch):
    shop = await serve(max_turns=1)
    async with connect(shop.url) as client:
        running = await client.call_tool("slow_job", {})
        for amount in range(105):
            await refused(client, CONFIRM | {"amount": amount})
        await sweep_next_day(shop, client, monkeypatch, running)
        while await markers(shop):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@pytest.mark.parametrize("fails_at", ["sending", "waiting"])
async def test_a_request_that_fails_says_that_its_call_may_go_on(serve, monkeypatch, fails_at):
    shop, knows = await serve(), Thread.knows

    async def store_fails(self, call_id):
        if (found := await knows(self, call_id)) or fails_at == "sending":
            raise BusError("storage", "The disk is full.")
        return found

    async with connect(shop.url) as client:
        with monkeypatch.context() as patch:
            patch.setattr(Thread, "knows", store_fails)
            with pytest.raises(mcp.MCPError, match=r"\(storage\)\. The call may have run"):
                await client.call_tool("refund", {"how": "now"})
        assert text(await finish(client, "refund", {"how": "now"})).startswith("Refunded 250")
    assert shop.paid == [250]


@pytest.mark.parametrize("noted", [[], ["sending"]])
async def test_a_result_that_may_have_been_delivered_is_marked_as_an_earlier_one(
    serve, monkeypatch, noted
):
    shop, note, lost = await serve(), calls.CallerCalls.note_delivery, asyncio.Event()

    async def loses_notes(self, call_id, stage):
        if stage in noted:
            await note(self, call_id, stage)
        elif stage == "sent":
            lost.set()

    monkeypatch.setattr(joining, "SENDING_MS", 200)
    async with connect(shop.url) as client:
        with monkeypatch.context() as patch:
            patch.setattr(calls.CallerCalls, "note_delivery", loses_notes)
            assert text(await finish(client, "refund", {"how": "now"})) == "Refunded 250"
            await lost.wait()  # That note comes after the response.
        assert text(await finish(client, "refund", {"how": "now"})).startswith(EARLIER)
        assert shop.paid == [250]
        monkeypatch.undo()
        while await markers(shop):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        assert text(await finish(client, "refund", {"how": "now"})) == "Refunded 250"
    assert shop.paid == [250, 250]


@pytest.mark.parametrize("how", ["confirm", ""])
async def test_a_cancel_or_a_disconnect_withdraws_and_stops_nothing(serve, mode, how):
    shop, heard, args = await serve(mcp_hold=100), asyncio.Event(), {"how": how}

    async def progress(*report):
        heard.set()

    async with connect(shop.url, mode=mode) as client:
        held = asyncio.create_task(client.call_tool("slow_job", args, progress_callback=progress))
        await heard.wait()
        held.cancel()
        with suppress(asyncio.CancelledError):
            await held
    async with shop.http.post(PATH, json=request("slow_job", args), headers=headers()) as response:
        response.close()
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    async with shop.http.post(PATH, json=cancel, headers=headers()) as response:
        assert response.status == 202
    if how:
        assert await shop.answer("approver", *await parked(shop), "allow") == 200
    (session,) = (await shop.assistant.sessions.list()).sessions
    (turn,) = (await shop.assistant.sessions.timeline(session.session_id)).turns
    async with connect(shop.url, mode=mode) as client:
        heard.clear()
        wanted = {"call_id": turn.message_id}
        held = asyncio.create_task(
            client.call_tool("wait_for_call", wanted, progress_callback=progress)
        )
        await heard.wait()
        shop.hold.release()
        assert not (await held).is_error


async def test_two_gateways_on_one_store_and_a_restart_make_one_call(serve, tmp_path, nats_url):
    adapter = {"name": "shop", "bus": nats_url, "store": f"sqlite:///{tmp_path}/agents.db"}
    one, two = await serve(adapter=adapter), await serve(adapter=adapter)
    async with connect(one.url) as first, connect(two.url) as second:
        results = await asyncio.gather(
            *(each.call_tool("refund", CONFIRM) for each in [first, second] * 3)
        )
    (call_id,) = {*map(waits, results)}
    for each in (one, two):
        await each.gateway.__aexit__()
    three = await serve(adapter=adapter)
    async with connect(three.url) as client:
        again = await client.call_tool("refund", CONFIRM)
        assert waits(again) == call_id
        assert await three.answer("approver", *await parked(three), "allow") == 200
        assert text(await to_end(client, again)) == "Refunded 250"
    assert (one.paid, two.paid, three.paid) == ([], [], [250])


async def test_a_call_belongs_to_one_subject_in_one_tenant(serve):
    callers = {
        f"{role}-{tenant}": Caller("ann" if role == "mcp" else role, [role], tenant=tenant)
        for role in ("mcp", "approver")
        for tenant in ("acme", "globex")
    }
    root = Caller("root", ["user", "approver", "operator"], tenant="*")
    shop = await serve(auth=Tokens(CALLERS | callers | {"root": root}))
    async with connect(shop.url, "mcp-acme") as client:
        first = await client.call_tool("refund", CONFIRM)
        (approval,) = await parked(shop, who="approver-acme")
        assert approval["tenant"] == "acme"
        for who in ("approver", "approver-globex"):
            assert await shop.answer(who, approval, "allow") == 404
        assert await shop.answer("approver-acme", approval, "allow") == 200
        for who in ("mcp-globex", "ann", "bob", "root"):
            async with connect(shop.url, who) as other:
                found = await other.call_tool("wait_for_call", {"call_id": waits(first)})
                assert (found.is_error, "You have no call" in text(found)) == (True, True)
                assert waits(await other.call_tool("refund", CONFIRM)) not in (None, waits(first))
        assert text(await to_end(client, first)) == "Refunded 250"
    assert shop.paid == [250]


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_result_that_came_after_its_client_left_is_given_to_the_retry(serve, version):
    shop, call = await serve(mcp_hold=100, max_streams=1), request("refund", CONFIRM)
    call["params"]["_meta"] = {
        "progressToken": 1,
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    sent = headers() | {"Mcp-Protocol-Version": version}
    sent |= {"Mcp-Method": "tools/call", "Mcp-Name": "refund"}
    async with shop.http.post(PATH, json=call, headers=sent) as response:
        await response.content.readuntil(b"approval")
        response.close()
    (approval,) = await parked(shop)
    await shop.answer("approver", approval, "allow")
    await ended(shop, approval)
    while True:  # It is refused until the gateway is done with the first request.
        async with shop.http.post(PATH, json=call, headers=sent) as response:
            if response.status != 429:
                assert b"Refunded 250" in await response.read()
                break
    assert shop.paid == [250]


async def test_an_operator_can_interrupt_a_call(serve):
    shop = await serve()
    async with connect(shop.url) as client:
        first = await client.call_tool("refund", CONFIRM)
        (approval,) = await parked(shop)
        path = f"/agents/shop/threads/-/interrupt?session={approval['sessionId']}"
        assert (await shop.call("operator", "POST", path, {"messageId": waits(first)}))[0] == 200
        assert (await to_end(client, first)).is_error
    assert (shop.paid, await parked(shop, 0)) == ([], [])
