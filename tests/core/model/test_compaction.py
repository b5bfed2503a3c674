"""Summaries: what they cover, what they must not lose or leak, and what happens meanwhile."""

import asyncio
import json
import random
import re

import pytest

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Bus, Hooks, Toolset, tool
from makaio_adapters.anthropic import AnthropicAdapter
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.testing import Answer, Call, Fail, Hold, ScriptedModel
from makaio_adapters.testing.anthropic import AnthropicMessages
from makaio_adapters.testing.chat import ChatCompletions
from makaio_adapters.testing.responses import Responses
from tests.core.rig import recorder, refusal, rig

USAGE = c.TokenUsage(input_tokens=7, output_tokens=3, total_tokens=10)
RULE = {"messageHistory": [c.Message(role="system", blocks=[c.TextBlock("No jokes.")])]}


def summarising(request):
    return request.system.startswith("You summarise")


def faithful(request):
    """Answers "ok". Its summary lists each word such as `w12` that it was shown."""
    if summarising(request):
        return Answer("Seen: " + " ".join(re.findall(r"w\d+", request.text)), usage=USAGE)
    return Answer("ok", usage=USAGE)


def sent(r, number=-1):
    return json.dumps(r.model.requests[number].json)


def words(r):
    return re.findall(r"w\d+", " ".join(r.texts()))


async def say(agent, *numbers, padding=0):
    for number in numbers:
        await agent.ask(f"w{number}" + " ." * padding, message_id=f"m{number}")


async def test_later_requests_hold_the_summary_and_the_history_stays_whole(where):
    async with rig(faithful, **where) as r, r.agent() as agent:
        assert await agent.compact() is None
        await say(agent, 1, 2, 3)
        assert await agent.compact(keep=3) is None
        assert await agent.compact(keep=1) == "Seen: w1 w2"
        await say(agent, 4)
        assert "Seen: w1 w2" in r.texts()[0]
        assert r.texts()[1:] == ["w3", "ok", "w4"]
        assert await agent.compact(keep=0) == "Seen: w1 w2 w3 w4"
        history = await agent.history()
        assert (history.total, history.usage.total_tokens) == (8, 60)
        await r.until(c.Compacted, 2)
        through = [history.messages[at].id for at in (3, 7)]
        assert [each.through_id for each in r.of(c.Compacted)] == through
        assert "keep" in str(await refusal(agent.compact(keep=-1)))


@pytest.mark.parametrize("fork", [False, True])
@pytest.mark.parametrize(
    ("point", "summary"), [(1, ""), (2, ""), (3, "w1 w2"), (4, "w1 w2"), (5, "w1 w2 w3 w4")]
)
async def test_a_rewind_or_a_fork_keeps_only_a_summary_of_what_stays(point, summary, fork):
    async with rig(faithful) as r, r.open("s") as agent:
        await say(agent, 1, 2, 3, 4, 5)
        await agent.compact(keep=3)
        await agent.compact(keep=1)
        if fork:
            start = {"source_session_id": "s", "fork_point_message_id": f"m{point}"}
            await r.agent(mode="fork", session_id="f", **start).__aenter__()
        else:
            await agent.rewind(f"m{point}")
        async with r.open("f" if fork else "s") as branch:
            await branch.stop()
        async with r.open("f" if fork else "s") as branch:
            await say(branch, 9)
        assert words(r) == [f"w{n}" for n in (*range(1, point), 9)]
        assert re.findall("Seen: (.*)", r.texts()[0]) == ([summary] if summary else [])


@pytest.mark.parametrize("seed", range(6))
async def test_the_model_always_knows_exactly_what_the_history_holds(seed):
    rng, kept = random.Random(seed), []
    async with rig(faithful) as r, r.agent(limits={"compactAtTokens": 300}) as agent:
        for number in range(40):
            if kept and rng.random() < 0.15:
                at = rng.randrange(len(kept))
                await agent.rewind(f"m{kept[at]}")
                del kept[at:]
            if rng.random() < 0.15:
                await agent.compact(keep=rng.randrange(3))
            await say(agent, number, padding=rng.randrange(100))
            kept.append(number)
            assert words(r) == [f"w{n}" for n in kept]
            assert len("".join(r.texts())) <= 300 * 4


async def test_an_id_that_a_client_repeats_does_not_move_a_summary():
    earlier = {"messageHistory": [{"blocks": [{"type": "text", "content": "w1"}]}]}
    async with rig(faithful) as r, r.agent(session_context=earlier) as agent:
        await agent.ask("w2", message_id="history_0")
        await agent.compact(keep=0)
        await agent.rewind("history_0")
        await say(agent, 3)
        assert r.texts() == ["w1", "w3"]


