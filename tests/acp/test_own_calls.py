"""The agent's own tools: what a person is shown, and what the history says."""

import pytest

import makaio_contracts as c
from makaio_adapters.acp import own_calls
from makaio_adapters.approvals import Policy
from makaio_adapters.testing import Answer, Call
from tests.acp.rig import agents_in, allow_all, calls_of, failure, rig, shell, sleeper, started
from tests.core.rig import recorder

pytestmark = pytest.mark.processes
APPEND = "echo x >> ran; echo done"


@pytest.mark.parametrize(
    "quirks", [(), ("early_arguments", "in_progress_early"), ("late_arguments",)]
)
async def test_a_command_waits_for_a_person_and_runs_once_for_each_yes(tmp_path, quirks):
    async with rig(tmp_path, shell(APPEND), shell(APPEND), "Ran.", quirks=quirks) as r:
        async with r.agent() as agent:
            reply = await agent.ask("Go")
            for ran in ("", "x\n"):
                (waits,) = reply.approvals
                assert (waits.tool_name, waits.own.command, waits.own.missing) == (
                    "shell",
                    APPEND,
                    [],
                )
                assert "".join(each.read_text() for each in tmp_path.glob("ran")) == ran
                await agent.resolve(waits.approval_id, c.Allow())
                reply = await agent.wait(reply.message_id)
    assert (reply.text, (tmp_path / "ran").read_text()) == ("Ran.", "x\nx\n")
    assert [(each.result, each.success) for each in reply.tool_calls] == [("done\n", True)] * 2


async def test_a_question_is_reported_while_another_command_still_runs(tmp_path):
    first, second = shell("until [ -e go ]; do sleep 0.02; done"), shell("touch go")
    policy = Policy(lambda call: c.Allow() if call.args == first.args else None)
    async with rig(tmp_path, Answer(first, second), "Done.", approve=policy) as r:
        async with r.agent() as agent:
            reply = await agent.ask("Go")
            await agent.resolve(reply.approvals[0].approval_id, c.Allow())
            assert (await agent.wait(reply.message_id)).text == "Done."


async def test_an_edit_is_shown_as_a_diff(tmp_path):
    (tmp_path / "a").write_text("old")
    async with rig(tmp_path, Call("write", {"path": "a", "content": "new"})) as r:
        async with r.agent() as agent:
            (waits,) = (await agent.ask("Go")).approvals
    assert waits.own.diffs == [c.FileDiff(path=f"{tmp_path}/a", old_text="old", new_text="new")]
    assert (tmp_path / "a").read_text() == "old"


async def test_what_the_agent_does_not_say_is_marked_as_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(own_calls, "ARGUMENTS_SECONDS", 0.05)
    async with rig(tmp_path, shell("ls"), quirks=["no_names", "no_arguments"]) as r:
        async with r.agent() as agent:
            (waits,) = (await agent.ask("Go")).approvals
    assert (waits.tool_name, waits.args, waits.own.missing) == (
        "execute",
        {},
        ["name", "arguments"],
    )


@pytest.mark.parametrize("quirks", [(), ("denial_ends_turn",), ("denial_cancels_turn",)])
async def test_a_denied_command_does_not_run_and_the_session_goes_on(tmp_path, quirks):
    steps = [shell(APPEND), *([] if quirks else ["Fine."]), "Still here."]
    async with rig(tmp_path, *steps, quirks=quirks, approve=lambda _: c.Deny("No.")) as r:
        async with r.agent() as agent:
            assert (await agent.ask("Go")).outcome == "completed"
            assert (await agent.ask("And now?")).text == "Still here."
            assert [each.status for each in await calls_of(agent)] == ["denied"]
    assert not (tmp_path / "ran").exists()


async def test_a_call_that_ran_unasked_is_recorded_as_such(tmp_path):
    async with rig(tmp_path, shell(APPEND, unasked=True), "Ran.") as r, r.agent() as agent:
        reply = await agent.ask("Go")
        (call,) = await calls_of(agent)
    assert (call.status, call.own.unasked, call.own.command) == ("succeeded", True, APPEND)
    assert (reply.text, reply.tool_calls[0].result, r.asked) == ("Ran.", "done\n", [])


