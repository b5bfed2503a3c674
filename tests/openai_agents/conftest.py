import agents
import pytest


@pytest.fixture(autouse=True)
def no_uploads(monkeypatch):
    """Without processors nothing can be uploaded. The variable is for child processes."""
    agents.set_trace_processors([])
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
