"""`Assistant` for code that is not async, and for callers on several threads and loops."""

import asyncio
import gc
import signal
import sys
import threading
from contextvars import ContextVar

import openai
import pytest

import makaio_contracts as c
from makaio_adapters import Assistant, BusError
from makaio_adapters.assistant.blocking import on_demand
from makaio_adapters.stores import make_store
from makaio_adapters.testing import Answer, Call, Hold, ScriptedModel
from tests.core.rig import recorder

tenant = ContextVar("tenant", default="nobody")
in_thread = asyncio.to_thread


def echo(request):
    return request.text


def whose() -> str:
    return tenant.get()


def call_then_report(request):
    return request.results[0] if request.results else Call("whose")


async def test_threads_and_loops_share_a_conversation_and_each_has_its_own_context():
    async with ScriptedModel(call_then_report) as model:
        assistant = Assistant("m", [whose], base_url=model.url)
        together = threading.Barrier(4)

        def ask(name):
            tenant.set(name)
            together.wait()
            if name in "ab":
                return {assistant.ask_sync("go").text for _ in range(6)}
            return {asyncio.run(assistant.ask("go")).text for _ in range(6)}

        assert await asyncio.gather(*(in_thread(ask, n) for n in "abcd")) == [{n} for n in "abcd"]
        assert len(model.requests[-1].messages) == 24 * 4 - 1
        assistant.close()


async def test_a_callers_own_client_serves_many_calls_and_assistants():
    async with ScriptedModel(echo) as model:
        client = openai.AsyncOpenAI(base_url=model.url, api_key="test")
        for _ in range(2):
            assistant = Assistant("m", client=client)
            assert (await in_thread(assistant.ask_sync, "a")).text == "a"
            assert (await assistant.ask("b")).text == "b"
            assistant.close()
        async with assistant, assistant.stream("c") as events:
            assert (await anext(events)).message_id
            assert [event async for event in events][-1].message == "c"
        await in_thread(assistant.run_sync, client.close())
        assistant.close()


@pytest.mark.parametrize("ending", ["close", "collection", "idleness"])
async def test_the_connection_is_kept_between_calls_until(ending, monkeypatch):
    async with ScriptedModel(echo) as model:
        assistant = Assistant("m", base_url=model.url)
        await in_thread(assistant.ask_sync, "a")
        assert model.open_connections == 1
        if ending == "idleness":
            monkeypatch.setattr(on_demand, "KEEP_SECONDS", 0.01)
        await in_thread(assistant.ask_sync, "b")
        if ending == "close":
            assistant.close()
        elif ending == "collection":
            del assistant
            gc.collect()
        await model.until(lambda: not model.open_connections, timeout=10)


async def test_an_awaited_call_runs_its_tools_on_the_callers_loop_and_so_does_an_entered_one():
    loops = []

    async def where() -> None:
        loops.append(asyncio.get_running_loop())

    async with ScriptedModel(*[Call("where"), "ok"] * 3) as model:
        assistant = Assistant("m", [where], base_url=model.url)
        await in_thread(assistant.ask_sync, "a")
        await assistant.ask("b")
        async with assistant:
            await in_thread(assistant.ask_sync, "c")
            with pytest.raises(RuntimeError, match="`await` it here"):
                assistant.ask_sync("d")
    assert [loop is asyncio.get_running_loop() for loop in loops] == [False, True, True]


async def test_a_blocking_stream_and_a_blocking_resolve():
    steps = Answer("a", "b"), Answer("x", Hold()), Call("pay", {"amount": 1}), "paid"
    async with ScriptedModel(*steps) as model:
        assistant = Assistant("m", [recorder([], requires_approval=True)], base_url=model.url)

        def script():
            with assistant.stream_sync("go") as events:
                assert [e.text for e in events if isinstance(e, c.MessageDelta)] == ["a", "b"]
            with assistant.stream_sync("left early") as events:
                next(event for event in events if isinstance(event, c.MessageDelta))
            paused = assistant.ask_sync("pay")
            answer = assistant.resolve(paused, paused.approvals[0].approval_id, c.Allow())
            return assistant.run_sync(answer).text

        assert await in_thread(script) == "paid"
        assistant.close()


