"""What the tests of both OpenAI protocols share."""

import asyncio
from contextlib import AsyncExitStack

import openai
import pytest


def user(content):
    return {"role": "user", "content": content}


async def until(look):
    """Poll, for what has no event that a client could wait on."""
    async with asyncio.timeout(10):
        while not (found := await look()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return found


@pytest.fixture
async def connect():
    """Gives the real `openai` package's client, which checks every reply against its types."""

    def connect(shop, who="ann"):
        client = openai.AsyncOpenAI(
            base_url=f"{shop.url}/v1", api_key=who, timeout=20, _strict_response_validation=True
        )
        stack.push_async_callback(client.close)
        return client

    async with AsyncExitStack() as stack:
        yield connect
