"""Anthropic's own rules, applied by a loopback server."""

import hashlib
import json

import pytest

from makaio_adapters.core.connector import draft
from makaio_contracts import Citation
from tests.provider import CALL, Refused, blocks, calls, serving, text

PING = {"type": "ping"}


def signature(body, end=None):
    """Binds thinking to the system prompt, the tools and the messages before it."""
    said = [b for m in body["messages"][:end] for b in m["content"] if b["type"] != "thinking"]
    prefix = json.dumps([body.get("system"), body.get("tools"), said])
    return hashlib.sha256(prefix.encode()).hexdigest()


def thinking_in(body):
    content = [(at, block) for at, m in enumerate(body["messages"]) for block in m["content"]]
    return [(at, block) for at, block in content if block["type"] == "thinking"]


def bound(body):
    for at, block in thinking_in(body):
        if block["signature"] != signature(body, at):
            raise Refused(f"messages.{at}.content.0: Invalid `signature` in `thinking` block.")


def thinks(thought, then=None):
    def answer(body):
        signed = {"type": "thinking", "thinking": thought, "signature": signature(body)}
        return blocks(signed, then or text("Yes."))

    return answer


def thoughts(body):
    return [block["thinking"] for _, block in thinking_in(body)]


async def test_thinking_that_turn_context_made_stale_is_dropped_once(tmp_path):
    async with serving("anthropic", tmp_path, *map(thinks, "abcd"), rule=bound) as p:
        async with p.agent() as agent:
            await agent.ask("One", session_context={"turnContext": {"page": "cart"}})
        assert await p.ask("Two", "Three") + await p.ask("Four") == ["Yes."] * 3
        assert p.refused == 1 and thoughts(p.bodies[-1]) == ["b", "c"]
        assert [event.what for event in p.on("agent.withheld")] == ["reasoning"]


async def test_thinking_from_before_a_turn_context_is_kept(tmp_path):
    async with serving("anthropic", tmp_path, *map(thinks, "abcd"), rule=bound) as p:
        async with p.agent() as agent:
            await agent.ask("One")
            await agent.ask("Two", session_context={"turnContext": {"page": "cart"}})
        assert await p.ask("Three") + await p.ask("Four") == ["Yes."] * 2
        assert p.refused == 1 and thoughts(p.bodies[-1]) == ["a", "c"]


@pytest.mark.parametrize(("effort", "refused", "kept"), [("high", 0, ["a", "b"]), (None, 1, ["b"])])
async def test_thinking_and_a_big_result(effort, refused, kept, tmp_path):
    answers = thinks("a", CALL["anthropic"]), thinks("b")
    async with serving("anthropic", tmp_path, *answers, rule=bound, result="x " * 50_000) as p:
        assert await p.ask("One", "Two", reasoning_effort=effort) == ["Yes.", "Fine."]
        assert "fetch_result" in [tool["name"] for tool in p.bodies[-1]["tools"]]
        assert (p.refused, thoughts(p.bodies[-1])) == (refused, kept)


async def test_thinking_that_a_withheld_result_made_stale(tmp_path):
    def rule(body):
        if banned and "Seen." in json.dumps(body):
            raise Refused("No.")
        bound(body)

    banned, answers = False, [thinks("a", CALL["anthropic"]), thinks("b")]
    async with serving("anthropic", tmp_path, *answers, rule=rule) as p:
        await p.ask("One")
        banned = True
        assert await p.ask("Two", "Three") == ["invalid_request", "Fine."]
        assert '"One"' in p.sent


@pytest.mark.parametrize("content", [[], [text("Here is how")], [CALL["anthropic"]]])
async def test_a_refusal_gives_its_reason_and_leaves_the_history(content, tmp_path):
    details = {"type": "refusal", "category": "cyber", "explanation": "It could do harm."}
    refusal = blocks(*content, reason="refusal", stop_details=details)
    async with serving("anthropic", tmp_path, refusal, max_retries=2, fallback_models=["n"]) as p:
        assert await p.ask("Bad") == ["content_filter"]
        assert "It could do harm. [cyber]" in p.reply.error and p.reply.usage.input_tokens == 7
        assert await p.ask("Good") == ["Fine."]
        assert (len(p.bodies), p.runs) == (2, 0)
        assert p.bodies[-1]["messages"] == [{"role": "user", "content": [text("Good")]}]


async def test_a_refusal_after_a_call_has_run_keeps_the_turn(tmp_path):
    async with serving("anthropic", tmp_path, calls("anthropic"), blocks(reason="refusal")) as p:
        assert await p.ask("Look", "And?") == ["content_filter", "Fine."]
        assert "Seen." in p.sent