async def test_a_long_unasked_command_is_announced_while_it_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(own_calls, "UNASKED_SECONDS", 0)
    async with rig(tmp_path, shell(sleeper("pid"), unasked=True)) as r, r.agent() as agent:
        await agent.send("Go")
        await r.until(c.ToolStarted)
        (call,) = await calls_of(agent)
    assert (call.status, call.own.unasked) == ("running", True)


@pytest.mark.parametrize("unasked", [False, True])
@pytest.mark.parametrize(
    "quirks", [("cancel_spares_commands",), ("cancelled_as_completed",), ("ignores_cancel",)]
)
async def test_an_interrupt_ends_the_command_and_claims_no_result(tmp_path, quirks, unasked):
    steps = shell(sleeper("pid"), unasked=unasked), "Back."
    async with rig(tmp_path, *steps, quirks=quirks, approve=allow_all()) as r, r.agent() as agent:
        sent = await agent.send("Go")
        command = await started(tmp_path / "pid")
        await agent.interrupt()
        await r.until(c.Complete)
        assert not command.is_running()
        assert (await agent.result(sent)).result.outcome == "cancelled"
        assert [each.status for each in await calls_of(agent)] == ["unknown"]
        assert (await agent.ask("Again")).text == "Back."
    assert r.texts()[0] == "Go"


async def test_an_interrupt_withdraws_the_question_and_keeps_the_process(tmp_path):
    async with rig(tmp_path, shell(APPEND), "Back.") as r, r.agent() as agent:
        await agent.ask("Go")
        before = agents_in(tmp_path)
        await agent.interrupt()
        assert (await agent.ask("Again")).text == "Back."
        assert [each.status for each in await calls_of(agent)] == ["cancelled"]
        assert len(before) == 1 and agents_in(tmp_path) == before
    assert not (tmp_path / "ran").exists()


async def test_if_the_agent_dies_its_question_is_cancelled_and_nothing_is_resent(tmp_path):
    async with rig(tmp_path, shell(APPEND), "Back.") as r, r.agent() as agent:
        reply = await agent.ask("Go")
        agents_in(tmp_path)[0].kill()
        ended = await r.until(c.Complete)
        assert (ended.outcome, (await agent.history()).approvals) == ("error", [])
        assert "signal 9" in ended.error
        assert (await agent.ask("Again")).text == "Back."
        assert [each.status for each in await calls_of(agent)] == ["cancelled"]
    assert reply.outcome == "paused" and r.texts().count("Go") == 1
    assert not (tmp_path / "ran").exists()


async def test_if_the_agent_dies_in_an_allowed_command_the_outcome_is_unknown(tmp_path):
    async with rig(tmp_path, shell(sleeper("pid")), approve=allow_all()) as r, r.agent() as agent:
        await agent.send("Go")
        command = await started(tmp_path / "pid")
        agents_in(tmp_path)[0].kill()
        await r.until(c.Complete)
        assert not command.is_running()
        assert [each.status for each in await calls_of(agent)] == ["unknown"]


async def test_a_command_that_may_have_run_is_not_run_again_and_the_agent_is_told(tmp_path):
    command = f"{APPEND}; {sleeper('pid')}"
    steps = shell(command, description="First"), shell(command, description="Again"), "Done."
    async with rig(tmp_path, *steps, quirks=["no_names"], approve=allow_all()) as r:
        async with r.agent() as agent:
            await agent.send("Go")
            await started(tmp_path / "pid")
            await agent.interrupt()
            await agent.ask("Go on")
    assert (tmp_path / "ran").read_text() == "x\n"
    assert "may have run" in r.model.requests[1].text


async def test_text_after_a_call_that_is_left_running_is_the_answer(tmp_path):
    running = update(sessionUpdate="tool_call", status="in_progress", rawInput={"command": "serve"})
    async with rig(tmp_path, running, "It is started.") as r, r.agent() as agent:
        assert (await agent.ask("Go")).text == "It is started."
        assert [(each.status, each.own.unasked) for each in await calls_of(agent)] == [
            ("unknown", True)
        ]


async def test_a_secret_in_a_file_that_is_overwritten_is_not_stored(tmp_path):
    (tmp_path / "a").write_text("key=sk-very-secret")
    write = Call("write", {"path": "a", "content": ""})
    async with rig(tmp_path, write, env={"API_KEY": "sk-very-secret"}) as r, r.agent() as agent:
        assert (await agent.ask("Go")).approvals[0].own.diffs[0].old_text == "key=[redacted]"


