"""An agent's process: what it inherits, how it fails, and that nothing of it is left."""

import asyncio
import os
import signal
import sys

import psutil
import pytest
from acp import connect_to_agent

from makaio_adapters.acp.process import AgentProcess
from makaio_adapters.core import ProviderError

PRELUDE = """
import json, os, signal, subprocess, sys, time
def say(**params): print(json.dumps({"method": "said", "params": params}), flush=True)
"""
# Its commands: one in its group, one in a session of its own, and an orphan that ignores SIGTERM.
TREE = """
plain = subprocess.Popen(["sleep", "300"])
apart = subprocess.Popen(["sleep", "300"], start_new_session=True)
orphan = subprocess.check_output(
    ["sh", "-c", "%s sleep 300 >/dev/null & echo $!"], start_new_session=True
)
say(pids=[os.getppid(), os.getpid(), plain.pid, apart.pid, int(orphan)])
time.sleep(300)
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has subreapers.")


def python(code):
    return [sys.executable, "-S", "-c", PRELUDE + code]


async def failure(code, **options):
    process = await AgentProcess.start(python(code), cwd=".", **options)
    while await process.receive():
        pass
    assert not psutil.pid_exists(process.pid)
    return str(await process.error())


def alive(processes):
    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [each for each in processes if runs(each)]


async def until_gone(processes):
    async with asyncio.timeout(30):
        while alive(processes):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def tree(trap=""):
    process = await AgentProcess.start(python(TREE % trap), cwd=".")
    return process, [*map(psutil.Process, (await process.receive())["params"]["pids"])]


async def test_the_packages_connection_speaks_through_it():
    code = """
request = json.loads(input())
print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": {"protocolVersion": 1}}))
input()
sys.exit("out of luck")
"""
    process = await AgentProcess.start(python(code), cwd=".", env={"PYTHONUNBUFFERED": "1"})
    connection = connect_to_agent(object(), process)
    assert (await connection.initialize(protocol_version=1)).protocol_version == 1
    with pytest.raises(ConnectionError):
        await connection.new_session(cwd="/", mcp_servers=[])
    await connection.close()
    assert str(await process.error()).endswith("code 1. The end of its stderr:\nout of luck")


async def test_it_inherits_only_basics_and_env(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "ours")
    code = "say(env=dict(os.environ), cwd=os.getcwd())"
    process = await AgentProcess.start(python(code), cwd=tmp_path, env={"GIVEN": "yes"})
    said = (await process.receive())["params"]
    await process.close()
    assert "OPENAI_API_KEY" not in said["env"]
    assert (said["env"]["GIVEN"], said["env"]["PATH"]) == ("yes", os.environ["PATH"])
    assert said["cwd"] == str(tmp_path.resolve())


@pytest.mark.parametrize(
    ("command", "cwd", "named"),
    [("no-such-agent", ".", "no-such-agent"), ("sh", "/no/such/folder", "/no/such/folder")],
)
async def test_what_is_missing_is_named(command, cwd, named):
    with pytest.raises(ProviderError, match=f"could not be started: .*No such file.*{named}"):
        await AgentProcess.start([command], cwd=cwd)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("sys.exit(3)", "exited with code 3"),
        ("os.kill(os.getpid(), 9)", "was ended by signal 9"),
        ("print('Welcome!', flush=True); time.sleep(300)", "not JSON: 'Welcome!'"),
        ("print('Usage: agent', end='')", "not JSON: 'Usage: agent'"),
        ("os.write(1, b'\\xff\\xfe\\xfd\\n'); time.sleep(300)", "not JSON"),
        ("print('[' * 100000, flush=True); time.sleep(300)", "not JSON"),
        ("print('{}', flush=True); time.sleep(300)", "not JSON-RPC: '{}'"),
        ("while True: os.write(1, b'x' * 65536)", "a line of more than 16 MiB"),
        ("while True: os.write(1, b'\\n' * 999)", "more than 200,000 lines"),
        ('while True: os.write(1, b\'{"method":"a"}\\n\' * 999)', "more than 200,000 lines"),
        ("while True: say(text='x' * 4_000_000)", "stdout with more than 128 MiB"),
        ("while True: os.write(2, b'last words' * 999)", "stderr with more than 16 MiB"),
        ('print(\'{"method":"a","id":1}\\n\' * 300, flush=True); input()', "256 requests open"),
        pytest.param("os.close(1); time.sleep(300)", "closed its stdout", marks=pytest.mark.slow),
    ],
)
async def test_a_failure_has_its_cause_and_the_end_of_stderr(code, cause):
    message = await failure(f"os.write(2, b'early' + b'.' * 99999 + b'last words')\n{code}")
    assert cause in message
    assert "last words" in message
    assert "early" not in message
    assert len(message) < 2000


async def test_the_limits_count_from_the_last_request():
    code = "while input(): os.write(1, b'\\n' * 150_000); say()"
    process = await AgentProcess.start(python(code), cwd=".")
    for n in range(3):
        await process.send({"id": n, "method": "more"})
        assert await process.receive()
    await process.close()


async def test_an_agent_that_reads_nothing_can_be_ended_with_a_cause():
    process = await AgentProcess.start(python("time.sleep(300)"), cwd=".")
    await process.send({"id": 1, "method": "big", "params": "x" * 1_000_000})
    error = await process.error("sent nothing for 1 second", "timeout")
    assert (error.category, str(error).endswith("sent nothing for 1 second.")) == ("timeout", True)


async def test_secrets_are_blanked():
    env = {"ODD": "hunter2-hunter2", "CONFIG": '{"apiKey": "sk-inner-1"}', "DB": "x://u:pw-pw-pw@h"}
    code = """
