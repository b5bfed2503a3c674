import asyncio
import sqlite3
import sys
import threading
from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from makaio_adapters.stores import SqliteStore, StoreError
from makaio_adapters.stores.sqlite import rebuilds
from makaio_conformance import StoreSuite
from tests.stores.helpers import approvals, disk_of, head, ids, opened, park_and_answer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sessions.db"


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


class TestSqliteStore(StoreSuite):
    @pytest.fixture
    def new_store(self, path):
        return lambda: SqliteStore(path)


async def test_the_files_are_private(tmp_path):
    async with opened(SqliteStore(tmp_path / "new" / "sessions.db")) as store:
        await store.append(head("s", 1), [b"x"])
        modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.rglob("*")}
    files = "sessions.db", "sessions.db-wal", "sessions.db-shm"
    assert modes == {"new": 0o700} | dict.fromkeys(files, 0o600)


async def test_a_deleted_session_leaves_no_text_behind(path):
    async with opened(SqliteStore(path)) as store:
        parked = [replace(each, prompt="private") for each in approvals(20)]
        await store.append(head("s", 1, approvals=parked), [b"private" * 2000])
        await store.delete("one", "s")
    assert [b"private" in file.read_bytes() for file in path.parent.iterdir()] == [False]


@pytest.mark.parametrize("by", ["closing", "another process's lease"])
async def test_one_rebuild_serves_many_deletes(path, by, monkeypatch):
    def rebuilt():
        with closing(sqlite3.connect(path)) as db:
            return db.execute("PRAGMA schema_version").fetchone()[0] - created

    async with opened(SqliteStore(path)) as store:
        created = 0
        created = rebuilt()
        await store.append(head("other", 1), [b"x" * 2**20])
        for name in "abc":
            await store.append(head(name, 1), [b"private"])
            await store.delete_journal(head(name, 1))
        await store.lease("replica", 2**50)
        assert rebuilt() == 0
        if by != "closing":
            monkeypatch.setattr(rebuilds, "REBUILD_AFTER_SECONDS", 0)
            async with opened(SqliteStore(path)) as other:
                for _ in range(2):
                    await other.lease("other", 2**50)
                    assert rebuilt() == 1
    assert rebuilt() == 1


async def test_appends_that_wait_together_share_a_commit(path):
    async with opened(SqliteStore(path, timeout=60)) as store:
        with closing(sqlite3.connect(path)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            appends = asyncio.gather(*(store.append(head(str(n), 1), [b"x"]) for n in range(200)))
            # Neither the loop nor a read waits for the lock.
            assert await ids(store) == []
            assert store._writer._thread._work_queue.qsize() <= 1
        await appends
        assert len(await ids(store)) == 200
        # Every commit adds pages to the log.
        assert path.with_name("sessions.db-wal").stat().st_size < 100 * 4096


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts the bytes written.")
async def test_bytes_written_follow_the_number_of_parked_calls(path):
    async def written(count):
        before = psutil.Process().io_counters().write_chars
        await park_and_answer([store], count)
        return psutil.Process().io_counters().write_chars - before

    async with opened(SqliteStore(path)) as store:
        assert await written(200) < 15 * await written(20)


async def test_a_file_of_the_first_release_gains_what_it_lacks(path):
    async with opened(SqliteStore(path)) as store:
        await store.append(head("open", 1), [b"x"])
        await store.append(head("stopped", 1, status="closed"), [b"x"])
    sql(path, "DROP INDEX by_unstopped; DROP TRIGGER delete_edits; DROP TABLE edits")
    async with opened(store):
        assert await ids(store, unstopped=True) == ["open"]
        await store.append(parked := head("open", 2, approvals=approvals(20)), [b"x"])
        assert await store.head("one", "open") == parked


async def test_lost_approvals_are_damage_until_the_next_append(path):
    async with opened(SqliteStore(path)) as store:
        await store.append(head("s", 1, approvals=approvals(20)), [b"x"])
        await store.append(head("s", 2, approvals=approvals(21)), [b"x"])
        sql(path, "DELETE FROM edits WHERE position = 1")
        with pytest.raises(StoreError, match="Session 's' is damaged: its approvals"):
            await store.head("one", "s")
        await store.append(parked := head("s", 3, approvals=approvals(21)), [b"x"])
        assert await store.head("one", "s") == parked


async def test_a_session_can_be_deleted_when_no_file_can_grow(path):
    async with opened(SqliteStore(path)) as store:
        await store.append(head("s", 1), [b"x" * 20_000])
        with disk_of(1_000_000):
            with pytest.raises(StoreError, match="full"):
                for length in range(1, 1000):
                    await store.append(head("filler", length), [b"x" * 5000])
            assert await store.delete("one", "s")


async def test_a_loop_that_ended_does_not_hold_up_its_commits_other_writes(path):
    async def abandon():
        append = asyncio.create_task(store.append(head("abandoned", 1), [b"x"]))
        await asyncio.sleep(0)
        append.cancel()

    async with opened(SqliteStore(path)) as store:
        busy = threading.Event()
        store._writer._thread.submit(busy.wait)
        await asyncio.to_thread(asyncio.run, abandon())
        append = asyncio.create_task(store.append(head("s", 1), [b"x"]))
        await asyncio.sleep(0)
        busy.set()
        await asyncio.wait_for(append, 30)


async def test_a_locked_database_is_an_error_until_it_is_free(path):
    async with opened(SqliteStore(path, timeout=0.05)) as store:
        with closing(sqlite3.connect(path)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="locked by another program"):
                await store.append(head("s", 1), [b"x"])
        await store.append(head("s", 1), [b"x"])


async def test_a_record_too_big_for_the_disk_fails_alone(path):
    async with opened(SqliteStore(path, timeout=60)) as store:
        with disk_of(2_000_000):
            with closing(sqlite3.connect(path)) as rival:
                rival.execute("BEGIN IMMEDIATE")
                sizes = {"a": 1, "b": 1, "big": 3_000_000, "c": 1}
                appends = [store.append(head(s, 1), [b"x" * size]) for s, size in sizes.items()]
                outcomes = asyncio.gather(*appends, return_exceptions=True)
                await ids(store)
            a, b, big, c = await outcomes
        assert [a, b, c] == [None] * 3
        assert isinstance(big, StoreError)
        assert "full" in str(big)
        assert await ids(store) == ["a", "b", "c"]
        await store.append(head("big", 1), [b"x" * 3_000_000])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE customers (name)", "belongs to another program"),
        ("PRAGMA application_id = 0x4D4B494F; PRAGMA user_version = 2", "format 2.*Upgrade"),
        (None, "damaged, or is not a SQLite file"),
    ],
)
async def test_a_file_that_is_not_ours_is_refused_and_untouched(path, script, message):
    sql(path, script) if script else path.write_bytes(b"some notes\n" * 100)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        await SqliteStore(path).open()
    assert path.read_bytes() == before


