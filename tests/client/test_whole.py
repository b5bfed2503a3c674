"""Values that are larger than one message on the bus."""

import json
from contextlib import asynccontextmanager

import pytest

import makaio_contracts as c
from makaio_adapters import AgentClient, Bus, Toolset, agent_tool, tool
from makaio_adapters.core.adapter import overflow
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import Answer, Call
from makaio_contracts.adapter import ReadOverflow
from tests.core.rig import refusal, rig
from tests.nats import NatsServer
from tests.tools.helpers import execute

LIMIT = 65_536
SCRIPTS = [f"{n} " + "é😀x" * 2_000 + " end" for n in range(12)]
CALLS = Answer(*(Call("run", {"script": each}) for each in SCRIPTS))
ROWS = {"rows": [f"row {n:020}" for n in range(8_000)]}
LONG = json.dumps(ROWS)


@tool(requires_approval=True)
async def run(script: str) -> str:
    """Run a script."""
    return "ok"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats"), f"max_payload: {LIMIT}") as server:
        yield server.url


@pytest.fixture(params=["direct", "forwarded"])
def serving(request, url, tmp_path):
    """Yields a rig and a client of the session `s`. When forwarded, it asks another replica."""

    @asynccontextmanager
    async def serving(*steps, **start):
        options = {"adapter_id": "main", "store": f"sqlite:///{tmp_path}/s.db"}
        async with rig(*steps, tools=[run], url=url, **options) as r, Bus(url) as bus:
            async with r.open("s", **start):
                await r.bus.flush()
            if request.param == "forwarded":
                await bus.enter(OpenAIAdapter(bus, base_url=r.model.url, model="m", **options))
            async with AgentClient.open(bus, "main", session_id="s") as agent:
                yield r, agent

    return serving


def scripts(approvals):
    return [each.args["script"] for each in approvals]


async def until(feed, kind):
    async for event in feed:
        if isinstance(event, kind):
            return event


async def pages(bus, subject, **fields):
    found = [await bus.request(subject, fields)]
    while found[-1].next:
        found.append(await bus.request(subject, fields | {"after": found[-1].next}))
    return found


async def test_an_answer_is_whole(serving):
    async with serving(LONG, LONG) as (r, agent), agent.watch() as feed:
        reply = await agent.ask("Go.", output_type=dict[str, list[str]])
        assert (reply.output, reply.text) == (ROWS, LONG)
        assert (await until(feed, c.Complete)).output == ROWS
        async with agent.stream("Again.") as events:
            last = await until(events, c.Complete)
        assert (last.message, last.clipped) == (LONG, False)
        history = await agent.history()
        assert (history.offset, [each.text for each in history.messages]) == (3, [LONG])

        short = await r.request(c.GetResult, agentId=agent.agent_id, messageId=reply.message_id)
        assert short.result.clipped and short.overflow.size > 2 * len(LONG)
        short = await r.request(c.GetHistory, agentId=agent.agent_id)
        assert short.messages[0].text.startswith("[Not shown")


async def test_approvals_are_whole_or_absent(serving):
    async with serving(CALLS) as (r, agent), agent.watch() as feed:
        async with agent.stream("Go.", message_id="m") as events:
            assert scripts((await until(events, c.Paused)).approvals) == SCRIPTS
        assert scripts((await until(feed, c.Paused)).approvals) == SCRIPTS
        assert scripts((await agent.wait("m")).approvals) == SCRIPTS
        assert scripts((await agent.history()).approvals) == SCRIPTS
        for short in (
            await r.request(c.GetResult, agentId=agent.agent_id, messageId="m"),
            await r.request(c.GetHistory, agentId=agent.agent_id),
        ):
            assert [list(each.args) for each in short.approvals] == [["$omitted"]] * 12


