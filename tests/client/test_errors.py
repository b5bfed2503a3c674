"""Every exported error survives pickling, as task queues and process pools need."""

import pickle
import pkgutil
from importlib import import_module

import pytest

import makaio_adapters
from makaio_adapters import AgentError, Reply
from makaio_adapters.core import ProviderError
from makaio_contracts import TokenUsage

PACKAGES = "makaio_adapters", "makaio_contracts", "makaio_conformance"
REPLY = Reply(message_id="m", outcome="error", output=None, usage=TokenUsage(1))
MADE = {
    AgentError: lambda: AgentError("auth", "Why.", REPLY),
    ProviderError: lambda: ProviderError("auth", "Why.", retry=True, retry_after=2),
}


def exported_errors():
    inner = [f"makaio_adapters.{m.name}" for m in pkgutil.iter_modules(makaio_adapters.__path__)]
    modules = map(import_module, [*PACKAGES, *inner])
    found = [getattr(m, name) for m in modules for name in getattr(m, "__all__", ())]
    errors = {each for each in found if isinstance(each, type) and issubclass(each, Exception)}
    return sorted(errors, key=repr)


@pytest.mark.parametrize("kind", exported_errors())
def test_an_exported_error_can_be_pickled(kind):
    error = MADE.get(kind, lambda: kind("code", "Why."))()
    error.add_note("A note.")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))
