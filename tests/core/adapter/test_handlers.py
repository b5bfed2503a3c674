"""Starting, finding and stopping agents, and what bad requests are told."""

import asyncio

import pytest

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Bus, Tool, Toolset
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import Answer, Call, Fail, Hold
from tests.core.rig import recorder, refusal, rig

CALL = {"type": "tool_call", "toolCallId": "a", "name": "f", "args": {}}
OUTPUT = {"type": "tool_output", "toolCallId": "a", "output": "1"}


def history(*messages):
    return {"messageHistory": [{"role": role, "blocks": blocks} for role, blocks in messages]}


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"adapterId": "nobody"}, "no_handler", "nobody"),
        ({"systemPromt": "x"}, "invalid_payload", "systemPrompt"),
        ({"limits": {"maxStep": 1}}, "invalid_payload", "maxSteps"),
        ({"initialMessage": " \n"}, "invalid_request", "blank"),
        ({"initialMessage": {"blocks": [OUTPUT]}}, "invalid_request", "only text"),
        ({"mode": "resume"}, "invalid_request", "sessionId"),
        ({"mode": "resume", "sessionId": "gone"}, "unknown_session", "gone"),
        ({"mode": "fork", "sourceSessionId": "gone"}, "unknown_session", "gone"),
        ({"responseSchema": {"$ref": "file:///etc/passwd"}}, "invalid_request", "responseSchema"),
        ({"sessionContext": history(("assistant", [CALL]))}, "invalid_request", "not followed"),
        ({"sessionContext": history(("tool", [OUTPUT]))}, "invalid_request", "results for"),
        (
            {"agents": [{"name": "a", "instructions": "", "handoffs": ["b"]}]},
            "invalid_request",
            "'b'",
        ),
    ],
)
async def test_a_bad_start_is_refused_and_leaves_nothing(fields, code, words):
    async with rig() as r:
        error = await refusal(r.request("adapter.startAgent", **fields))
        assert (error.code, words in str(error)) == (code, True), error
        assert (await r.request("adapter.listAgents")).agents == []


async def test_an_agent_needs_a_model():
    async with rig(model=None) as r:
        assert "No model" in str(await refusal(r.request("adapter.startAgent")))


async def test_bad_adapter_options_are_named():
    async with Bus() as bus:
        for options in ({"max_retires": 1}, {"max_concurrency": 0}, {"adapter_id": "a.b"}):
            with pytest.raises((TypeError, ValueError), match=next(iter(options))):
                OpenAIAdapter(bus, base_url="http://127.0.0.1:1", **options)


async def test_ids_are_unique_and_unknown_ones_are_named():
    async with rig() as r, r.agent(agent_id="one", session_id="any text / 漢"):
        start = "adapter.startAgent"
        assert (await refusal(r.request(start, agentId="one"))).code == "agent_exists"
        assert (await refusal(r.request(start, sessionId="any text / 漢"))).code == "session_exists"
        error = await refusal(r.request("agent.sendMessage", agentId="two", message="hi"))
        assert (error.code, "two" in str(error)) == ("unknown_agent", True)


async def test_a_full_queue_is_refused_and_loses_nothing():
    hold = Hold()
    async with rig(Answer(hold, "1"), "2", max_queue=1) as r, r.agent() as agent:
        await agent.send("first")
        await hold.reached()
        second = await agent.send("second")
        assert (await refusal(agent.send("third"))).code == "queue_full"
        hold.release()
        assert (await agent.wait(second)).text == "2"


async def test_agents_are_listed_in_pages_without_the_stopped_ones():
    async with rig() as r:
        for name in "abcde":
            await r.request("adapter.startAgent", agentId=name, sessionId=name)
        await r.request("adapter.stopAgent", agentId="b")
        first = await r.request("adapter.listAgents", limit=2)
        rest = await r.request("adapter.listAgents", limit=2, after=first.next)
        assert [each.agent_id for each in first.agents + rest.agents] == list("acde")
        assert rest.next is None
        assert (await refusal(r.request("adapter.getAgent", agentId="b"))).code == "agent_stopped"


async def test_an_ephemeral_agent_closes_and_its_result_outlives_it():
    async with rig("hi") as r:
        started = await r.request("adapter.startAgent", ephemeral=True, initialMessage="go")
        await r.until(c.SessionClosed)
        assert (await r.request("adapter.listAgents")).agents == []
        ids = {"agentId": started.agent_id, "messageId": started.message_id}
        assert (await r.request("agent.getResult", **ids)).result.message == "hi"


async def test_an_unloaded_agent_wakes_with_its_history_in_a_new_epoch():
    async with rig("1", "2", unload_after=0.001) as r, r.agent() as agent:
        await agent.ask("one")
        while (await agent.history()).epoch == 1:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await agent.ask("two")
        assert r.texts() == ["one", "1", "two"]