async def test_the_earlier_steps_of_a_long_turn_are_summarised():
    steps = iter(range(1, 13))

    @tool
    def read(page: int) -> str:
        """Read."""
        return f"w{page}" + " ." * 200

    def respond(request):
        if summarising(request) or not (page := next(steps, None)):
            return faithful(request)
        return Answer(Call("read", {"page": page}), usage=USAGE)

    limits = {"compactAtTokens": 600, "maxSteps": 13}
    async with rig(respond, tools=[read]) as r, r.agent(limits=limits) as agent:
        reply = await agent.ask("Read it all.", session_context={"turnContext": {"a": 1}})
        assert reply.usage.total_tokens == 10 * len(r.model.requests) > 130
        assert re.search(r"</turn_context>\s+Read it all.$", r.texts()[1])
        assert re.findall(r"w\d+", sent(r)) == [f"w{n}" for n in range(1, 13)]
        assert len(r.texts()) < 10


async def test_a_history_that_overflows_even_a_summarys_request_is_compacted_in_parts():
    window = 10**6

    def respond(request):
        size = sum(len(message.text) for message in request.messages)
        return Fail("context_overflow") if size > window else faithful(request)

    async with rig(respond) as r, r.agent(limits={"compactAtTokens": 10**6}) as agent:
        await say(agent, 0, padding=5000)
        await say(agent, *range(1, 20), padding=200)
        window = 2000
        await say(agent, 20)
        assert words(r) == [f"w{n}" for n in range(21)]
        assert len(r.of(c.Compacted)) >= 1


@pytest.mark.parametrize("failure", [Fail("auth"), Answer("cut", finish="length"), " "])
async def test_a_failed_summary_changes_nothing_and_the_request_is_trimmed(failure):
    async with rig(lambda q: failure if summarising(q) else "ok") as r, r.agent() as agent:
        await say(agent, 1, 2, 3, padding=200)
        assert (await refusal(agent.compact(keep=1))).code in ("auth", "invalid_output")
        await agent.ask("w4", limits={"compactAtTokens": 200})
        assert words(r) == ["w3", "w4"]
        await say(agent, 5)
        assert (len(r.texts()), r.of(c.Compacted)) == (9, [])


async def test_summaries_count_toward_a_turns_limits():
    async with rig(faithful) as r, r.agent() as agent:
        await say(agent, *range(8), padding=200)
        with pytest.raises(AgentError, match="maxTotalTokens"):
            await agent.ask("go", limits={"compactAtTokens": 200, "maxTotalTokens": 20})
        assert len(r.model.requests) == 10


@pytest.mark.parametrize("limits", [{"maxMessages": 1}, {"maxInputTokens": 150}, {}])
@pytest.mark.parametrize("compacts", [False, True])
async def test_an_injected_system_message_always_stays(limits, compacts):
    async with rig(faithful) as r, r.agent(limits=limits) as agent:
        await agent.ask("w0", session_context=RULE)
        await say(agent, 1, 2, padding=300)
        if compacts:
            await agent.compact(keep=0)
        await say(agent, 3)
        assert r.model.requests[-1].system == "No jokes."
        assert ("Seen:" in sent(r)) == compacts


async def test_before_model_redacts_each_request_for_a_summary_or_forbids_it():
    spent = False

    def redact(ctx, messages):
        if spent:
            raise RuntimeError("over budget")
        return [each for each in messages if each.text != "w2"]

    async with rig(faithful, hooks=Hooks(before_model=redact)) as r, r.open("s") as agent:
        await say(agent, 1, 2, 3)
        assert await agent.compact(keep=1) == "Seen: w1"
        spent = True
        assert "over budget" in str(await refusal(agent.compact(keep=0)))
        assert len(r.model.requests) == 4


async def test_what_a_provider_refused_stays_withheld_even_if_it_is_a_summary():
    refused = "nothing"

    def respond(request):
        bad = refused in json.dumps(request.json)
        return Fail("invalid_request") if bad else faithful(request)

    async with rig(respond) as r, r.agent() as agent:
        await say(agent, 1, 2)
        for refused, number in ("w2", 3), ("Seen:", 5):
            with pytest.raises(AgentError):
                await say(agent, number)
            await say(agent, number + 1)
            if refused == "w2":
                assert await agent.compact(keep=0) == "Seen: w1 w4"
        count = len(r.model.requests)
        await say(agent, 7)
        assert len(r.model.requests) == count + 1