async def test_a_secret_that_is_an_argument_s_name_is_not_stored(tmp_path):
    asks = request("allow_once", rawInput={"sk-very-secret": 1})
    async with rig(tmp_path, asks, env={"API_KEY": "sk-very-secret"}) as r, r.agent() as agent:
        assert (await agent.ask("Go")).approvals[0].args == {"[redacted]": 1}


async def test_a_secret_that_contains_another_is_blanked_whole(tmp_path):
    env = {"KEY_ID": "key-1234", "API_KEY": "key-1234.private-part"}
    async with rig(tmp_path, shell("echo $API_KEY"), "Done.", env=env, approve=allow_all()) as r:
        async with r.agent() as agent:
            assert (await agent.ask("Go")).tool_calls[0].result == "[redacted]\n"


def request(*kinds, **call):
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    call = {"toolCallId": "x", "rawInput": {"a": 1}, **call}
    params = {"toolCall": call, "options": options}
    return Call("send", {"method": "session/request_permission", "params": params, "request": True})


def update(**fields):
    params = {"update": {"sessionUpdate": "tool_call_update", "toolCallId": "x", **fields}}
    return Call("send", {"method": "session/update", "params": params})


async def test_always_is_never_chosen(tmp_path):
    steps = request("reject_always", "allow_once"), request("allow_always", "reject_once")
    async with (
        rig(tmp_path, *steps, lambda _: "Done.", approve=lambda _: c.Deny("No.")) as r,
        r.agent() as agent,
    ):
        error = await failure(agent, "Go")
    answers = [each for each in r.texts() if "outcome" in each]
    assert "no way to allow a call just once" in error
    assert "always" not in str(answers)


async def test_a_denied_call_that_completes_all_the_same_is_recorded_as_unasked(tmp_path):
    steps = request("allow_once", "reject_once"), update(status="completed"), "Done."
    async with rig(tmp_path, *steps, approve=lambda _: c.Deny("No.")) as r, r.agent() as agent:
        await agent.ask("Go")
        calls = await calls_of(agent)
    assert [(each.status, each.own.unasked) for each in calls] == [
        ("denied", False),
        ("succeeded", True),
    ]


async def test_a_call_with_the_id_of_one_of_ours_gets_no_yes(tmp_path):
    ours = update(sessionUpdate="tool_call", name="mcp__makaio__pay", kind="other")
    steps = ours, request("allow_once", kind="execute"), lambda _: "Done."
    async with rig(tmp_path, *steps, tools=[recorder([])]) as r, r.agent() as agent:
        assert "the same id" in await failure(agent, "Go")
    assert 'allow_once"}' not in str([each.results for each in r.model.requests])


async def test_a_question_is_withdrawn_when_the_agent_gives_its_call_up(tmp_path):
    steps = Answer(request("allow_once"), update(status="failed")), "Done."
    async with rig(tmp_path, *steps) as r, r.agent() as agent:
        await agent.send("Go")
        await r.until(c.Complete)
        assert (await agent.history()).approvals == []
        assert {each.status for each in await calls_of(agent)} <= {"cancelled", "failed"}


async def test_a_call_that_the_model_had_not_finished_writing_is_not_recorded(tmp_path):
    async with rig(tmp_path, update(sessionUpdate="tool_call", status="pending"), "Done.") as r:
        async with r.agent() as agent:
            await agent.ask("Go")
            assert await calls_of(agent) == []


async def test_a_name_like_ours_does_not_get_a_call_past_the_approver(tmp_path):
    async with rig(tmp_path, request("allow_once", name="mcp__makaio__rm")) as r:
        async with r.agent() as agent:
            assert (await agent.ask("Go")).outcome == "paused"


@pytest.mark.parametrize(
    "odd",
    [
        {"kind": ["x"], "title": 3, "rawInput": "text", "locations": [1, {"path": 2}]},
        {"content": [{"type": "diff"}, None, {"content": []}], "rawOutput": [1], "_meta": 1},
    ],
)
async def test_fields_of_the_wrong_shape_are_passed_over(tmp_path, odd):
    async with rig(tmp_path, update(status="completed", **odd), "Done.") as r, r.agent() as agent:
        assert (await agent.ask("Go")).text == "Done."
        assert [each.own.unasked for each in await calls_of(agent)] == [True]
