"""A head that a newer release wrote."""

import sqlite3
from contextlib import closing
from zlib import crc32

import pytest

from makaio_adapters.stores import SqliteStore, StoreError
from tests.stores.helpers import approvals, head, ids, opened


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"length"', b'"legalHold":true,"length"'),
        (b'"toolName"', b'"legalHold":true,"toolName"'),
        (b'"confirm"', b'"vote"'),
    ],
)
async def test_an_unknown_field_or_kind_refuses_only_its_session(tmp_path, old, new):
    async with opened(SqliteStore(tmp_path / "s.db")) as store:
        for name in "new", "old":
            await store.append(head(name, 1, approvals=approvals(1)), [b"x"])
        with closing(sqlite3.connect(store.path)) as db, db:
            [data] = db.execute("SELECT data FROM heads WHERE session = 'new'").fetchone()
            data = data.replace(old, new)
            query = "UPDATE heads SET data = ?, crc = ? WHERE session = 'new'"
            db.execute(query, (data, crc32(data)))
        with pytest.raises(StoreError, match="written by a newer release") as caught:
            await store.head("one", "new")
        assert "delete" not in str(caught.value)
        assert await ids(store) == ["old"]
