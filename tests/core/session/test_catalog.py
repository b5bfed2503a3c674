import msgspec
import pytest

from makaio_adapters import Tool, Toolset
from makaio_adapters.anthropic.request import Writer as MessagesWriter
from makaio_adapters.core import Entry, ModelRequest, ToolSpec
from makaio_adapters.openai.chat_request import ChatWriter
from makaio_adapters.openai.presets import COMPATIBLE
from makaio_adapters.openai.responses_request import ResponsesWriter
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


def described(name, description):
    return Tool.from_schema(name=name, description=description, input_schema={}, handler=repr)


def offered(r):
    functions = [tool["function"] for tool in r.model.requests[-1].json["tools"]]
    return {function["name"]: function["description"] for function in functions}


async def test_only_a_tool_that_has_changed_is_read_again(monkeypatch):
    reads = count_reads_per_step(monkeypatch, "makaio_adapters.core.session.catalog.for_providers")
    async with rig(lambda _: "ok", tools=[described("kept", "Same.")]) as r, r.agent() as agent:
        for version in ("Old.", "New."):
            async with Toolset(r.bus, [described("other", version)], name="more"):
                await agent.ask("go")
            assert offered(r) == {"kept": "Same.", "other": version}
        async with r.agent(allowed_tools=["kept"]) as narrow:
            await narrow.ask("go")
        assert offered(r) == {"kept": "Same."}
    assert sum(reads) == 3


@pytest.mark.parametrize(
    "versions",
    [({"a": {"const": 1}}, {"a": {"const": True}}), ({"a": {}, "b": {}}, {"b": {}, "a": {}})],
    ids=["1 and true", "order"],
)
async def test_a_change_that_python_calls_equal_reaches_the_model(versions):
    async with rig(lambda _: "ok") as r, r.agent() as agent:
        for properties in versions:
            schema = {"type": "object", "properties": properties}
            tool = Tool.from_schema(name="pick", input_schema=schema, handler=repr)
            async with Toolset(r.bus, [tool], name="more"):
                await agent.ask("go")
            sent = r.model.requests[-1].json["tools"][-1]["function"]["parameters"]
            assert repr(sent["properties"]) == repr(properties)


async def test_a_messages_tools_are_read_again_only_if_they_differ(monkeypatch):
    reads = count_reads_per_step(monkeypatch, "makaio_adapters.core.session.catalog.for_providers")
    async with rig(lambda _: "ok") as r, r.agent() as agent:
        for version in ("One", "One", "Two"):
            description = f"{version} of {agent.agent_id}"
            await agent.ask("go", external_tools=[{"name": "pick", "description": description}])
            assert offered(r) == {"pick": description}
    assert sum(reads) == 2


@pytest.mark.parametrize(
    "body",
    [
        ChatWriter(COMPATIBLE, "chat", {}).body,
        ResponsesWriter(COMPATIBLE, "responses", {}).body,
        lambda request: MessagesWriter("messages", {}, []).body(request, frozenset()),
    ],
    ids=["chat", "responses", "messages"],
)
def test_a_tool_is_encoded_for_its_first_request_only(body):
    schema = {"title": "first"}
    request = ModelRequest(model="m", history=[Entry.user("Hi")], tools=[ToolSpec("a", "", schema)])
    body(request)
    schema["title"] = "second"
    again = body(
        msgspec.structs.replace(request, tools=[ToolSpec("b", "", schema), *request.tools])
    )
    assert again.index(b'"second"') < again.index(b'"first"')
