"""The rules. Each has checks, and each check takes the driver of a path."""

import asyncio
from contextlib import AsyncExitStack, suppress
from itertools import count

import pytest

from makaio_adapters import BusError
from makaio_adapters.testing import Answer, Call, Cut, Fail, Hold, Raw, sse
from tests.rules import paths as p
from tests.rules.paths.driver import FINE, answer, until

RULES = {
    1: "The host's definition applies to each new turn.",
    2: "No option is ignored.",
    3: "One name is one agent.",
    4: "`before_turn` runs before a message is stored or announced.",
    5: "There is one way to a model.",
    6: "A message's limits bound all that follows from it.",
    7: "A bill is never silently low.",
    8: "The host checks a typed answer.",
    9: "Every guard gets what it asked for.",
    10: "A yes is for the tool as it was.",
    11: "A call runs only once enough different people have said yes.",
}
# Each check, with its rule and the paths to which it does not apply.
CHECKS = {}
# The feature that a check needs. A path that lacks it must refuse it by name.
NEEDS = {}

SUMMARIES = (p.Summary, p.Compact)
NO_TOOLS = dict.fromkeys((p.Task, p.Infer, *SUMMARIES), "Its model is offered no tool.")
NO_MODEL = dict.fromkeys((p.Direct, p.Mcp), "It sends no message, and asks no model.")
NO_TURN = NO_MODEL | {p.UnderDirectCall: "The shop has no turn, and so no message and no answer."}
NO_ANSWER = NO_TURN | dict.fromkeys(SUMMARIES, "A summary is no answer to a user.")


def rule(number, but=NO_MODEL, needs=None):
    def add(check):
        CHECKS[check], NEEDS[check] = (number, but), needs
        return check

    return add


def refund(asks, amount=100):
    return answer(Call("refund", {"amount": amount, "asks": asks}))


async def bills(path):
    await path.stop()  # A listener may be told after the client.
    return path.release.noted("bill")


def paid(path):
    return [(each["amount"], each["all_regions"]) for each in path.release.noted("paid")]


@rule(
    1,
    but=NO_MODEL | {p.Recovered: "A turn that is under way keeps the model that it began with."},
    needs="model",
)
async def todays_model(path):
    await path.say("Hello.")
    assert path.requests[0].model == "old"
    await path.say("Hello again.", model="new")
    assert path.requests[0].model == "new"


@rule(
    1,
    but={
        p.Recovered: "A turn that is under way keeps the options that it began with.",
        **dict.fromkeys(SUMMARIES, "A summary has a prompt and settings of its own."),
        **NO_MODEL,
    },
    needs="settings",
)
async def todays_prompt_and_settings(path):
    await path.say("Hello.")
    await path.say("Hello again.", prompt="Be kind.", max_tokens=70)
    sent = path.requests[0]
    assert (sent.system, sent.max_tokens, sent.reasoning_effort) == ("Be kind.", 70, "low")


@rule(1, needs="before_model")
async def todays_context(path):
    await path.say("Hello.")
    await path.say("Hello again.", max_refund=10)
    assert {each["context"]["max_refund"] for each in path.release.noted("asked")} == {10}


OWN_CONTEXT = dict.fromkeys((p.UnderCaller, p.UnderDirectCall), "A sub-agent's context is its own.")


@rule(1, but=NO_TOOLS | OWN_CONTEXT)
async def todays_context_reaches_the_guards(path):
    await path.say("Hello.")
    path.answers(refund(""))
    await path.say("Refund it.", max_refund=10)
    assert {each["context"]["max_refund"] for each in path.release.noted("judged")} == {10}


@rule(2, needs="fallback_models")
async def the_endpoints_options_apply(path):
    path.answers(Fail(), Fail())
    assert not (await path.say("Hello.")).failed
    assert [sent.model for sent in path.requests[:3]] == ["old", "old", "spare"]
    for sent in path.requests:
        found = sent.headers["Authorization"], sent.headers["X-Shop"], sent.json["shop"]
        assert found == ("Bearer the-key", "lamps", "lamps")