async def test_a_waiting_call_that_the_bus_clipped_is_whole(serving):
    def ask(call):
        return c.Confirm("Sure? " * (LIMIT // 12), updated_input={"script": "y" * (LIMIT // 3)})

    async with serving(Call("run", {"script": "x"})) as (r, agent), agent.watch() as feed:
        r.bus.handle(c.ToolApprove, ask, 1)
        await agent.ask("Go.")
        waiting = await until(feed, c.ToolWaiting)
        assert (await r.until(c.ToolWaiting)).clipped
        assert waiting.approval.args == waiting.call.changed_args == ask(None).updated_input


async def test_a_pause_that_has_ended_shows_no_part_of_its_arguments(serving):
    async with serving(CALLS) as (_, agent), agent.watch() as feed:
        await agent.ask("Go.")
        await agent.interrupt()
        pause = await until(feed, c.Paused)
    assert pause.clipped and [list(each.args) for each in pause.approvals] == [["$omitted"]] * 12


async def test_a_history_page_takes_the_room_beside_the_context(serving):
    context = {"notes": "x" * 50_000}
    async with serving(lambda request: "y" * 3_000, context=context) as (r, agent):
        for _ in range(8):
            await agent.ask("Go.")
        page = await r.request(c.GetHistory, agentId=agent.agent_id)
    assert (page.overflow, page.context, page.total) == (None, context, 16)
    assert 1 < len(page.messages) == 16 - page.offset < 16


async def test_a_sub_agents_approvals_are_whole(url):
    def step(request):
        if request.messages[-1].text == "Go.":
            return Call("helper", {"task": "Run them."})
        return "Done." if request.results else CALLS

    async with rig(step, tools=[run], url=url) as r:
        helper = agent_tool(r.bus, r.id, name="helper", description="", toolsets=["default"])
        async with Toolset(r.bus, [helper], name="helpers"), r.agent() as agent:
            reply = await agent.ask("Go.")
            assert scripts(reply.approvals) == SCRIPTS
            assert scripts((await agent.history()).approvals[0].waiting_on) == SCRIPTS
            async with agent.watch() as feed:
                for each in reply.approvals:
                    await agent.resolve(each.approval_id, c.Allow())
                assert (await until(feed, c.Complete)).tool_calls[0].result == "Done."


async def test_a_reply_that_is_no_longer_kept_is_asked_for_again(url):
    async with rig(LONG, url=url) as r, r.agent() as agent:
        refused = []

        async def lose_the_first(request):
            if request.offset and not refused:
                refused.append(request)
                await r.bus.request(ReadOverflow(replica_id=request.replica_id, key="gone"))

        r.bus.handle(ReadOverflow, lose_the_first, priority=1)
        assert (await agent.ask("Go.")).text == LONG
        assert refused


async def test_kept_replies_are_bounded(url, monkeypatch):
    monkeypatch.setattr(overflow, "MAX_KEPT_BYTES", len(LONG) * 3 // 2)
    async with rig(LONG, LONG, url=url) as r, r.agent() as agent:
        await agent.ask("Go.", message_id="m")
        first = (await r.request(c.GetResult, agentId=agent.agent_id, messageId="m")).overflow
        await agent.ask("Again.")
        read = ReadOverflow(replica_id=first.replica_id, key=first.key)
        assert (await refusal(r.bus.request(read))).code == "overflow_expired"


@pytest.mark.parametrize("limit", [1, 2, 100])
async def test_approvals_are_paged_by_size_within_a_session_too(url, limit):
    def step(request):
        return CALLS if request.messages[-1].text == "many" else Call("run", {"script": SCRIPTS[0]})

    async with rig(step, tools=[run], url=url) as r:
        parked = {}
        for name in ("a", "b\nc", "d", "e\n", "f", "g", "h", "i", "j", "k", "z"):
            async with r.open(name) as agent:
                parked[name] = (await agent.ask("many" if name[0] in "bz" else "one")).approvals
        found = await pages(r.bus, c.ListApprovals, adapterId=r.id, limit=limit)
        assert [a for page in found for a in page.approvals] == sum(parked.values(), [])  # noqa: RUF017
        found = await pages(r.bus, c.ListApprovals, adapterId=r.id, sessionId="z")
        assert [a for page in found for a in page.approvals] == parked["z"]


async def test_a_call_that_is_larger_than_a_page_does_not_fail_the_list(url):
    def approve(call):
        return c.Confirm("p" * 40_000)

    async with rig(
        Call("run", {"script": "s" * 40_000}), tools=[run], approve=approve, url=url
    ) as r:
        async with r.agent() as agent:
            (whole,) = (await agent.ask("Go.")).approvals
            (short,) = (await r.request(c.ListApprovals)).approvals
    assert (len(whole.prompt), len(whole.args["script"])) == (40_000, 40_000)
    assert (short.approval_id, list(short.args)) == (whole.approval_id, ["$omitted"])


async def test_agents_tools_and_models_are_paged_by_size(url):
    names = [f"{n:03}" + "x" * 900 for n in range(80)]
    async with rig(url=url) as r:
        r.model.models = [c.ModelInfo(name=name) for name in names]
        for name in names:
            await r.request(c.StartAgent, sessionId=name)
        found = await pages(r.bus, c.ListAgents, adapterId=r.id)
        assert [each.session_id for page in found for each in page.agents] == names
        found = await pages(r.bus, c.ListModels, adapterId=r.id)
        assert [each.name for page in found for each in page.models] == names
        for name in "abc":
            await r.bus.enter(Toolset(r.bus, [tool(run, description="d" * 40_000)], name=name))
        found = await pages(r.bus, c.ListTools)
        assert [each.toolset_name for page in found for each in page.tools] == list("abc")


@pytest.mark.parametrize(("count", "fits"), [(1_500, True), (8_000, False)])
async def test_a_sub_agents_answer_is_whole_or_an_error(url, count, fits):
    answer = {"rows": ROWS["rows"][:count]}
    async with rig(json.dumps(answer), url=url) as r:
        schema = {"type": "object"}
        helper = agent_tool(r.bus, r.id, name="helper", description="", response_schema=schema)
        async with Toolset(r.bus, [helper], name="helpers"):
            result = await execute(r.bus, "helper", {"task": "List them."}, toolset="helpers")
    assert result.data == answer if fits else "max_payload" in result.error.message