print("hunter2-hunter2 sk-inner-1 pw-pw-pw session-token", file=sys.stderr)
print("." * 190 + "hunter2-hunter2")
"""
    message = await failure(code, env=env, secrets=["session-token"])
    assert message.endswith("\n" + " ".join(["[redacted]"] * 4))
    assert "hunter" not in message


async def test_a_secret_that_the_tail_cuts_is_not_shown_in_part():
    code = "sys.stderr.write(os.environ['KEY'] * 99 + '!')"
    message = await failure(code, env={"KEY": "Z" + "q" * 700})
    assert message.endswith("[redacted]!")
    assert "qq" not in message


@linux
async def test_closing_ends_the_whole_tree():
    process, processes = await tree("trap '' TERM;")
    assert alive(processes) == processes
    await process.close()
    assert not alive(processes)


@linux
@pytest.mark.parametrize(("whom", "sent"), [(1, signal.SIGKILL), (0, signal.SIGTERM)])
async def test_the_tree_ends_with_the_agent_or_the_supervisor(whom, sent):
    process, processes = await tree()
    processes[whom].send_signal(sent)
    assert await process.receive() is None
    assert not alive(processes)


async def test_a_killed_supervisor_is_reported_and_the_agents_group_is_ended():
    code = "say(pid=os.getppid()); time.sleep(300)"
    process = await AgentProcess.start(python(code), cwd=".")
    agent = psutil.Process(process.pid)
    os.kill((await process.receive())["params"]["pid"], signal.SIGKILL)
    assert await process.receive() is None
    assert "may still run" in str(await process.error())
    await until_gone([agent])


async def test_a_cancelled_start_leaves_nothing():
    before = psutil.Process().children(recursive=True)
    starting = asyncio.create_task(AgentProcess.start(["sleep", "300"], cwd="."))
    await asyncio.sleep(0)
    starting.cancel()
    await asyncio.wait([starting])
    assert set(psutil.Process().children(recursive=True)) <= set(before)


@linux
@pytest.mark.processes
@pytest.mark.parametrize("how", ["kill", "kill the group", "kill, with a fork alive", "return"])
async def test_nothing_outlives_our_process(how):
    code = f"""
import asyncio, os, sys
from makaio_adapters.acp.process import AgentProcess
async def main():
    process = await AgentProcess.start({python(TREE % "")!r}, cwd=".")
    pids = (await process.receive())["params"]["pids"]
    if {"fork" in how} and not os.fork():
        os.read(0, 1)
        os._exit(0)
    print(*pids, flush=True)
    sys.stdin.read()
asyncio.run(main())
"""
    # Not the process's own pipe, which asyncio would close at its death and so end the fork.
    reading, writing = os.pipe()
    ours = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, stdin=reading, stdout=-1, start_new_session=True
    )
    os.close(reading)
    with os.fdopen(writing) as stdin:
        processes = [psutil.Process(int(pid)) for pid in (await ours.stdout.readline()).split()]
        assert len(alive(processes)) == 5
        if how == "return":
            stdin.close()
        else:
            (os.killpg if "group" in how else os.kill)(ours.pid, signal.SIGKILL)
        await until_gone(processes)
    await ours.communicate()