async def test_resume_replaces_options_and_guards_the_principal():
    async with rig("1", "2") as r:
        async with r.agent(session_id="s", principal={"id": 1}, system_prompt="old") as agent:
            await agent.ask("one")
        for principal in ({"id": 2}, None):
            stranger = r.open("s", principal=principal).__aenter__()
            assert (await refusal(stranger)).code == "principal_mismatch"
        again = {"mode": "resume", "session_id": "s", "agent_id": "new", "system_prompt": "fixed"}
        async with r.agent(principal={"id": 1}, **again) as agent:
            await agent.ask("two")
        assert (agent.agent_id, r.model.requests[1].system) == ("new", "fixed")
        assert r.texts() == ["one", "1", "two"]


@pytest.mark.parametrize("store", ["memory", "sqlite"])
async def test_concurrent_opens_get_one_agent(store, tmp_path):
    async with rig(store=f"sqlite:///{tmp_path}/s.db" if store == "sqlite" else None) as r:
        for _ in range(2):
            clients = await asyncio.gather(*(r.open("s").__aenter__() for _ in range(20)))
            assert len({client.agent_id for client in clients}) == 1
            await clients[0].stop()


async def test_a_fork_copies_completed_turns_only():
    hold = Hold()
    async with rig("1", Answer("2", hold), "3") as r, r.agent(context={"k": 1}) as agent:
        await agent.ask("one")
        await agent.send("two")
        await hold.reached()
        async with r.agent(mode="fork", source_session_id=agent.session_id) as fork:
            await fork.ask("three")
            assert (await fork.history()).context == {"k": 1}
        assert r.texts() == ["one", "1", "three"]


async def test_a_message_that_the_provider_refuses_does_not_poison_the_session():
    async with rig(Fail("invalid_request"), "fine") as r, r.agent() as agent:
        with pytest.raises(AgentError):
            await agent.ask("poison")
        await agent.ask("next")
        assert r.texts() == ["next"]


async def test_an_interrupt_just_after_a_send_cancels_that_message():
    async with rig(lambda request: Hold()) as r, r.agent() as agent:
        message_id = await agent.send("go")
        await agent.interrupt()
        assert (await agent.wait(message_id)).outcome == "cancelled"


async def test_leaving_the_adapter_gives_every_message_an_outcome():
    steps = [Call("pay", {"amount": 1}), Answer("part", Hold())]
    async with rig(*steps, tools=[recorder([])], approve=lambda call: c.Confirm("?")) as r:
        parked, running = [await r.open(name).__aenter__() for name in "ab"]
        await parked.ask("one")
        await running.send("two")
        await running.send("three")
        await r.until(c.MessageDelta)
        await r.adapter.close()
        assert [event.outcome for event in r.of(c.Complete)] == ["cancelled"] * 3


async def test_the_tool_lists_bind_at_execution_and_a_clash_names_both():
    ran = []
    async with rig(Call("pay", {"amount": 1}), "ok", tools=[recorder(ran)]) as r:
        async with r.agent(allowed_tools=["pay"], disallowed_tools=["pay"]) as agent:
            reply = await agent.ask("go")
        assert (ran, r.asked, r.model.requests[0].tools) == ([], [], {})
        assert reply.tool_calls[0].result == "Error: Tool 'pay' not found"
        async with Toolset(r.bus, [recorder(ran)], name="other"):
            error = await refusal(r.agent().__aenter__())
            assert "'default' and 'other'" in str(error)
            async with r.agent(toolsets=["other"]):
                pass


@pytest.mark.parametrize("name", ["files.read", "3d", "x" * 80, "погода"])
async def test_a_name_that_providers_refuse_is_mapped(name):
    odd = Tool.from_schema(name=name, description="", input_schema={}, handler=lambda args: "ran")

    def respond(request):
        return "ok" if request.results else Answer(Call(*request.tools), Call("no such!"))

    async with rig(respond, tools=[odd]) as r, r.agent() as agent:
        calls = (await agent.ask("go")).tool_calls
    assert [(call.tool_name, call.success) for call in calls] == [(name, True), ("no such!", False)]
    assert r.asked[0].tool_name == name


async def test_a_forced_tool_choice_holds_for_the_first_step_only():
    async with rig(Call("pay", {"amount": 1}), "ok", tools=[recorder([])]) as r:
        async with r.agent(settings={"toolChoice": "required", "temperature": 1}) as agent:
            await agent.ask("go", settings={"temperature": 0})
        sent = [(each.json.get("tool_choice"), each.temperature) for each in r.model.requests]
        assert sent == [("required", 0), (None, 0)]


async def test_a_client_on_an_unknown_adapter_fails_at_once():
    async with Bus() as bus:
        assert (await refusal(AgentClient(bus, "nobody").__aenter__())).code == "no_handler"