@rule(
    2,
    but=dict.fromkeys((p.ChatCompletions, p.Task, p.Infer), "It keeps no conversation."),
)
async def the_store_and_the_name_apply(path):
    await path.say("I collect lamps.")
    await path.stop()
    assert any("I collect lamps." in str(each) for each in path.records("accepted", "requested"))
    assert {name.partition("-")[0] for name in path.stored_names()} == {"shop"}


@rule(3, but={})
async def another_agent_of_its_name_and_store_is_refused(path):
    await path.deploy(name=None)
    async with AsyncExitStack() as stack:
        with pytest.raises((ValueError, RuntimeError), match=r"\bname\b"):
            await path.host_with_twin(stack)


@rule(4, but=NO_TURN)
async def what_before_turn_removes_is_nowhere(path):
    assert not (await path.say("My card is 4111-1111.")).failed
    assert "My card is [card]." in str(path.requests[0].json)
    assert "4111-1111" not in path.everything()


@rule(4, but=NO_TURN)
async def a_rejected_message_is_nowhere(path):
    outcome = await path.say("You swearword!")
    assert outcome.failed or isinstance(path, SUMMARIES)
    assert "swearword" not in path.everything()


@rule(4, but=NO_TURN | dict.fromkeys(SUMMARIES, "The summary is asked for all the same."))
async def a_respond_asks_no_model(path):
    assert "Until six." in (await path.say("When are you open?")).text
    assert not path.requests


@rule(5, needs="before_model")
async def before_model_changes_the_request(path):
    await path.say("I live in Elm Street.")
    assert "I live in [address]." in str(path.requests[0].json)
    seen = {(each["who"], each["deps"]) for each in path.release.noted("asked")}
    assert seen == {("ann", "the database")}


@rule(5, needs="before_model")
async def before_model_stops_the_request(path):
    assert (await path.say("Hello.", budget_spent=True)).failed
    assert not path.requests


@rule(5, needs="max_cost")
async def max_cost_stops_a_request_with_no_price(path):
    assert (await path.say("Hello.", priced=False)).failed
    assert not path.requests


@rule(5, needs="prices")
async def each_request_is_billed_once_to_the_principal(path):
    path.script = lambda request: answer(FINE, tokens=100)
    await path.say("Hello.")
    billed = [each for each in await bills(path) if each["usage"]["outputTokens"] == 100]
    assert len(billed) == len(path.requests) > 0
    for each in billed:
        assert (each["principal"], each["usage"]["cost"]) == ("ann", pytest.approx(0.10001))


@rule(5)
async def on_usage_is_told_of_every_token(path):
    path.script = lambda request: answer(FINE, tokens=100)
    await path.say("Hello.")
    billed = [each for each in await bills(path) if each["usage"]["outputTokens"] >= 100]
    assert sum(each["usage"]["outputTokens"] for each in billed) == 100 * len(path.requests) > 0
    assert {each["principal"] for each in billed} == {"ann"}


@rule(5, but=NO_ANSWER)
async def after_turn_judges_the_answer(path):
    path.answers(answer("Our margin is half."))
    assert (await path.say("Hello.")).failed
    assert len(path.requests) == 1


@rule(5)
async def typed_text_is_not_taken_for_an_outcome(path):
    (folder := path.folder / "real").mkdir()
    async with p.AfterBackgroundCall(folder) as real:
        await real.say("Remind me.")
    outcome = real.requests[0].text
    assert "Reminded." in outcome
    assert real.release.noted("asked")[0]["kinds"][-1] == "result"
    await path.say(outcome)
    assert not any(outcome in message.text for message in path.requests[0].messages)
    if "before_model" not in path.lacks:
        kinds = path.release.noted("asked")[0]["kinds"]
        assert kinds.count("result") == isinstance(path, p.AfterBackgroundCall)


