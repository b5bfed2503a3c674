"""The pool bounds real processes, and closes only idle ones."""

import asyncio

import psutil
import pytest

from makaio_adapters.acp.process import AgentProcess, ProcessPool
from makaio_adapters.core import ProviderError


def cat():
    return AgentProcess.start(["cat"], cwd=".")


@pytest.fixture
async def pools():
    made = []

    def make(max_processes, idle_timeout=300, wait_timeout=60):
        made.append(ProcessPool(max_processes, idle_timeout, wait_timeout))
        return made[-1]

    yield make
    for pool in made:
        await pool.close()


async def turn(pool, session, start=cat):
    async with pool.use(session, start) as process:
        return process


async def test_a_session_keeps_its_process_until_it_dies(pools):
    pool = pools(1)
    first = await turn(pool, "a")
    assert await turn(pool, "a") is first
    psutil.Process(first.pid).kill()
    assert await first.receive() is None
    assert (await turn(pool, "a")).running


async def test_the_longest_idle_process_is_gone_before_another_starts(pools):
    pool = pools(2, wait_timeout=0)
    a, b, _ = [await turn(pool, each) for each in "aba"]

    def start():
        assert not psutil.pid_exists(b.pid)
        return cat()

    await turn(pool, "c", start)
    assert a.running


async def test_only_an_idle_process_times_out(pools):
    pool = pools(2, idle_timeout=0)
    async with pool.use("busy", cat) as busy:
        assert await (await turn(pool, "idle")).receive() is None
        assert busy.running


async def test_a_session_waits_for_a_place_and_fails_clearly_after_the_limit(pools):
    pool = pools(1, wait_timeout=0.01)
    async with pool.use("a", cat) as busy:
        with pytest.raises(
            ProviderError, match=r"came free in 0\.01 seconds.*max_processes"
        ) as caught:
            await turn(pool, "b")
        assert (caught.value.category, busy.running) == ("limit", True)
    assert (await turn(pool, "b")).running


async def test_many_sessions_take_turns_within_the_bound(pools):
    pool, started = pools(2), []

    async def start():
        started.append(await cat())
        assert sum(psutil.pid_exists(each.pid) for each in started) <= 2
        return started[-1]

    await asyncio.gather(*(turn(pool, str(n), start) for n in range(6)))
    assert len(started) == 6


async def test_a_failed_start_and_a_cancelled_wait_take_no_place(pools):
    pool = pools(1)
    with pytest.raises(ProviderError, match="could not be started"):
        await turn(pool, "a", lambda: AgentProcess.start(["no-such-agent"], cwd="."))
    async with pool.use("a", cat):
        waiting = asyncio.create_task(turn(pool, "b"))
        await asyncio.sleep(0)
        waiting.cancel()
    assert (await turn(pool, "c")).running


async def test_closing_ends_busy_processes_and_starts_no_more(pools):
    pool = pools(1)
    async with pool.use("a", cat) as busy:
        waiting = asyncio.create_task(turn(pool, "b"))
        await pool.close()
        assert not psutil.pid_exists(busy.pid)
    with pytest.raises(ProviderError, match="was stopped"):
        await waiting
