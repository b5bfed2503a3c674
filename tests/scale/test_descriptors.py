"""Running out of file descriptors. The limit is a process's, so the adapter has one to itself."""

import asyncio
import resource

import pytest

from benchmarks.processes import isolated
from makaio_adapters import AgentClient, AgentError, Bus
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import ScriptedModel

pytestmark = pytest.mark.processes


async def ask_without_descriptors(url):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with (
        Bus() as bus,
        OpenAIAdapter(bus, base_url=url, api_key="none") as adapter,
        AgentClient(bus, adapter.adapter_id, model="any") as agent,
    ):
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            failure = await agent.ask("First")
        except AgentError as error:
            failure = error.category, str(error)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        return failure, (await agent.ask("Second")).text


async def test_the_error_names_the_fix_and_the_agent_carries_on():
    async with ScriptedModel("Back again.") as model:
        failure, answer = await asyncio.to_thread(isolated, ask_without_descriptors, model.url)
    category, message = failure
    assert category == "limit"
    assert "file descriptors" in message and "ulimit -n" in message
    assert answer == "Back again."
