"""Bad requests get their 4xx with a message, and start nothing."""

import time

import jwt
import pytest

from makaio_adapters.bus import Bus
from makaio_adapters.gateway import Caller, Gateway, Jwt, Served, Tokens

from .conftest import THREAD

MESSAGES, KEY = f"{THREAD}/messages", "k" * 32
GOOD = b'{"message": "hi"}'
# From Python 3.14 on, only the size of the stack limits the depth.
DEEP = b"[" * 2_000_000 + b"]" * 2_000_000
URL = b'{"message": {"blocks": [{"type": "image", "source": {"type": "url", "url": "x"}}]}}'
SYSTEM = b'{"message": {"role": "system", "blocks": [{"type": "text", "content": "x"}]}}'


async def chunks():
    for _ in range(11):
        yield b" " * 2**20


async def test_bad_requests(start):
    shop = await start(max_body=10 * 2**20)
    for path, body, headers, status, words in [
        (MESSAGES, b" " * (10 * 2**20 + 1), {}, 413, "at most"),
        (MESSAGES, chunks(), {}, 413, "at most"),
        (MESSAGES, b'{"message": "%s"}' % (b"x" * 9 * 2**20), {}, 413, "max_payload"),
        ("/agents/shop/ag-ui", b'{"state": %s}' % DEEP, {}, 400, "too deeply"),
        (MESSAGES, b"{", {}, 400, "not JSON"),
        (MESSAGES, b'{"message": "\xff"}', {}, 400, "not JSON"),
        (MESSAGES, b'{"message": "\\ud800"}', {}, 400, "not JSON"),
        (MESSAGES, b'{"message": 1}', {}, 400, "$.message"),
        (MESSAGES, b'{"message": "hi", "principal": "bob"}', {}, 400, "principal"),
        (MESSAGES, b'{"message": " "}', {}, 400, "empty"),
        (MESSAGES, URL, {}, 400, "inline"),
        (MESSAGES, SYSTEM, {}, 400, "role"),
        (f"{MESSAGES}?wait=soon", GOOD, {}, 400, "wait"),
        ("/agents/shop/threads/a.b/messages", GOOD, {}, 400, "thread's id"),
        ("/agents/shop/threads/a%0A/messages", GOOD, {}, 400, "thread's id"),
        (f"/agents/shop/threads/{'a' * 129}/messages", GOOD, {}, 400, "thread's id"),
        ("/agents/shop/ag-ui", b'{"threadId": "a/b", "runId": "r"}', {}, 400, "thread's id"),
        ("/agents/none/threads/t/messages", GOOD, {}, 404, "no agent"),
        ("/nowhere", GOOD, {}, 404, "no route"),
        ("/me", GOOD, {}, 405, "no route"),
        (MESSAGES, GOOD, {"Content-Type": "text/plain"}, 400, "application/json"),
        (MESSAGES, GOOD, {"Host": "shop.example"}, 403, "Host"),
        (MESSAGES, GOOD, {"Host": "localhost.example"}, 403, "Host"),
        (MESSAGES, GOOD, {"Origin": "https://shop.example"}, 403, "Origin"),
        (MESSAGES, GOOD, {"Origin": "null"}, 403, "Origin"),
        (MESSAGES, GOOD, {"Authorization": "Bearer wrong"}, 401, "token"),
        (f"{MESSAGES}?token=ann", GOOD, {"Authorization": ""}, 401, "token"),
        (MESSAGES, GOOD, {"Authorization": "Bearer webui"}, 400, "X-Makaio-User"),
    ]:
        headers = {"Authorization": "Bearer ann", "Content-Type": "application/json"} | headers
        async with shop.http.post(path, data=body, headers=headers) as response:
            error = (await response.json())["error"]
        assert (response.status, words in error["message"]) == (status, True), error
    _, listed = await shop.call("operator", "GET", "/agents/shop/threads?all=true")
    assert (listed["sessions"], shop.model.requests) == ([], [])


async def test_listed_hosts_and_origins_are_served(start):
    origin = "https://app.example"
    shop = await start(hosts=["ai.example"], origins=[origin])
    assert (await shop.call("ann", "GET", "/me", Host="ai.example:443", Origin=origin))[0] == 200
    assert (await shop.call("ann", "GET", "/me", Origin=shop.url))[0] == 200
    asks = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    async with shop.http.options(MESSAGES, headers=asks) as response:
        assert response.headers["Access-Control-Allow-Origin"] == origin


def signed(key=KEY, algorithm="HS256", **changes):
    claims = {"sub": "ann", "iss": "us", "aud": "ai", "exp": time.time() + 60} | changes
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm)


async def test_a_jwt_must_be_signed_current_and_ours(start):
    shop = await start(auth=Jwt(KEY, algorithms=["HS256"], issuer="us", audience="ai"))
    _, me = await shop.call(signed(roles=["approver", "admin"]), "GET", "/me")
    assert me == {"subject": "ann", "roles": ["approver"], "parties": []}
    bad = [{"exp": 1}, {"exp": None}, {"iss": "x"}, {"aud": "x"}, {"sub": ""}, {"agents": "shop"}]
    bad += [{"sub": "\ud800"}, {"exp": 10**400}]
    for token in [*(signed(**each) for each in bad), signed("x" * 32), signed(None, "none"), "a"]:
        assert (await shop.call(token, "GET", "/me"))[0] == 401
    async with shop.events(signed(exp=time.time() + 2)) as events:
        assert (await events.read()).startswith(b"event: snapshot\n")


async def test_a_wait_ends_when_its_token_expires(start):
    shop = await start(auth=Tokens({"ann": Caller("ann", expires_at=1)}))
    status, reply = await shop.call("ann", "POST", f"{MESSAGES}?wait=true", {"message": "hold"})
    assert (status, "expired" in reply["error"]["message"]) == (401, True)


async def test_the_head_of_a_stream_leaves_its_connection_usable(start):
    shop = await start(max_streams=1)
    for _ in range(2):
        async with shop.http.head(f"{THREAD}/events", headers={"Authorization": "Bearer ann"}) as r:
            assert r.status == 200


def test_unsafe_settings_are_refused():
    with pytest.raises(ValueError, match="algorithms"):
        Jwt(KEY, algorithms=["none"], issuer="us", audience="ai")
    with pytest.raises(ValueError, match="key cannot"):
        Jwt(KEY, algorithms=["RS256"], issuer="us", audience="ai")
    with pytest.raises(ValueError, match="jwks_url cannot"):
        Jwt(jwks_url="keys.json", algorithms=["RS256"], issuer="us", audience="ai")
    with pytest.raises(ValueError, match="max_turns"):
        Gateway({}, auth=Tokens({}), max_turns="4")
    with pytest.raises(TypeError, match="initial_message"):
        Served.on(Bus(), "main", initial_message="Hi")
    with pytest.raises(ValueError, match="NO_SUCH_TOKEN"):
        Tokens({"env:NO_SUCH_TOKEN": Caller("ann")})
    with pytest.raises(ValueError, match="empty"):
        Tokens({"": Caller("ann")})
    with pytest.raises(TypeError, match="list"):
        Caller("ann", parties="finance")
