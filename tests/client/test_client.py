"""The client's feeds, and the assistant."""

import subprocess
import sys

import pytest

import makaio_contracts as c
from makaio_adapters import AgentClient, Bus, Tool
from makaio_adapters.testing import Answer, Call, Hold
from tests.core.rig import recorder, rig

PAY = Call("pay", {"amount": 1})


async def test_a_watcher_who_comes_mid_answer_gets_all_the_text_once(where):
    hold = Hold()
    async with rig(Answer("a", "b", hold, "c"), **where) as r, r.open("s") as agent:
        async with agent.stream("go") as events:
            async for event in events:
                if getattr(event, "text", None) == "b":
                    break
        async with r.open("s") as reloaded, reloaded.watch() as events:
            snapshot = await anext(events)
            text = snapshot.partial_text
            hold.release()
            while not isinstance(event := await anext(events), c.Complete):
                text += getattr(event, "text", "")
        assert (snapshot.status, snapshot.partial_text, text) == ("running", "ab", "abc")


async def test_a_watcher_who_falls_behind_gets_a_new_snapshot():
    async with rig(Answer(*"x" * 10_100)) as r, r.agent() as agent, agent.watch() as events:
        await anext(events)
        await agent.ask("go")
        assert (await anext(events)).messages[-1].text == "x" * 10_100


async def test_a_stream_ends_at_a_pause_and_for_a_message_sent_before():
    tools = [recorder([], requires_approval=True)]
    async with rig("ok", PAY, tools=tools) as r, r.agent() as agent:
        await agent.ask("one", message_id="1")
        for message_id, last in (("1", c.Complete), ("2", c.Paused)):
            async with agent.stream("one", message_id=message_id) as events:
                assert isinstance([event async for event in events][-1], last)


async def test_the_payload_limit_loses_no_outcome_and_no_history():
    big = "x" * 3_000_000
    tools = [Tool.from_schema(name="f", description="", input_schema={}, handler=lambda args: "")]
    async with rig(*[Call("f", {"text": big})] * 3, "ok", tools=tools) as r:
        async with r.agent() as agent:
            assert (await agent.ask("go")).text == "ok"
            latest, first = await agent.history(), await agent.history(offset=0)
    assert (latest.offset, len(latest.messages), latest.messages[-1].text) == (4, 4, "ok")
    assert (first.offset, len(first.messages), first.total) == (0, 3, 8)


def test_the_client_loads_nothing_of_the_core():
    code = "import sys; from makaio_adapters import AgentClient; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "makaio_adapters.client.client" in loaded
    assert not [name for name in loaded if name.startswith("makaio_adapters.core")]


async def test_at_says_that_it_needs_an_agent_id():
    async with Bus() as bus:
        with pytest.raises(TypeError, match="needs an agent_id"):
            AgentClient.at(bus, "a", session_id="s")
