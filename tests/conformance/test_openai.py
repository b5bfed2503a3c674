import pytest

from makaio_conformance import AdapterSuite, create_test_config
from tests.nats import NatsServer


@pytest.mark.core_cases
class TestChatCompletions(AdapterSuite):
    config = create_test_config()


class TestResponses(AdapterSuite):
    config = create_test_config("responses")


class TestChatCompletionsOverNats(AdapterSuite):
    config = create_test_config()

    @pytest.fixture(autouse=True)
    def no_wait_for_toolsets(self, monkeypatch):
        """A case's toolset starts after both buses listen, so the wait would find nothing."""
        monkeypatch.setattr("makaio_adapters.tools.registry.PROBE_SECONDS", 0)

    @pytest.fixture(scope="class")
    @staticmethod
    def bus_url(tmp_path_factory):
        with NatsServer(tmp_path_factory.mktemp("nats")) as server:
            yield server.url
