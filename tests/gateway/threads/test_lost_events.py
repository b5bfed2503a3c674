"""Runs that lose events at moments too brief for a test to kill a process in."""

import asyncio
import json

import pytest
from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters import AgentClient
from makaio_adapters.bus import Gap
from makaio_adapters.testing import Answer

from ..conftest import Shop, next_event


@pytest.fixture
def alter(monkeypatch):
    """Pass each of a thread's events through a function, which may drop it."""

    def alter(change):
        def subscribe(client):
            events = original(client)
            deliver = events.deliver
            events.deliver = lambda event: (changed := change(event)) and deliver(changed)
            return events

        monkeypatch.setattr(AgentClient, "subscribe", subscribe)

    original = AgentClient.subscribe
    return alter


def run(shop, text):
    body = {
        "threadId": "t",
        "runId": "r",
        "messages": [{"id": "m", "role": "user", "content": text}],
    }
    return shop.http.post("/agents/shop/ag-ui", json=body, headers={"Authorization": "Bearer ann"})


async def until(response, kind):
    while (event := await next_event(response))["type"] != kind:
        pass
    return event


async def test_a_pause_that_ends_in_a_gap_does_not_time_out(start, alter, monkeypatch):
    def respond(shop, asked):
        return Answer("Paid", shop.hold, ".") if asked.results else original(shop, asked)

    original = Shop.respond
    monkeypatch.setattr(Shop, "respond", respond)
    alter(lambda event: Gap("reconnect") if isinstance(event, c.Resumed) else event)
    shop = await start(pause_timeout=1.5)
    async with (
        shop.events("approver", "/approvals/events") as inbox,
        run(shop, "confirm") as events,
    ):
        while not (approvals := (await next_event(inbox))["approvals"]):
            pass
        await shop.answer("approver", approvals[0], "allow")
        await asyncio.sleep(1.6)
        shop.hold.release()
        assert (await until(events, "RUN_FINISHED"))["outcome"] == {"type": "success"}


async def test_a_takeover_shows_a_call_that_was_stored_and_never_announced(start, alter):
    killed = False

    def lose_the_call(event):
        nonlocal killed
        if isinstance(event, c.ToolUse):
            killed = True
            return None
        return replace(event, epoch=0) if isinstance(event, c.AgentEvent) and not killed else event

    alter(lose_the_call)
    shop = await start(pause_timeout=0.1)
    async with run(shop, "confirm") as events:
        assert "refund" in json.dumps(await until(events, "MESSAGES_SNAPSHOT"))


@pytest.mark.parametrize(
    ("protocol", "body", "wanted"),
    [
        (
            "ag-ui",
            {"threadId": "t", "runId": "r"},
            ["MESSAGES_SNAPSHOT", "One ", "two.", "success"],
        ),
        ("ai-sdk", {"id": "t"}, ["gap: ", "[DONE]"]),
    ],
)
async def test_lost_events(shop, monkeypatch, protocol, body, wanted):
    streams, subscribe = [], AgentClient.subscribe
    monkeypatch.setattr(
        AgentClient, "subscribe", lambda a: streams.append(subscribe(a)) or streams[-1]
    )
    parts = [{"type": "text", "text": "hold"}]
    body = body | {"messages": [{"id": "m", "role": "user", "content": "hold", "parts": parts}]}
    path, headers = f"/agents/shop/{protocol}", {"Authorization": "Bearer ann"}
    async with shop.http.post(path, json=body, headers=headers) as response:
        while (await next_event(response)).get("delta") != "One ":
            pass
        streams[0].deliver(Gap("reconnect"))
        rest = await response.content.readuntil(wanted[0].encode())
        shop.hold.release()
        rest += await response.content.read()
    assert [each for each in wanted if each.encode() not in rest] == []
