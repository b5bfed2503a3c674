import logging

import pytest
import structlog

from makaio_adapters import AgentError
from makaio_adapters.log import logger
from tests.core.rig import rig


async def fail_a_turn(monkeypatch):
    async with rig() as r, r.agent() as agent:
        monkeypatch.setattr(
            "makaio_adapters.core.model.send_request.build_request", lambda *_: 1 / 0
        )
        with pytest.raises(AgentError):
            await agent.ask("Hello.")
    return agent


async def test_ids_are_attributes_of_the_log_record(caplog, monkeypatch):
    agent = await fail_a_turn(monkeypatch)
    [record] = caplog.records
    assert (record.name, record.levelno) == ("makaio_adapters", logging.ERROR)
    assert (record.agent_id, record.session_id) == (agent.agent_id, agent.session_id)
    assert "ZeroDivisionError" in record.exception


async def test_an_applications_processors_are_used(caplog, monkeypatch):
    seen = structlog.testing.LogCapture()
    structlog.configure(processors=[seen])
    try:
        agent = await fail_a_turn(monkeypatch)
    finally:
        structlog.reset_defaults()
    [entry] = seen.entries
    assert (entry["event"], entry["agent_id"]) == ("A turn failed unexpectedly", agent.agent_id)
    assert not caplog.records


def test_a_field_cannot_forge_a_line_or_clash_with_the_record(caplog):
    logger(name="a\nERROR b").warning("Seen", args="%s")
    [record] = caplog.records
    assert record.getMessage() == "Seen name='a\\nERROR b' args='%s'"
    assert (record.name, record.name_) == ("makaio_adapters", "a\nERROR b")
