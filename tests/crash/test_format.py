"""What earlier releases stored opens whole and goes on.

docs/reference/journal.md describes the fixtures.
Expected values come from the fixtures or are written out here, so a new format changes none.
"""

import asyncio
import json
import sqlite3
from contextlib import closing
from hashlib import sha256
from typing import get_args

import msgspec
import pytest

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Assistant, Sessions
from makaio_adapters.core import Adapter, serve_store
from makaio_adapters.core.state import records
from makaio_adapters.testing import Responses, ScriptedModel
from tests.crash.fixtures.shop import (
    ADAPTER,
    BUSY_ADAPTER,
    HOSTED_ADAPTER,
    OUTSIDE_ADAPTER,
    Coder,
    respond,
    running_shop,
)
from tests.crash.fixtures.stored import DUMPS, FIXTURES, RELEASES, dumps
from tests.crash.fixtures.stories import shipping
from tests.crash.rig import Site

FORMAT_2_TYPES = """
    opened upgraded loaded released closed reopened configured accepted dropped began steered heard
    planned responded used timed corrected trimmed compacted withheld judged allowed parked
    backgrounded nudged rechecked dispatched stored finished handedoff stopping ended rewound
    unsaved
"""


def differences(old, new, path=""):
    """Where `new` does not have a value of `old`. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(key, value, new.get(key, "nothing")) for key, value in old.items()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = zip(range(len(old)), old, new, strict=True)
    else:
        return [] if old == new else [f"{path} was {old!r}, and is {new!r}"]
    return [each for key, was, now in pairs for each in differences(was, now, f"{path}/{key}")]


async def journals(store):
    """The stored records of each session."""
    names = ADAPTER, BUSY_ADAPTER, HOSTED_ADAPTER, OUTSIDE_ADAPTER
    heads = [head for name in names for head in await store.heads(name)]
    found = {head.session_id: await store.read(head.adapter_id, head.session_id) for head in heads}
    assert heads
    assert [len(journal) for journal in found.values()] == [head.length for head in heads]
    return found


def test_no_fixture_was_changed_or_removed():
    lines = (FIXTURES / "SHA256SUMS").read_text().splitlines()
    files = [*DUMPS, *FIXTURES.rglob("*.answers")]
    assert set(lines) == {
        f"{sha256(file.read_bytes()).hexdigest()}  {file.relative_to(FIXTURES)}" for file in files
    }


@dumps("format2-release/*")
async def test_each_store_holds_every_type_of_record_of_format_2(store):
    stored = [json.loads(data) for each in (await journals(store)).values() for data in each]
    assert {record["type"] for record in stored} == set(FORMAT_2_TYPES.split())
    assert max(record.get("version", 0) for record in stored) == 2


@dumps(*RELEASES)
async def test_old_sessions_are_listed_under_their_principals(dump, store):
    heads = await store.heads(ADAPTER)
    async with running_shop(store) as shop:
        sessions = Sessions(shop.bus, ADAPTER)
        journal = await store.read(ADAPTER, "confirm")
        listed = {each.session_id: each for each in (await sessions.list(principal="Ada")).sessions}
        assert listed.keys() == {"confirm", "escalate", "defer"}
        assert listed["confirm"].title == 'pay {"tag": "confirm"}'
        by_object = (await sessions.list(principal={"user": "Ada"})).sessions
        adas = {"options", "fork", "attempted"} & {head.session_id for head in heads}
        assert {each.session_id for each in by_object} == adas
        assert len((await sessions.list()).sessions) == len(heads)
        assert await store.read(ADAPTER, "confirm") == journal
        for head in heads:
            await sessions.timeline(head.session_id)
        await sessions.delete("parent")
        assert len(await store.heads(ADAPTER)) == len(heads) - 2


@dumps(*RELEASES)
@pytest.mark.parametrize("running", [True, False])
async def test_old_sessions_have_no_tenant_and_can_be_moved_into_one(dump, store, running):
    async def ids(bus, tenant):
        listed = await Sessions(bus, ADAPTER).list(principal="Ada", tenant=tenant)
        return {each.session_id: each.updated_at for each in listed.sessions}

    before = await store.heads(ADAPTER, parked=True, tenant=None)
    assert before == await store.heads(ADAPTER, parked=True)
    async with running_shop(store) if running else serve_store(store) as host:
        bus = host.bus if running else host
        adas = await ids(bus, None)
        moved = await Sessions(bus, ADAPTER).set_tenant(principal="Ada", tenant="acme")
        assert moved == ["confirm", "defer", "escalate"]
        assert (await ids(bus, "acme"), await ids(bus, None)) == (adas, {})
    async with running_shop(store) as shop:
        asked = c.ListApprovals(adapter_id=ADAPTER, tenant="acme", session_id="confirm")
        [call] = (await shop.bus.request(asked)).approvals
        agent = await shop.open("confirm", principal="Ada", tenant="acme")
        assert (call.tenant, (await agent.resolve(call.approval_id, c.Allow())).outcome) == (
            "acme",
            "runs",
        )


def test_every_type_of_record_of_the_current_format_is_in_a_fixture():
    stored = set()
    for dump in FIXTURES.glob(f"format{records.VERSION}-*/*.sql"):
        with closing(sqlite3.connect(":memory:")) as db:
            db.executescript(dump.read_text())
            stored |= {
                json.loads(data)["type"] for [data] in db.execute("SELECT data FROM records")
            }
    assert stored == {cls.__struct_config__.tag for cls in get_args(records.Record)}


@dumps("*")
async def test_every_stored_field_is_read(store):
    for journal in (await journals(store)).values():
        for data in journal:
            again = records.encode(records.decode(data))
            assert not differences(json.loads(data), json.loads(again))


@dumps("fixtures/*/*")
async def test_the_answers_are_those_of_the_code_that_wrote_it(dump, store):
    expected = json.loads(dump.with_suffix(".answers").read_text())
    async with running_shop(store) as shop:
        assert not differences(expected, await shop.answers())
        assert not shop.model.requests
        assert not shop.paid


@dumps(*RELEASES)
async def test_parked_calls_of_every_kind_are_carried_on(store):
    async def result(session_id, text, decision=None, **start):
        agent = await shop.open(session_id, **start)
        if decision:
            [approval] = (await agent.wait(text)).approvals
            await agent.resolve(approval.approval_id, decision)
        [call] = (await agent.wait(text)).tool_calls
        return call.result

    async with running_shop(store) as shop:
        ada = {"principal": "Ada"}
        assert await result("confirm", 'pay {"tag": "confirm"}', c.Allow(), **ada) == "paid confirm"
        denied = await result("escalate", 'pay {"tag": "escalate"}', c.Deny("No."), **ada)
        assert denied == "The call was denied. No."
        assert await result("unknown", "hang", c.Result("it ran")) == "it ran"
        task = r'helper {"task": "pay {\"tag\": \"confirm\"}"}'
        assert await result("parent", task, c.Allow()) == "done"
        shop.delivered = True
        await shop.bus.request(c.SignalApprovals(adapter_id=ADAPTER, signal="delivered"))
        assert await result("defer", 'pay {"tag": "defer"}', **ada) == "paid defer"
        assert shop.paid == ["confirm", "confirm", "defer"]


@dumps(*RELEASES)
async def test_idle_sessions_go_on_with_what_they_had(store):
    async with running_shop(store) as shop:
        await (await shop.open("options", principal={"user": "Ada"})).ask("again")
        request = shop.model.requests[-1]
        assert (request.model, request.temperature, request.max_tokens) == ("other", 0.5, 99)
        assert request.json["reasoning"]["effort"] == "low"
        assert "Be brief." in request.system
        assert "Bill." in request.system
        assert set(request.tools) == {"pay", "transfer_to_desk"}

        assert (await (await shop.open("resumed")).ask("your answer")).output == {"fine": True}
        assert shop.model.requests[-1].messages[0].text == "****"

        # The history that overflowed is not sent whole again.
        await (await shop.open("failures")).ask("again")
        assert "one" not in [message.text for message in shop.model.requests[-1].messages]

        agent = await shop.open("tools")
        journal = map(json.loads, await store.read(ADAPTER, "tools"))
        [ref] = [record["sha256"][:12] for record in journal if record["type"] == "stored"]
        [call] = (await agent.ask(f'fetch_result {{"refs": ["{ref}#~lines=150:151"]}}')).tool_calls
        assert "line 150" in call.result


@dumps(*RELEASES)
async def test_each_session_keeps_its_history_and_takes_another_message(dump, store):
    answers = json.loads(dump.with_suffix(".answers").read_text())
    stored = await journals(store)
    async with running_shop(store) as shop:
        for head in await store.heads(ADAPTER):
            # A parked sub-agent is stopped when its task ends. A test above carries it on.
            if head.session_id.startswith("call_") and head.status == "paused":
                continue
            options = json.loads(stored[head.session_id][0])["options"]
            agent = await shop.open(head.session_id, principal=options.get("principal"))
            await agent.interrupt()
            if head.session_id == "stopped":
                with pytest.raises(
                    AgentError, match="frequency_penalty, presence_penalty, seed, stop"
                ):
                    await agent.ask("with the stored settings, which this API lacks")
                continue
            # The session "resumed" takes only JSON, which the model gives for this word.
            assert (await agent.ask("another answer")).outcome == "completed"
            assert shop.model.requests[-1].text == "another answer"
            old = answers[f"{head.session_id}: history"]["messages"]
            new = msgspec.to_builtins((await agent.history()).messages)
            assert not differences(old, new[: len(old)])
            journal = await store.read(ADAPTER, head.session_id)
            assert journal[: len(stored[head.session_id])] == stored[head.session_id]


@dumps("format2-release/*")
async def test_waiting_messages_run_in_order_with_their_own_options(store):
    async with running_shop(store) as shop:
        agent = await shop.open("waiting")
        [approval] = (await agent.history()).approvals
        await agent.resolve(approval.approval_id, c.Allow())
        assert (await agent.wait("third")).outcome == "completed"
        assert (await agent.wait("second")).output == {"fine": True}
        assert shop.paid == ["confirm", "third"]
        sent = [(r.text, r.temperature, r.max_tokens) for r in shop.model.requests]
        third = 'pay {"tag": "third"}', None, 77
        assert sent == [("hurry", None, 77), ("your answer", 0.25, 77), third, third]


@dumps("format2-release/*")
async def test_an_unfinished_turn_is_carried_on_and_then_the_message_behind_it(store):
    def finish(request):
        return "The end." if request.text == "hold" else respond(request)

    async with running_shop(store, BUSY_ADAPTER, finish) as shop:
        # No client asks for the session until the adapter has carried it on.
        await shop.model.wait_for(3)
        agent = await AgentClient.open(shop.bus, BUSY_ADAPTER, session_id="busy").__aenter__()
        assert (await agent.wait("after")).outcome == "completed"
        assert (await agent.wait("hold")).text == "The end."
        assert shop.paid == ["after"]


@dumps("format2-release/*")
async def test_background_and_external_calls_are_carried_on(store):
    async with running_shop(store) as shop:
        agent = await shop.open("background")
        approvals = {each.kind: each for each in (await agent.history()).approvals}
        await agent.resolve(approvals["external"].approval_id, c.Result("the lamp"))
        assert (await agent.wait("pick")).tool_calls[0].result == "the lamp"
        await agent.resolve(approvals["confirm"].approval_id, c.Allow())
        assert (await agent.wait(approvals["confirm"].tool_call_id)).outcome == "completed"
        assert shop.paid == ["later"]


@dumps("format2-release/*")
async def test_plans_summaries_and_withheld_images_still_apply(store):
    async with running_shop(store) as shop:
        agent = await shop.open("planned")
        [approval] = (await agent.history()).approvals
        await agent.resolve(approval.approval_id, c.Allow())
        await agent.wait('pay {"tag": "confirm"}')
        [request] = shop.model.requests
        assert (request.model, list(request.tools)) == ("priced", ["pay"])

        for session_id in "compacted", "compacted-fork":
            await (await shop.open(session_id)).ask("again")
            _summary, *rest = [message.text for message in shop.model.requests[-1].messages]
            assert rest == ["three", "done", "again"]

        # The model refuses this message if it is sent the image.
        asked = len(shop.model.requests)
        await (await shop.open("withheld")).ask("blind")
        assert len(shop.model.requests) == asked + 1


@dumps("format3-all/*")
async def test_a_kept_yes_still_counts_and_the_other_party_is_still_needed(store):
    async with running_shop(store) as shop:
        agent = await shop.open("two-parties")
        [approval] = (await agent.history()).approvals
        assert (approval.to, shop.paid) == ("legal", [])
        await agent.resolve(approval.approval_id, c.Allow())
        assert (await agent.wait('pay {"tag": "both"}')).outcome == "completed"
        assert shop.paid == ["both"]


@dumps("format3-all/*")
@pytest.mark.parametrize(("by_air", "outcome"), [(True, "completed"), (False, "paused")])
async def test_a_yes_is_for_the_schema_that_was_stored(store, by_air, outcome):
    async with running_shop(store) as shop, shipping(shop.bus, by_air):
        agent = await shop.open("changed-tool")
        [approval] = (await agent.history()).approvals
        await agent.resolve(approval.approval_id, c.Allow())
        assert (await agent.wait('ship {"tag": "confirm"}')).outcome == outcome


@dumps("format3-all/*")
async def test_a_direct_call_is_carried_on_and_its_id_runs_once(store):
    async with running_shop(store) as shop:
        agent = await shop.open("direct-calls")
        [approval] = (await agent.wait("waits")).approvals
        await agent.resolve(approval.approval_id, c.Allow())
        [call] = (await agent.call("pay", {"tag": "confirm"}, call_id="waits")).tool_calls
        assert (call.result, shop.paid) == ("paid confirm", ["confirm"])


@dumps("format3-all/*")
async def test_a_sub_agent_that_was_out_of_reach_is_stopped(store):
    [orphan] = (await store.head("calling", "out-of-reach")).orphans
    asked = asyncio.Queue()

    def stop(request):
        asked.put_nowait(request.agent_id)
        return c.Stopped(success=True)

    async with running_shop(store, "calling") as shop:
        shop.bus.handle(c.StopAgent, stop, adapter_id="far")
        assert await asked.get() == orphan


@dumps("format3-all/*")
async def test_an_outside_agent_has_what_it_saved_and_its_unknown_outcome(store):
    async with (
        running_shop(store) as shop,
        Adapter(shop.bus, Coder(), adapter_id=OUTSIDE_ADAPTER, store=shop.store),
        AgentClient.open(shop.bus, OUTSIDE_ADAPTER, session_id="outside-agent") as agent,
    ):
        [unknown] = (await agent.history()).approvals
        assert (unknown.kind, unknown.own.diffs[0].new_text) == ("outcome_unknown", "two")
        assert (await agent.ask("again")).text == "theirs"


@dumps("format3-all/*")
async def test_a_kept_audit_has_its_sub_agents_call(store):
    async with running_shop(store, "deleting") as shop:
        last = (await Sessions(shop.bus, "deleting").audit("kept"))[-1]
        assert (last.tool_name, last.status, last.subagent.name) == ("pay", "succeeded", "clerk")


@dumps("format3-all/*")
async def test_screened_messages_go_on_as_the_hook_left_them(store):
    async with running_shop(store) as shop:
        agent = await shop.open("screened")
        assert await shop.ask(agent, "rude") is None
        [approval] = (await agent.history()).approvals
        await agent.resolve(approval.approval_id, c.Allow())
        assert (await agent.wait("second ping")).text == "pong"
        assert shop.model.requests[-1].text == "****"
        assert "1234" not in str([each.text for each in shop.model.requests[-1].messages])


@dumps("format3-all/*")
async def test_a_session_has_its_own_options_over_those_of_todays_host(store):
    async with ScriptedModel(respond, dialect=Responses()) as model:
        given = {"context": {"left": 9, "coupon": 2, "release": "third"}, "store": store}
        endpoint = {"base_url": model.url, "api": "responses"}
        async with Assistant("third", name=HOSTED_ADAPTER, **given, **endpoint) as host:
            for session_id in "deployed", "deployed-fork":
                async with AgentClient.open(host.bus, host.name, session_id=session_id) as agent:
                    await agent.ask("again")
                    context = (await agent.history()).context
                assert context == {"left": 0, "mine": 1, "release": "third"}
                assert (model.requests[-1].model, model.requests[-1].max_tokens) == ("third", 7)


@dumps("format1.*")
async def test_a_parked_session_is_carried_on(dump, store, tmp_path, model, request):
    url = request.getfixturevalue("nats_url") if dump.suffix == ".json" else None
    site = Site(tmp_path, model.url, url)
    async with site.running() as app:
        [approval] = (await app.at_rest()).approvals
        agent = await app.open(principal="Ada")
        await agent.resolve(approval.approval_id, c.Allow())
        assert (await agent.wait("pay confirm")).outcome == "completed"
        history = (await agent.history()).messages
    said = [message.text for message in history if message.text]
    assert said == ["pay first", "done", "pay confirm", "done"]
    assert site.effects == ["confirm"]


@dumps("format1-all/*")
async def test_an_old_session_is_marked_before_its_first_new_record(store):
    async def added():
        journal = await store.read(ADAPTER, "fork", length)
        return [json.loads(data)["type"] for data in journal]

    length = (await store.head(ADAPTER, "fork")).length
    async with running_shop(store) as shop:
        agent = await shop.open("fork", principal={"user": "Ada"})
        await agent.history()
        assert await added() == ["upgraded", "loaded", "configured"]
        await agent.ask("one")
        await agent.ask("two")
    kinds = [kind for kind in await added() if kind != "loaded"]
    assert (kinds[:3], kinds.count("upgraded")) == (["upgraded", "configured", "accepted"], 1)


@dumps(*RELEASES)
async def test_loading_an_old_session_keeps_its_time_and_its_place_in_the_list(store):
    async def listed():
        found = (await Sessions(shop.bus, ADAPTER).list(status="idle")).sessions
        return [(each.session_id, each.updated_at) for each in found]

    for _ in range(2):  # The second load finds the records of the first.
        length = (await store.head(ADAPTER, "fork")).length
        async with running_shop(store) as shop:
            before = await listed()
            await shop.open("fork", principal={"user": "Ada"})
            assert await listed() == before
        head = await store.head(ADAPTER, "fork")
        assert (head.length > length, head.updated_at) == (True, dict(before)["fork"])


@dumps(*RELEASES)
async def test_an_old_sessions_messages_have_the_same_ids_at_each_read(store):
    async def ids():
        async with running_shop(store) as shop:
            answers = await shop.answers()
        histories = {key: each for key, each in answers.items() if key.endswith(": history")}
        return {key: [m["id"] for m in each["messages"]] for key, each in histories.items()}

    heads = await store.heads(ADAPTER)
    first = await ids()
    assert all(len(set(each)) == len(each) for each in first.values())
    assert first["confirm: history"][0] == 'pay {"tag": "confirm"}'
    assert (await ids(), await store.heads(ADAPTER)) == (first, heads)

    async with running_shop(store) as shop:
        await (await shop.open("tools")).ask("after the upgrade")
    assert (await ids())["tools: history"][:-2] == first["tools: history"]


@dumps(*RELEASES)
async def test_old_parked_sessions_of_every_kind_are_rewound(store):
    async with running_shop(store) as shop:
        ada = {"principal": "Ada"}
        parked = {"confirm": ada, "escalate": ada, "defer": ada, "unknown": {}, "parent": {}}
        for session_id, start in parked.items():
            agent = await shop.open(session_id, **start)
            history = await agent.history()
            assert history.status == "paused"
            await agent.rewind(history.messages[0].id)
            assert (await agent.wait(history.message_id)).outcome == "cancelled"
            await agent.ask("afresh")
            assert [message.text for message in shop.model.requests[-1].messages] == ["afresh"]
        left = (await shop.bus.request(c.ListApprovals(adapter_id=ADAPTER))).approvals
        [unknown] = [each for each in left if each.session_id == "unknown"]
        assert (unknown.kind, unknown.background) == ("outcome_unknown", True)
        [again] = (await (await shop.open("unknown")).ask("hang")).tool_calls
        assert "until an operator has settled" in again.result
        assert {each.session_id for each in left if each is not unknown} <= {
            "background",
            "planned",
            "upgraded",
            "waiting",
        }
        assert not shop.paid


@dumps("format1.*")
async def test_an_old_parked_session_is_rewound_and_then_compacted(
    dump, store, tmp_path, model, request
):
    url = request.getfixturevalue("nats_url") if dump.suffix == ".json" else None
    site = Site(tmp_path, model.url, url)
    async with site.running() as app:
        agent = await app.open(principal="Ada")
        before = await agent.history()
        assert before.status == "paused"
        await agent.rewind("pay confirm")
        await agent.ask("second thoughts")
        assert await agent.compact(keep=1) == "done"
    async with site.running() as app:
        agent = await app.open(principal="Ada")
        await agent.ask("after a restart")
        summary, *rest = [message.text for message in model.requests[-1].messages]
        assert ("pay first" in summary, rest) == (
            False,
            ["second thoughts", "done", "after a restart"],
        )
        after = (await agent.history()).messages
    assert [message.id for message in after[:4]] == [m.id for m in before.messages[:4]]
    assert (len(after), site.effects) == (8, [])


@dumps(*RELEASES)
async def test_old_calls_have_their_status(dump, store):
    async with running_shop(store) as shop:
        sessions, statuses = Sessions(shop.bus, ADAPTER), {}
        for head in await store.heads(ADAPTER):
            messages = (await sessions.history(head.session_id)).messages
            statuses[head.session_id] = [call.status for each in messages for call in each.calls]
        assert statuses["tools"][:3] == ["succeeded", "denied", "failed"]
        assert statuses["fork"] == statuses["options"] == ["failed", "succeeded"]
        assert (statuses["confirm"], statuses["unknown"]) == (["waiting"], ["unknown"])
        if dump.parent.name == "format2-release":
            assert statuses["branch"] == ["succeeded", "succeeded", "cancelled"]