@pytest.mark.parametrize(
    ("at", "bound_seconds", "outcome"), [(2, 60, "Yes."), (2, 0.1, "timeout"), (3, 60, "timeout")]
)
async def test_pings_count_only_in_open_thinking_and_up_to_a_bound(
    at, bound_seconds, outcome, tmp_path, monkeypatch
):
    monkeypatch.setattr(draft, "MAX_SILENT_THINKING", bound_seconds)
    stream = blocks({"type": "thinking", "signature": "s"}, text("Yes."))
    stream[at:at] = [0.05, PING] * 24
    async with serving("anthropic", tmp_path, stream, stall_timeout=0.5) as p:
        assert await p.ask("Hi") == [outcome]


async def test_a_second_message_start_is_retried(tmp_path):
    spliced = calls("anthropic")[:2] + calls("anthropic")
    async with serving("anthropic", tmp_path, spliced, max_retries=1) as p:
        assert await p.ask("Hi") == ["Fine."]
        assert p.runs == 0 and p.reply.usage.input_tokens == 14


async def test_a_spend_cap_is_not_a_rate_limit(tmp_path):
    def rule(body):
        details = {"error_code": "enforced_spend_limit_reached"}
        raise Refused("No more.", 429, type="rate_limit_error", details=details)

    async with serving("anthropic", tmp_path, rule=rule) as p:
        assert await p.ask("Hi") == ["quota_exceeded"]


@pytest.mark.parametrize(("effort", "sent"), [("max", "max"), ("extra-high", "xhigh")])
async def test_the_highest_efforts(effort, sent, tmp_path):
    async with serving("anthropic", tmp_path) as p:
        await p.ask("Hi", reasoning_effort=effort)
        assert p.bodies[0]["output_config"] == {"effort": sent}


SEARCH = {"type": "web_search_20250305", "name": "web_search"}
USE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"q": "sky"}}
USING = [USE | {"input": {}}, {"partial_json": '{"q":'}, {"partial_json": '"sky"}'}]
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"n": 1}]}


async def test_hosted_tools(tmp_path):
    source = {"url": "https://example.invalid/", "title": "Sky"}
    cited = source | {"cited_text": "It is blue.", "encrypted_index": "e"}
    answer = blocks(
        [{"type": "compaction", "content": None}, {"content": "So far."}],
        text("Searching."),
        USING,
        FOUND,
        [text(""), {"citation": cited}, {"text": "Blue."}],
    )
    async with serving("anthropic", tmp_path, answer, hosted_tools=[SEARCH]) as p:
        assert await p.ask("One") == ["Searching.\n\nBlue."]
        assert p.reply.citations == [Citation(source["url"], "Sky", "It is blue.", source)]
        [use] = p.on("agent.tool.hosted")
        assert (use.tool_name, use.args) == ("web_search", {"q": "sky"})
        said = (await p.history())[-1]
        assert (said.id, said.citations) == (use.entry_id, p.reply.citations)
        assert [(each.tool_name, each.args) for each in said.hosted] == [(use.tool_name, use.args)]
        await p.ask("Two")
        assert p.bodies[-1]["tools"][1:] == [SEARCH]
        assert p.bodies[-1]["messages"][1]["content"] == [
            {"type": "compaction", "content": "So far."},
            text("Searching."),
            USE,
            FOUND,
            text("Blue.", citations=[cited]),
        ]


async def test_a_hosted_use_never_runs_our_tool_of_that_name(tmp_path):
    async with serving("anthropic", tmp_path, blocks(USE | {"name": "look"}, text("Hm."))) as p:
        assert await p.ask("One") == ["Hm."] and p.runs == 0


async def test_a_paused_response_is_sent_back_to_go_on(tmp_path):
    answers = blocks(USING, reason="pause_turn"), blocks(FOUND, text("Blue."))
    async with serving("anthropic", tmp_path, *answers, hosted_tools=[SEARCH]) as p:
        assert await p.ask("One") == ["Blue."]
        assert p.bodies[-1]["messages"][-1] == {"role": "assistant", "content": [USE]}


async def test_a_hosted_tools_use_that_never_got_its_result(tmp_path):
    def rule(body):
        if "srvtoolu_1" in json.dumps(body):
            raise Refused("`web_search` tool use with id `srvtoolu_1` has no result block")

    cut = blocks(text("Searching."), USING, reason="max_tokens")
    async with serving("anthropic", tmp_path, cut, rule=rule, hosted_tools=[SEARCH]) as p:
        assert await p.ask("One", "Two", "Three") == ["Searching.", "Fine.", "Fine."]
        assert p.refused == 1 and "Searching." in p.sent