async def test_a_tool_may_block_on_another_assistant_and_not_on_its_own():
    async def other() -> str:
        return inner.ask_sync("inner").text

    def own() -> str:
        return outer.ask_sync("again").text

    async with ScriptedModel(Call("other"), "inner", Call("own"), "ok") as model:
        inner = Assistant("m", base_url=model.url)
        outer = Assistant("m", [other, own], base_url=model.url)
        first, second = (await in_thread(outer.ask_sync, "go")).tool_calls
        assert first.result == "inner" and "cannot wait for it" in second.result
        inner.close(), outer.close()


def test_a_failed_start_is_raised_at_each_call():
    assistant = Assistant("m", base_url="http://127.0.0.1:1", reasoning_effort=5)
    for _ in range(2):
        with pytest.raises(BusError, match="reasoningEffort"):
            assistant.ask_sync("go")
    assistant.close()


async def start(model, code):
    prelude = """
import os, sys, threading
from makaio_adapters import Assistant
assistant = Assistant("m", base_url=sys.argv[1])
"""
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    # From 3.12 on, Python warns of every fork of a process that has threads.
    quiet = "-Wignore:This process:DeprecationWarning"
    command = [sys.executable, quiet, "-c", prelude + code, model.url]
    return await asyncio.create_subprocess_exec(*command, **pipes)


async def printed(process):
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()
    return output.decode().split()


@pytest.mark.processes
async def test_ctrl_c_interrupts_the_turn_and_close_ends_the_thread():
    code = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    assistant.ask_sync("a")
except KeyboardInterrupt:
    print(assistant.ask_sync("b").text)
assistant.close()
print(*[thread.name for thread in threading.enumerate()])
"""
    hold = Hold()
    async with ScriptedModel(Answer("x", hold), echo) as model:
        process = await start(model, code)
        await hold.reached()
        process.send_signal(signal.SIGINT)
        assert await printed(process) == ["b", "MainThread"]


@pytest.mark.processes
async def test_a_forked_child_carries_on_its_copy_and_both_exit_without_a_word():
    code = """
assistant.ask_sync("a")
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
print(assistant.ask_sync("parent" if child else "child").text)
"""
    async with ScriptedModel(echo) as model:
        assert await printed(await start(model, code)) == ["child", "parent"]
    assert [len(request.messages) for request in model.requests] == [1, 3, 3]


async def test_a_call_within_a_forwarded_stream_is_served_while_the_entering_loop_leaves():
    inside, leaving = threading.Event(), threading.Event()

    def script():
        with assistant.stream_sync("a") as events:
            list(events)
            inside.set()
            leaving.wait()
            return assistant.ask_sync("b").text

    async with ScriptedModel(echo) as model:
        async with Assistant("m", base_url=model.url) as assistant:
            guest = asyncio.create_task(in_thread(script))
            await in_thread(inside.wait)
            asyncio.get_running_loop().call_soon(leaving.set)
        assert await guest == "b"
        assistant.close()


@pytest.mark.processes
async def test_the_interpreters_exit_closes_a_durable_store(tmp_path):
    url = f"sqlite:///{tmp_path}/s.db"
    code = f"""
assistant = Assistant("m", base_url=sys.argv[1], store={url!r})
print(assistant.ask_sync("a").text)
"""
    async with ScriptedModel(echo) as model:
        assert await printed(await start(model, code)) == ["a"]
    await (store := make_store(url)).open()
    try:
        assert [head.owner for head in await store.heads("assistant")] == [None]
    finally:
        await store.close()


@pytest.mark.processes
async def test_a_child_forked_during_a_call_does_not_run_that_turn_again():
    code = """
running, forked = threading.Event(), threading.Event()
def slow() -> None:
    running.set()
    forked.wait()
assistant = Assistant("m", [slow], base_url=sys.argv[1])
(asking := threading.Thread(target=assistant.ask_sync, args=["a"])).start()
running.wait()
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
    forked.set()
    asking.join()
else:
    print(assistant.ask_sync("child").text, flush=True)
    os._exit(0)
"""
    async with ScriptedModel(Call("slow"), echo) as model:
        assert await printed(await start(model, code)) == ["child"]
    assert [len(request.messages) for request in model.requests] == [1, 1, 3]
