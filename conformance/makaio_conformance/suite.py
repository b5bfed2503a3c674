"""The adapter suite, as a pytest class."""

from typing import ClassVar, final

import pytest

from makaio_adapters.testing import AdapterTestConfig

from .case import Case
from .runner import cases_for, run_case
from .world import Endpoint


class AdapterSuite:
    """Subclass this as `TestSomething` and set `config`. It needs no plugin or setting.

    Override the `bus_url` fixture to run over a transport, and set `live` to use a real endpoint.
    """

    config: ClassVar[AdapterTestConfig]
    live: ClassVar[Endpoint | None] = None

    def __init_subclass__(cls) -> None:
        for name in ("test_case", "pytest_generate_tests"):
            if getattr(cls, name) is not getattr(AdapterSuite, name):
                raise TypeError(
                    f"{cls.__name__} overrides {name}. The cases cannot be replaced: "
                    "if the provider lacks a capability, leave it out of the config."
                )

    @pytest.fixture
    def bus_url(self) -> str | None:
        """Any transport's URL, to put it between the application and the adapter."""
        return None

    @final
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.function is not AdapterSuite.test_case:
            return
        if not isinstance(getattr(self, "config", None), AdapterTestConfig):
            raise TypeError(f"Set {type(self).__name__}.config to an AdapterTestConfig.")
        metafunc.parametrize("case", cases_for(self.live), ids=lambda case: case.name)

    @final
    def test_case(self, case: Case, bus_url: str | None) -> None:
        result = run_case(case, self.config, bus_url=bus_url, live=self.live)
        if result.status == "skipped":
            pytest.skip(result.detail)
        if result.status == "failed":
            pytest.fail(result.detail, pytrace=False)
