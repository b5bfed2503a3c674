import time
from secrets import token_hex

import pytest

from makaio_adapters.stores import JetStreamStore, PostgresStore, SqliteStore
from makaio_adapters.testing import ScriptedModel
from tests.crash.fixtures.dumps import load_database, load_schema, load_stream
from tests.crash.fixtures.shop import ADAPTER
from tests.crash.rig import STORES, Site, respond
from tests.nats import NatsServer


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture
async def model():
    """Leaving it fails the test if any request's history was one that a provider would refuse."""
    async with ScriptedModel(respond) as model:
        yield model


@pytest.fixture(params=STORES)
def store_kind(request):
    return request.param


@pytest.fixture
def new_site(request, store_kind, tmp_path, model):
    server = {"jetstream": "server", "postgres": "postgres"}.get(store_kind)
    store_url = server and request.getfixturevalue(server).url

    def new_site():
        name = f"s{token_hex(4)}"
        (tmp_path / name).mkdir()
        return Site(tmp_path / name, model.url, store_url, name)

    return new_site


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
async def store(dump, tmp_path, request, monkeypatch):
    """The dump in a real store, with the clock set to 5 s after it was written: nothing expires."""
    if dump.suffix == ".sql":
        load_database(tmp_path / "sessions.db", dump.read_text())
        store = SqliteStore(tmp_path / "sessions.db")
    elif dump.suffix == ".pgsql":
        url, schema = request.getfixturevalue("postgres").url, f"s{token_hex(4)}"
        await load_schema(url, schema, dump.read_text())
        store = PostgresStore(url, schema=schema)
    else:
        url = request.getfixturevalue("nats_url")
        await load_stream(url, dump.read_text())
        store = JetStreamStore(url)
    await store.open()
    written_ms = max(head.updated_at for head in await store.heads(ADAPTER))
    clock, elapsed_ns = time.time_ns, time.time_ns() - (written_ms + 5000) * 10**6
    monkeypatch.setattr(time, "time_ns", lambda: clock() - elapsed_ns)
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
    yield store
    await store.close()