async def test_a_path_that_cannot_be_a_file_is_named(path):
    path.touch()
    for wrong in path.parent, path / "below.db":
        with pytest.raises(StoreError, match=wrong.name):
            await SqliteStore(wrong).open()


async def test_a_truncated_file_is_called_damaged(path):
    async with opened(SqliteStore(path)) as store:
        await store.append(head("s", 1), [b"x" * 100_000])
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(StoreError, match="is damaged"):
        async with opened(store):
            await store.read("one", "s")


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE records SET data = 'amount 900' WHERE session = 'b' AND position = 0",
        "UPDATE records SET data = CAST(x'ff' AS TEXT) WHERE session = 'b'",
        "DELETE FROM records WHERE session = 'b' AND position = 1",
    ],
)
async def test_damaged_records_fail_one_session(path, damage):
    async with opened(SqliteStore(path)) as store:
        for name in "ab":
            await store.append(head(name, 2), [b"amount 100", b"x"])
        sql(path, damage)
        with pytest.raises(StoreError, match="Session 'b' is damaged"):
            await store.read("one", "b")
        assert await store.read("one", "a") == [b"amount 100", b"x"]


async def test_a_damaged_head_is_left_out_of_lists_and_can_be_deleted(path, caplog):
    async with opened(SqliteStore(path)) as store:
        for name in "a", "broken", "c":
            await store.append(head(name, 1), [b"x"])
        sql(path, "UPDATE heads SET data = replace(data, 'idle', 'idly') WHERE session = 'broken'")
        with pytest.raises(StoreError, match="Session 'broken' is damaged"):
            await store.head("one", "broken")
        assert await ids(store, limit=2) == await ids(store) == ["a", "c"]
        assert len(caplog.records) == 1
        assert await store.delete("one", "broken")


_COUNTER = """
import asyncio, sys
from makaio_adapters.stores import ConflictError, SqliteStore
from tests.stores.helpers import head, opened

async def main(path, name):
    print(flush=True)
    input()
    async with opened(SqliteStore(path, timeout=60)) as store:
        for n in range(40):
            while True:
                length = len(await store.read("one", "s"))
                try:
                    await store.append(head("s", length + 1), [f"{name} {n}".encode()])
                    break
                except ConflictError:
                    pass

asyncio.run(main(*sys.argv[1:]))
"""


async def test_processes_create_and_share_one_file(path, pytestconfig):
    options = {"stdin": -1, "stdout": -1, "cwd": pytestconfig.rootpath}
    writers = [
        await asyncio.create_subprocess_exec(sys.executable, "-c", _COUNTER, path, name, **options)
        for name in "abc"
    ]
    for writer in writers:
        await writer.stdout.readline()
    await asyncio.gather(*(writer.communicate(b"\n") for writer in writers))
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    async with opened(SqliteStore(path)) as store:
        records = await store.read("one", "s")
    assert sorted(records) == sorted(f"{name} {n}".encode() for name in "abc" for n in range(40))
