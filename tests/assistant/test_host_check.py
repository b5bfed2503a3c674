"""The host checks an answer of the assistant's type, whoever started the turn."""

import json
from contextvars import ContextVar

import httpx2
import pytest
from pydantic import BaseModel, field_validator

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Assistant, Hooks, Respond
from makaio_adapters.gateway import Caller, Gateway, Tokens
from makaio_adapters.testing import Call, Hold, ScriptedModel

BAD, GOOD, BUG = '{"sql": "DROP TABLE t"}', '{"sql": "SELECT 1"}', '{"sql": "secret"}'
LIMITED = {"sql": "SELECT 1 LIMIT 9"}
USER = ContextVar("user", default=None)


class Query(BaseModel):
    sql: str

    @field_validator("sql")
    @classmethod
    def reads(cls, sql):
        if sql.startswith("DROP"):
            raise ValueError("Only read.")
        return sql


def limit(query):
    if query.sql == "secret":
        raise KeyError(query.sql)
    return Query(sql=f"{query.sql} LIMIT 9")


def pay() -> str:
    return "Paid."


def later(call):
    return c.Allow() if call.confirmed else c.Confirm("Sure?", background=True)


def analyst(model, *tools, **options):
    return Assistant("m", tools, output_type=Query, validate=limit, base_url=model.url, **options)


def plain_client(assistant):
    return AgentClient.open(
        assistant.bus, assistant.name, session_id="s", **assistant.start_options()
    )


HI = {"role": "user", "content": "Hi"}
PART = {"type": "text", "text": "Hi"}
REQUESTS = [
    ("/agents/a/threads/t/messages?wait=true", {"message": "Hi"}),
    ("/v1/chat/completions", {"model": "a", "messages": [HI]}),
    ("/v1/chat/completions", {"model": "a", "messages": [HI], "stream": True}),
    ("/v1/responses", {"model": "a", "input": "Hi", "stream": True}),
    ("/agents/a/ag-ui", {"threadId": "t", "runId": "r", "messages": [HI | {"id": "m"}]}),
    ("/agents/a/ai-sdk", {"id": "t", "messages": [{"id": "m", "role": "user", "parts": [PART]}]}),
]


@pytest.mark.parametrize(("path", "body"), REQUESTS)
@pytest.mark.parametrize("script", [(BAD, GOOD), (BAD, BAD, BAD), (BUG,)])
async def test_the_gateway_shows_only_what_passed(path, body, script):
    async with (
        ScriptedModel(*script) as model,
        Gateway({"a": analyst(model)}, auth=Tokens({"t": Caller("ann")})) as gateway,
        httpx2.AsyncClient(transport=httpx2.ASGITransport(gateway)) as http,
    ):
        headers = {"Authorization": "Bearer t"}
        said = (await http.post(f"http://127.0.0.1{path}", json=body, headers=headers)).text
    assert "DROP" not in said and "secret" not in said
    assert ("SELECT 1 LIMIT 9" in said) == (GOOD in script)
    if BAD in script:
        assert "Only read." in model.requests[1].text and "DROP" in model.requests[1].text


@pytest.mark.parametrize("script", [(BAD, GOOD), (BAD, BAD, BAD)])
async def test_only_an_operator_reads_a_refused_answer_in_the_history(script):
    callers = {"ann": Caller("ann"), "op": Caller("op", roles={"operator"})}
    async with (
        ScriptedModel(*script) as model,
        Gateway({"a": analyst(model)}, auth=Tokens(callers)) as gateway,
        httpx2.AsyncClient(transport=httpx2.ASGITransport(gateway)) as http,
    ):
        url = "http://127.0.0.1/agents/a/threads/t"
        ann, op = ({"Authorization": f"Bearer {each}"} for each in callers)
        await http.post(f"{url}/messages?wait=true", json={"message": "Hi"}, headers=ann)
        own = (await http.get(url, headers=ann)).text
        assert "correction" in own and "DROP" not in own
        assert "DROP" in (await http.get(f"{url}?owner=ann", headers=op)).text


async def test_ask_runs_the_validators_once_with_the_senders_variables():
    seen = []

    def note(query):
        seen.append(USER.get())
        return replacement

    replacement = Query(sql="SELECT 2")
    async with (
        ScriptedModel(GOOD) as model,
        Assistant("m", output_type=Query, validate=note, base_url=model.url) as assistant,
    ):
        USER.set("ann")
        reply = await assistant.ask("Hi")
    assert reply.output is replacement and seen == ["ann"]


async def test_a_validators_bug_reaches_ask_and_fails_any_other_turn():
    async with ScriptedModel(BUG, BUG) as model, analyst(model) as assistant:
        with pytest.raises(KeyError):
            await assistant.ask("Hi")
        async with plain_client(assistant) as client:
            with pytest.raises(AgentError, match="raised KeyError") as failure:
                await client.ask("Hi")
            assert "secret" not in repr((failure.value.reply, await client.history()))


async def test_a_sub_agents_caller_gets_the_replacement():
    async with ScriptedModel(Call("sql", {"task": "a"}), BAD, GOOD, "Done.") as model:
        tool = analyst(model).as_tool(name="sql", description="Writes SQL.")
        reply = await Assistant("m", [tool], base_url=model.url).ask("Hi")
    assert json.loads(reply.tool_calls[0].result) == LIMITED


async def test_a_hooks_answer_is_checked_and_replaced():
    hooks = Hooks(before_turn=lambda ctx, message: Respond(message.text))
    async with ScriptedModel() as model, analyst(model, hooks=hooks) as assistant:
        async with plain_client(assistant) as client:
            reply = await client.ask(GOOD)
            assert reply.output == json.loads(reply.text) == LIMITED
            with pytest.raises(AgentError, match="Only read"):
                await client.ask(BAD)


async def test_the_turn_after_a_background_call_is_checked_and_not_validated_twice():
    async with ScriptedModel(Call("pay"), GOOD, BAD, GOOD) as model:
        async with analyst(model, pay, approve=later) as assistant:
            chat = assistant.session("s")
            (approval,) = (await chat.ask("Hi")).approvals
            await chat.resolve(approval.approval_id, c.Allow())
            for _ in range(2):
                assert (await chat.wait(approval.tool_call_id)).output == Query(**LIMITED)


@pytest.mark.parametrize("own", [{}, {"output_type": Query}])
async def test_a_messages_own_type_holds_after_its_background_calls(own):
    script = Call("pay"), '{"value": [1]}', Call("pay"), '{"value": [2]}', '{"value": [3]}'
    async with ScriptedModel(*script) as model:
        async with Assistant("m", [pay], approve=later, base_url=model.url, **own) as assistant:
            reply = await assistant.ask("Hi", output_type=set[int])
            for number in (2, 3):
                reply = await assistant.resolve(reply, reply.approvals[0].approval_id, c.Allow())
                assert reply.output == {number}


@pytest.mark.parametrize("schema", [None, Query.model_json_schema() | {"x-askSender": True}])
async def test_a_recovered_turn_is_checked_even_if_it_would_ask_its_sender(tmp_path, schema):
    options = {"store": f"sqlite:///{tmp_path}/s.db", "drain_timeout": 0}
    async with ScriptedModel(hold := Hold(), BAD, GOOD) as model:
        async with analyst(model, **options) as first, plain_client(first) as client:
            sent = await client.send("Hi", response_schema=schema)
            await hold.reached()
        async with analyst(model, **options) as second, plain_client(second) as client:
            assert (await client.wait(sent)).output == LIMITED
            assert (await second.session("s").wait(sent)).output == Query(**LIMITED)
