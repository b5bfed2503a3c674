"""The chat, through a real pseudo-terminal. Each test is a long visit, as a start is costly."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from makaio_adapters.testing import Answer, Call, Cut, Fail, Hold, Thought
from makaio_contracts import TokenUsage
from tests.cli.conftest import manifest, paid

pytestmark = pytest.mark.processes

CTRL_C, CTRL_D, CTRL_U, UP = "\x03", "\x04", "\x15", "\x1b[A"
ASKS = "[e]dit:"
HOSTILE = "a\x1b]0;title\x07b\x1b[2Jc\x9b31md\u202ee&#x202e;f [red]g[/red] List<T>"


def test_a_conversation(terminal, model, portal):
    agents = [{"agent_id": "billing", "instructions": "You bill."}]
    chat = terminal("run", manifest({"role": "You greet.", "odd\x1b[2J": 1}, sub_agents=agents))
    hold = Hold()
    parts = Thought("Pondering."), "# Title\n\nSome **bo", "ld** text\n\n1. one\n", hold, "2. two"
    model.add(Answer(*parts, usage=TokenUsage(1200, 0, 34, 0, 1234)))
    chat.type("Hello")
    chat.see("1 one")  # While the model is still writing.
    portal.call(hold.release)
    chat.see("1,200 tokens in, 34 out")
    assert "Some bold text\n\n 1 one\n 2 two\n" in chat.text
    assert "\x1b[1mbold\x1b[0m" in chat.raw
    assert "\x1b[2;3mPondering." in chat.raw
    assert "Not enforced: spec.odd." in chat.text

    model.add(Answer(Thought(HOSTILE), HOSTILE, " [link](http://127.0.0.1/)"))
    chat.answer(">", UP + "\r")
    chat.see("abcdef [red]g[/red] List<T> link (http://127.0.0.1/)")
    assert model.requests[-1].text == "Hello"
    assert not any(each in chat.raw for each in ("\x1b]", "\x1b[2J", "\x9b", "\u202e"))

    model.add(Answer("Half an ans", Hold()))
    chat.type("Go on")
    chat.see("Half an ans")
    chat.child.send(CTRL_C)
    chat.see("Half an ans\n\nInterrupted.")

    model.add(Fail("auth", "Bad key."), Answer("Dropped words", Cut()), "Second try.")
    chat.type("Fail")
    chat.see("Bad key.")
    chat.type("Retry")
    chat.see("Second try.")
    assert "Dropped words" not in chat.text

    chat.answer(">", "never sent" + CTRL_C)
    chat.type("/help")
    chat.see("Start a new session.")
    chat.type("/agent")
    chat.see("* agent\n  billing")
    chat.type("/agent billing")
    model.add("Billed.", "Fresh.")
    chat.type("My invoice")
    chat.see("Billed.")
    assert model.requests[-1].system == "You bill."
    chat.type("/new")
    chat.type("Who am I?")
    chat.see("Fresh.")
    assert (len(model.requests[-1].messages), model.requests[-1].system) == (1, "You greet.")
    chat.type("quit")
    assert chat.wait() == 0
    assert "+My invoice" in Path("data/makaio/history").read_text()


def test_approvals_in_place_and_after_leaving(terminal, model, makaio, portal):
    args = "run", "--tools", "tools.py", "--session", "till"
    chat = terminal(*args)
    hold = Hold()
    model.add(Call("look", {"what": HOSTILE}), Answer(hold, Call("pay", {"amount": 1})), "First.")
    # Neither what follows the message nor what is typed during the turn answers a question.
    chat.type("Pay\ry")
    portal.call(hold.reached)
    chat.child.send("always\r")
    chat.see("always")
    portal.call(hold.release)
    chat.answer(ASKS, "perhaps\r")
    assert paid() == []
    chat.answer(ASKS, "y\r")
    chat.see("First.")
    assert '? pay {"amount": 1}' in chat.text
    assert "? look" not in chat.text
    assert "✓ pay (0." in chat.text
    assert "looking abcde" in chat.text
    assert "child abcde" in chat.text
    assert "\x1b]" not in chat.raw

    model.add(Answer(Call("pay", {"amount": 2}), Call("pay", {"amount": 3})), "Second.")
    chat.type("Twice")
    chat.answer(ASKS, "no, too much\r")
    for edit in ("{", '{"amount": "lots"}', '{"amount": 4}'):
        chat.answer(ASKS, "e\r")
        chat.answer('Arguments: {"amount": 3}', CTRL_U + edit + "\r")
    chat.see("Second.")
    assert "too much" in model.requests[-1].results[0]
    assert paid() == ["1", "4"]

    model.add(Call("wipe"), Call("wipe"), Call("pay", {"amount": 5}), Call("pay", {"amount": 6}))
    chat.type("Wipe")
    chat.answer(ASKS, "a\r")
    chat.answer(ASKS, CTRL_C)
    chat.see("Interrupted.")
    assert (chat.text.count("? wipe"), chat.text.count("✓ wipe")) == (1, 2)
    chat.type("Later")
    chat.answer(ASKS, CTRL_D)
    assert chat.wait() == 0
    assert "--session till" in chat.text

    [parked] = makaio("approvals", "list", "--json").json
    assert parked["approvalId"] in makaio("approvals", "list").out
    offline = makaio("approvals", "approve", parked["approvalId"])
    assert (offline.status, "--session till" in offline.err) == (1, True)
    model.add("Unrelated.")
    assert makaio("run", "--tools", "tools.py", "--yes", "-m", "Hi").out == "Unrelated.\n"
    toolless = makaio("run", "--session", "till", "--yes")
    assert (toolless.status, "needs pay" in toolless.err) == (2, True)
    unattended = makaio(*args, "-m", "And then?")
    assert (unattended.status, "was not sent" in unattended.err) == (3, True)
    assert paid() == ["1", "4"]

    model.add("Third.")
    assert makaio(*args, "--yes").out == "Third.\n"
    assert paid() == ["1", "4", "6"]
    assert "allow    ada" in makaio("audit", "till").out


def test_a_call_cut_off_by_a_signal_is_put_to_the_person(terminal, child, model, makaio, home):
    args = "run", "--tools", "tools.py", "--session", "till", "--yes"
    (home / "stall").touch()
    model.add(Call("pay", {"amount": 7}), "Settled.")
    first = child(*args, "-v", "-m", "Pay")
    assert any("→ pay" in line for line in first.stderr)
    rival = makaio(*args, "-m", "Me too")
    assert (rival.status, "Another makaio run" in rival.err) == (1, True)
    assert makaio("sessions", "delete", "till").status == 1
    first.send_signal(signal.SIGTERM)
    assert first.wait() == 143
    (home / "stall").unlink()

    chat = terminal(*args)
    chat.answer("[l]eave it:", "h\r")
    chat.answer("Its result: Done.", "\r")
    chat.see("Settled.")
    assert (paid(), model.requests[-1].results) == (["7"], ["Done."])
    chat.answer(">", CTRL_D)
    assert chat.wait() == 0


def test_the_screenshot_script_draws_a_real_run(home):
    script = Path(__file__).parents[3] / "docs/screenshot.py"
    made = subprocess.run([sys.executable, script, "run.svg"], capture_output=True, text=True)
    assert "Refunded 14.50 euros." in made.stdout, made.stderr
    assert "Middlemarch" in (home / "run.svg").read_text()


SCREENED = """
import asyncio
from makaio_adapters import Assistant, Hooks, Reject

async def screen(ctx, message):
    if message.text == "hang":
        print("The hook hangs.", flush=True)
        await asyncio.Event().wait()
    return Reject("Not that.") if message.text == "bad" else message.text.upper()

support = Assistant("m", hooks=Hooks(before_turn=screen))
"""


def test_a_chat_goes_on_after_before_turn_hangs_or_rejects(terminal, model):
    Path("app.py").write_text(SCREENED)
    chat = terminal("run", "app.py:support")
    chat.type("hang")
    chat.see("The hook hangs.")
    chat.child.send(CTRL_C)
    chat.see("Interrupted.")
    chat.type("bad")
    chat.see("Not that.")
    model.add("Heard.")
    chat.type("good")
    chat.see("Heard.")
    assert [each.text for each in model.requests[0].messages] == ["GOOD"]