@rule(6, needs="max_cost")
async def a_retry_has_only_what_is_left(path):
    path.answers(Answer("word " * 1000, Cut()))
    assert (await path.say("Hello.")).failed
    assert len(path.requests) == 1


def chain(path, tokens):
    """Have the model answer each outcome with another background call."""
    amounts = count()

    def script(request):
        call = Call("refund", {"amount": next(amounts), "asks": "stock"})
        return answer(FINE if request.messages[-1].role == "tool" else call, tokens=tokens)

    path.script = script


async def limit_reached(path):
    def endings():
        return [each["ending"].get("category") for each in path.records("ended", "dropped")]

    await until(lambda: "limit" in endings() or len(path.requests) > 12)
    await path.stop()


NO_BACKGROUND = dict.fromkeys(
    (p.SubAgent, p.UnderCaller, p.UnderDirectCall), "A sub-agent's calls pause its turn."
)


@rule(6, but=NO_MODEL | NO_TOOLS | NO_BACKGROUND, needs="max_cost")
async def cost_adds_up_along_a_chain_of_turns(path):
    chain(path, tokens=100)
    await path.say("Hello.")
    await limit_reached(path)
    assert len(path.requests) == 6


@rule(6, but=NO_MODEL | NO_TOOLS | NO_BACKGROUND, needs="max_steps")
async def a_chain_is_at_most_max_steps_turns_long(path):
    chain(path, tokens=1)
    await path.deploy(max_steps=3)
    await path.say("Hello.")
    await limit_reached(path)
    assert len(path.records("began")) == 3


@rule(6, but=NO_MODEL | NO_TOOLS, needs="max_cost")
async def cost_adds_up_within_a_turn(path):
    path.script = lambda request: answer(Call("refund", {"amount": 1, "asks": ""}), tokens=100)
    assert (await path.say("Hello.")).failed
    assert len(path.requests) == 6


@rule(7, needs="prices")
async def a_cut_stream_is_estimated(path):
    path.answers(Answer("word " * 100, Cut()))
    assert not (await path.say("Hello.")).failed
    [usage] = [each["usage"] for each in await bills(path) if each["usage"].get("estimated")]
    assert usage["inputTokens"] > 0
    assert 0.05 < usage["cost"] < 0.3


@rule(7, needs="prices")
async def a_stopped_stream_is_estimated(path):
    hold = Hold()
    path.answers(Answer("word " * 100, hold))
    sending = asyncio.create_task(path.say("Hello."))
    await hold.reached()
    await path.interrupt(sending)
    with suppress(asyncio.CancelledError):
        await sending
    await path.model.until(lambda: not path.model.open_streams)
    if isinstance(path, (p.SubAgent, p.UnderCaller)):
        assert (await path.chat.history()).usage.estimated, "The caller's session lacks it."
    [bill] = [each for each in await bills(path) if each["usage"].get("estimated")]
    assert (bill["principal"], bill["usage"]["cost"] > 0) == ("ann", True)


@rule(7, needs="prices")
async def the_bill_has_cache_writes_and_the_service_tier(path):
    choice = {"index": 0, "delta": {"content": FINE}, "finish_reason": "stop"}
    used = {"prompt_tokens": 10, "completion_tokens": 7}
    used["prompt_tokens_details"] = {"cache_write_tokens": 4}
    chunk = {"choices": [choice], "usage": used, "service_tier": "flex"}
    path.answers(Raw(sse(chunk), b"data: [DONE]\n\n"))
    await path.say("Hello.")
    [usage] = [each["usage"] for each in await bills(path) if each["usage"]["outputTokens"] == 7]
    assert (usage["inputCacheWriteTokens"], usage["serviceTier"]) == (4, "flex")


NO_TYPE = dict.fromkeys((p.Task, p.Infer), "It asks for a title, say, which is not of that type.")


