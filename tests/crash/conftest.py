from secrets import token_hex

import pytest

from makaio_adapters.testing import ScriptedModel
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
