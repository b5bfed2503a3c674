"""Each protocol's message passes `before_turn`, and its client is told of a rejection."""

import json

import pytest

from makaio_adapters import Hooks, Reject

from ..conftest import THREAD


def screen(ctx, message):
    return Reject("Not that.") if "bad" in message.text else message.text.replace("4111", "****")


def requests(text):
    user = {"role": "user", "content": text}
    facts = [{"description": "card", "value": "4111"}]
    run = {"threadId": "t", "runId": "r", "messages": [user | {"id": "m"}], "context": facts}
    parts = {"id": "m", "role": "user", "parts": [{"type": "text", "text": text}]}
    return {
        f"{THREAD}/messages?wait=true": {"message": text, "messageId": "m"},
        "/agents/shop/ag-ui": run,
        "/agents/shop/ai-sdk": {"id": "t", "messages": [parts]},
        "/v1/chat/completions": {"model": "shop", "messages": [user, user]},
        "/v1/responses": {"model": "shop", "input": text},
    }


async def post(shop, path, text):
    body, headers = requests(text)[path], {"Authorization": "Bearer ann"}
    async with shop.http.post(path, json=body, headers=headers) as response:
        return await response.text()


@pytest.mark.parametrize("path", requests(""))
async def test_a_rewrite_is_all_that_the_model_gets(start, path):
    shop = await start(hooks=Hooks(before_turn=screen))
    await post(shop, path, "card 4111")
    [sent] = [json.dumps(each.json) for each in shop.model.requests]
    assert ("card ****" in sent, "4111" in sent) == (True, False)


@pytest.mark.parametrize("path", requests(""))
async def test_a_rejection_is_reported_and_so_is_its_resend(start, path):
    shop = await start(hooks=Hooks(before_turn=screen))
    for _ in range(2):
        assert "Not that." in await post(shop, path, "bad")
    assert shop.model.requests == []
