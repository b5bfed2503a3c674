import asyncio

import pytest

from makaio_adapters.bus.tasks import Tasks, background


async def test_a_failed_job_is_logged_and_the_others_run_until_the_block_ends(caplog):
    failed, ended = asyncio.Event(), []

    async def fail():
        failed.set()
        raise KeyError("lost")

    async def wait():
        try:
            await asyncio.Future()
        finally:
            ended.append(True)

    with pytest.raises(ZeroDivisionError):
        async with background(wait, fail):
            await failed.wait()
            assert "KeyError: 'lost'" in caplog.records[0].exception
            assert not ended
            raise ZeroDivisionError
    assert ended


async def test_a_spawned_task_that_fails_is_logged(caplog):
    async def fail():
        raise KeyError("lost")

    await asyncio.wait([Tasks().spawn(fail())])
    assert "KeyError: 'lost'" in caplog.records[0].exception


async def test_the_block_may_be_left_in_another_task():
    before, block = asyncio.all_tasks(), background(asyncio.Future)
    await asyncio.create_task(block.__aenter__())
    assert asyncio.all_tasks() != before
    await asyncio.create_task(block.__aexit__(None, None, None))
    assert asyncio.all_tasks() == before