@pytest.mark.parametrize(
    ("dialect", "adapter", "options"),
    [
        (ChatCompletions, OpenAIAdapter, {}),
        (Responses, OpenAIAdapter, {"api": "responses"}),
        (AnthropicMessages, AnthropicAdapter, {}),
    ],
)
async def test_a_big_results_ref_outlasts_summaries_that_leave_it_out(dialect, adapter, options):
    @tool
    def report() -> str:
        """Report."""
        return "line\n" * 20_000 + "the end"

    async with (
        ScriptedModel(Call("report"), "ok", "S", "ok", "S", "ok", dialect=dialect()) as model,
        Bus() as bus,
        Toolset(bus, [report]),
        adapter(bus, model="scripted", base_url=model.url, api_key="none", **options) as served,
        AgentClient(bus, served.adapter_id) as agent,
    ):
        bus.handle(c.ToolApprove, lambda call: c.Allow())
        for _ in range(2):
            await agent.ask("go")
            await agent.compact(keep=0)
        await agent.ask("again")
        ref = re.search("[0-9a-f]{12}#", json.dumps(model.requests[-1].json))[0]
        model.add(Call("fetch_result", {"refs": [f"{ref}~find=the end"]}), "ok")
        assert (await agent.ask("fetch")).tool_calls[0].success


async def test_a_background_call_and_then_its_outcome_outlast_summaries():
    def approve(call):
        return c.Allow() if call.confirmed else c.Confirm("Sure?", background=True)

    steps = Call("pay", {"amount": 41}), lambda q: "S" if summarising(q) else "ok"
    async with rig(*steps, tools=[recorder([])], approve=approve) as r, r.open("s") as agent:
        [approval] = (await agent.ask("pay")).approvals
        await agent.compact(keep=0)
        await agent.ask("well?")
        assert re.search("41.*It waits for a decision", sent(r))
        async with r.agent(mode="fork", source_session_id="s") as fork:
            await fork.ask("well?")
            assert re.search("<summary>.*41.*will not run here", sent(r))
        await agent.resolve(approval.approval_id, c.Allow())
        await agent.wait(approval.tool_call_id)
        await agent.compact(keep=0)
        await agent.ask("well?")
        assert "paid 41" in sent(r)
        assert "It waits" not in sent(r)


async def test_a_background_call_that_starts_meanwhile_does_not_spoil_a_summary():
    summary, running = Hold(), Hold()

    async def pay() -> str:
        await running.wait()
        return "paid"

    def approve(call):
        return c.Allow() if call.confirmed else c.Confirm("Sure?", background=True)

    steps = Call("pay"), lambda q: Answer(summary, "S") if summarising(q) else "ok"
    async with rig(*steps, tools=[pay], approve=approve) as r, r.open("s") as agent:
        [approval] = (await agent.ask("pay")).approvals
        compacting = asyncio.create_task(agent.compact(keep=0))
        await summary.reached()
        await agent.resolve(approval.approval_id, c.Allow())
        await running.reached()
        summary.release()
        assert await compacting == "S"
        await agent.ask("well?")
        assert "is running in the background" in sent(r)
        running.release()
        await agent.wait(approval.tool_call_id)


async def test_a_paused_turn_is_left_out_and_goes_on():
    def approve(call):
        return c.Allow() if call.confirmed else c.Confirm("Sure?")

    steps = "ok", Call("pay", {"amount": 1}), faithful
    async with rig(*steps, tools=[recorder([])], approve=approve) as r, r.agent() as agent:
        await say(agent, 1)
        paused = await agent.ask("w2")
        assert await agent.compact(keep=0) == "Seen: w1"
        await agent.resolve(paused.approvals[0].approval_id, c.Allow())
        await agent.wait(paused.message_id)
        assert (words(r), len(r.texts())) == (["w1", "w2"], 4)


@pytest.mark.parametrize("meanwhile", ["ask", "interrupt", "stop", "rewind"])
async def test_what_happens_while_a_summary_is_written(meanwhile, tmp_path):
    hold = Hold()
    options = {"store": f"sqlite:///{tmp_path}/db", "unload_after": 0.01}
    async with rig("ok", Answer(hold, "S"), faithful, **options) as r, r.open("s") as agent:
        await say(agent, 1)
        compacting = asyncio.create_task(agent.compact(keep=0))
        await hold.reached()
        if meanwhile == "ask":
            await say(agent, 2)
            hold.release()
            assert await compacting == "S"
        else:
            await (agent.rewind("m1") if meanwhile == "rewind" else getattr(agent, meanwhile)())
            if meanwhile == "rewind":
                hold.release()
            assert (await refusal(compacting)).code == "cancelled"
        async with r.open("s") as again:
            await say(again, 3)
        assert words(r) == {"ask": ["w2", "w3"], "rewind": ["w3"]}.get(meanwhile, ["w1", "w3"])
