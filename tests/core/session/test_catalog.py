from makaio_adapters import Tool
from tests.core.rig import rig
from tests.tools.helpers import count_reads_per_step


async def test_each_schema_is_read_once_and_other_tasks_run_meanwhile(monkeypatch):
    reads = count_reads_per_step(monkeypatch, "makaio_adapters.core.session.catalog.for_providers")
    tools = [Tool.from_schema(name=name, input_schema={}, handler=repr) for name in "abcde"]
    async with rig("one", "two", tools=tools) as r, r.agent() as agent:
        await agent.ask("go")
        await agent.ask("again")
        assert list(r.model.requests[-1].tools) == list("abcde")
    assert reads == [1] * 5
