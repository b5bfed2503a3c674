"""Signing keys from a server, lost events, and deletion while a call runs."""

import asyncio
import time

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from cryptography.hazmat.primitives.asymmetric import ec

from makaio_adapters import Assistant
from makaio_adapters.bus import Gap
from makaio_adapters.gateway import Gateway, Jwt, Tokens
from makaio_adapters.gateway.threads.thread import Thread

from .conftest import THREAD, next_event

KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
KEYS = {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), True) | {"kid": "one"}]}


@pytest.mark.parametrize(
    ("reply", "key", "kid", "status"),
    [
        (lambda: web.json_response(KEYS), KEY, "one", 200),
        (lambda: web.json_response(KEYS), OTHER_KEY, "one", 401),
        (lambda: web.json_response(KEYS), KEY, "unknown", 401),
        (lambda: web.Response(status=500), KEY, "one", 503),
        (lambda: web.Response(text="<html>"), KEY, "one", 503),
        (lambda: web.json_response({"keys": []}), KEY, "one", 503),
        (lambda: web.json_response([]), KEY, "one", 503),
        (lambda: web.json_response({"keys": [KEYS["keys"][0] | {"use": "enc"}]}), KEY, "one", 503),
        (lambda: web.Response(body=b"\xff"), KEY, "one", 503),
    ],
)
async def test_keys_from_a_jwks_url(start, reply, key, kid, status):
    async def keys(request):
        return reply()

    app = web.Application()
    app.router.add_get("/keys", keys)
    async with Server(app, host="127.0.0.1") as server:
        url = str(server.make_url("/keys"))
        shop = await start(auth=Jwt(jwks_url=url, algorithms=["ES256"], issuer="i", audience="a"))
        claims = {"sub": "ann", "iss": "i", "aud": "a", "exp": time.time() + 60}
        token = jwt.encode(claims, key, "ES256", {"kid": kid})
        assert (await shop.call(token, "GET", "/me"))[0] == status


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
    streams, subscribe = [], Thread.subscribe
    monkeypatch.setattr(Thread, "subscribe", lambda t: streams.append(subscribe(t)) or streams[-1])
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


async def test_a_user_cannot_delete_a_thread_while_a_call_runs(shop):
    async with shop.events("ann") as events:
        await shop.call("ann", "POST", f"{THREAD}/messages", {"message": "slow_job"})
        await next_event(events, "agent.tool.started")
        status, reply = await shop.call("ann", "DELETE", THREAD)
        shop.hold.release()
        assert (status, reply["error"]["code"]) == (409, "call_in_progress")
        await next_event(events, "agent.complete")
    assert (await shop.call("ann", "DELETE", THREAD))[0] == 200


async def test_a_user_never_gets_the_words_of_a_sub_agents_provider(shop):
    await shop.ask("ann", "clerk fails")
    _, history = await shop.call("ann", "GET", THREAD)
    assert "(auth)" in str(history)
    assert "sk-secret" not in str(history)


async def test_a_gateways_assistants_drain_side_by_side(shop):
    all_leaving, left = asyncio.Barrier(3), []

    class Slow(Assistant):
        async def __aexit__(self, *exc_info):
            await asyncio.wait_for(all_leaving.wait(), 5)
            await super().__aexit__(*exc_info)
            left.append(self.name)

    one, two = (Slow("scripted", name=name, base_url=shop.model.url) for name in ("one", "two"))
    async with Gateway({"a": one, "b": one, "c": two}, auth=Tokens({})):
        pass
    assert sorted(left) == ["one", "one", "two"]
