"""`makaio demo`, as a process."""

import os
import re
import signal
import socket
import subprocess

import httpx2
import pytest

from makaio_adapters.demo.script import SUGGESTIONS

pytestmark = pytest.mark.processes

THREAD = "/agents/support/threads/t"


def connect(process):
    """A client with the address and the token that the demo printed, and all that it printed."""
    said = ""
    while "Ctrl-C" not in said:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        said += line
    url, token = re.search(r"Open (http://127\.0\.0\.1:\d+)/console/#token=(\S+)", said).groups()
    return httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}), said


def ask(http, text):
    return http.post(f"{THREAD}/messages?wait=true", json={"message": text}, timeout=60).json()


def test_with_no_key_the_model_is_scripted_and_ctrl_c_ends_it_in_mid_answer(child):
    process = child("demo", "--port", "0")
    http, said = connect(process)
    with http:
        assert "text/html" in http.get("/console/").headers["content-type"]
        description = http.get("/agents").json()["agents"][0]["description"]
        for text in (said, description):
            assert "The model is scripted" in text and SUGGESTIONS in text

        ask(http, "Refund the kettle.")
        [approval] = http.get("/approvals").json()["approvals"]
        path = f"/agents/support/approvals/{approval['approvalId']}"
        with http.stream("GET", f"{THREAD}/events", timeout=60) as events:
            assert http.post(path, json={"action": "allow"}).is_success
            lines = events.iter_lines()
            assert "event: agent.message_delta" in lines
            process.send_signal(signal.SIGINT)
            assert process.communicate() == ("", "")
    assert process.returncode == 0


@pytest.mark.parametrize("chosen_by", ["key", "flags"])
def test_a_key_or_flags_choose_a_real_model(child, model, monkeypatch, chosen_by):
    monkeypatch.setenv("OPENAI_API_KEY" if chosen_by == "key" else "MY_KEY", "sk-1")
    flags = ["--model", "big", "--base-url", model.url, "--api-key-env", "MY_KEY"]
    monkeypatch.setenv("OPENAI_MODEL", "big" if chosen_by == "key" else "other")
    model.add("Hello.")
    http, said = connect(child("demo", "--port", "0", *flags * (chosen_by == "flags")))
    with http:
        assert ask(http, "Hi")["result"]["message"] == "Hello."
    [request] = model.requests
    assert "The model is big." in said and request.model == "big"
    assert request.headers["Authorization"] == "Bearer sk-1" and "refund" in request.tools


def test_a_hosted_model_with_no_key_is_refused_at_once(makaio):
    result = makaio("demo", "--port", 0, "--model", "gpt-4.1")
    assert (result.status, result.out) == (2, "") and "OPENAI_API_KEY" in result.err


def test_a_port_in_use_is_named(makaio):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = makaio("demo", "--port", port)
    assert (result.status, result.out) == (1, "")
    assert f"127.0.0.1:{port}. The port is in use" in result.err


def test_the_wheel_says_what_to_install_and_then_runs_it(wheel_env, tmp_path):
    command = [wheel_env.path / "bin/makaio", "demo", "--port", "0"]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1 and "pip install 'makaio-adapters[http]'" in refused.stderr

    # Other tests share the wheel's environment, so the extra goes beside it.
    extra = tmp_path / "extra"
    wheel_env.install("--target", extra, "pyjwt", "starlette", "uvicorn")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(extra)}, **pipes) as process:
        try:
            http, _ = connect(process)
            with http:
                assert http.get("/", follow_redirects=True).url.path == "/console/"
                assert "<title>" in http.get("/console/").text
                assert "Desk lamp" in ask(http, "What have I ordered?")["result"]["message"]
        finally:
            process.kill()