@rule(8, but=NO_ANSWER | NO_TYPE, needs="output_type")
async def the_validators_and_validate_judge_the_answer(path):
    await path.deploy(typed=True)
    path.answers(answer('{"sql": "DROP TABLE t"}'), answer('{"sql": "SELECT salary"}'))
    assert "SELECT 1" in (await path.say("Count.")).text
    _, second, third = path.requests
    assert "Write a SELECT." in second.text
    assert "Leave the salaries out." in third.text


@rule(8, but={path: "Its result is an answer." for path in p.PATHS if path not in NO_MODEL})
async def a_tools_result_is_not_taken_for_an_answer(path):
    path.answers(refund("person"))
    waiting = (await path.say("Refund it.", typed=True)).waiting
    assert (await path.allow(waiting)).text == "Refunded."
    assert (await path.say("Hello.")).text == "Refunded."


def audit(path):
    audits = [each["audit"] for each in path.records("judged")]
    # A Chat Completions request leaves only its kept audit.
    audits += [each for kept in path.records("kept") for each in kept["decisions"]]
    return [each["action"] for each in audits if each["toolName"] == "refund"]


@rule(9, but=NO_TOOLS)
async def each_party_is_asked_in_turn(path):
    path.answers(refund("person, finance, legal"))
    first = (await path.say("Refund it.")).waiting
    second = (await path.allow(first)).waiting
    assert (first.to, second.to, paid(path)) == ("finance", "legal", [])
    assert path.done in (await path.allow(second)).text
    assert (paid(path), audit(path)[-1]) == ([(100, False)], "allow")
    yeses = path.release.noted("judged")[-1]["yeses"]
    assert [(each["to"], bool(each["by"])) for each in yeses] == [
        ("finance", True),
        ("legal", True),
    ]


@rule(9, but=NO_TOOLS)
async def an_edit_voids_the_earlier_yeses(path):
    path.answers(refund("finance, legal"))
    first = (await path.say("Refund it.")).waiting
    second = (await path.allow(first)).waiting
    again = (await path.allow(second, second.args | {"amount": 900})).waiting
    assert (again.to, again.args["amount"], paid(path)) == ("finance", 900, [])
    assert again.approval_id not in (first.approval_id, second.approval_id)
    assert not (await path.allow(again)).waiting
    assert paid(path) == [(900, False)]


NO_DEPLOY = {
    p.ChatCompletions: "A deploy ends its request, and so cancels the call.",
    p.Acp: "A deploy ends the agent's turn, and so cancels the call.",
}


@rule(10, but=NO_TOOLS | NO_DEPLOY)
async def a_changed_tool_is_asked_about_again(path):
    path.answers(refund("person"))
    first = (await path.say("Refund it.")).waiting
    await path.deploy(all_regions=True)
    again = (await path.allow(first)).waiting
    assert (paid(path), "changed" in again.prompt) == ([], True)
    assert not (await path.allow(again)).waiting
    assert paid(path) == [(100, True)]


@rule(10, but=NO_TOOLS | NO_DEPLOY)
async def an_unchanged_tool_is_not(path):
    path.answers(refund("person"))
    first = (await path.say("Refund it.")).waiting
    await path.deploy(prompt="Be kind.")
    assert not (await path.allow(first)).waiting
    assert paid(path) == [(100, False)]


@rule(11, but=NO_TOOLS)
async def two_yeses_of_one_person_are_not_two_people(path):
    path.answers(refund("pair"))
    first = (await path.say("Refund it.")).waiting
    same = (await path.allow(first)).waiting
    assert (same.approval_id, same.expires_at) == (first.approval_id, first.expires_at)
    with suppress(BusError):
        await path.allow(first)
    [waits] = [each["approval"] for each in path.records("rechecked") if each.get("confirmations")]
    assert (waits["approvers"], len(waits["confirmations"]), paid(path)) == (2, 1, [])
    await path.allow_as_bob(first)
    await until(lambda: paid(path))
    assert paid(path) == [(100, False)]
