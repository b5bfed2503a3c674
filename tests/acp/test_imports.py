"""The adapter is an example of a `Driver`, so it uses only what the core exports."""

from pathlib import Path

from makaio_adapters import acp
from tests.conformance.test_public_names import private_names


def test_it_imports_no_private_name_of_the_core():
    files = Path(acp.__file__).parent.rglob("*.py")
    private = [each for file in files for each in private_names(file.read_text())]
    assert [each for each in private if each[0].startswith("makaio_adapters.core")] == []
