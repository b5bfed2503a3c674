"""What the clients do. Each operation records the answers that it gets."""

import asyncio

import makaio_contracts as c
from makaio_adapters import AgentClient, AgentError, Sessions
from tests.faults.app import ADAPTER
from tests.faults.client import on_the_wire

# Each operation, and how often it is chosen beside the others.
OPERATIONS = {}
MODES = ["enqueue"] * 5 + ["replace", "immediate", "steer"]
RULES = ["allow"] * 3 + ["confirm"] * 2 + ["later"] * 2 + ["deny"]
TOOLS = ["pay"] * 3 + ["put"] * 2 + ["pick"]


def operation(weight):
    def register(function):
        OPERATIONS[function] = weight
        return function

    return register


@operation(3)
async def ask(client):
    await _send_and_wait(client, _new_message(client))


@operation(2)
async def stream(client):
    async def events():
        async with client.agent.stream(**message) as feed:
            return [on_the_wire(each) async for each in feed if isinstance(each, c.AgentEvent)]

    message = _new_message(client)
    await client.record("stream", events(), **message)


@operation(2)
async def resend(client):
    """Send a message again with the same id, above all one that was refused."""
    if sent := client.earlier("send", "stream"):
        refused = [answer for answer in sent if answer.refusal]
        await _send_and_wait(client, client.dice.choice(refused or sent).asked)


@operation(2)
async def wait(client):
    if sent := client.earlier("send", "stream"):
        await wait_for(client, client.dice.choice(sent).asked["message_id"])


@operation(1)
async def interrupt(client):
    await client.record("interrupt", client.agent.interrupt())


@operation(5)
async def history(client):
    return await client.record("history", client.agent.history())


@operation(1)
async def reopen(client):
    async def agent_id():
        session_id = client.agent.session_id
        async with AgentClient.open(client.agent.bus, ADAPTER, session_id=session_id) as agent:
            return agent.agent_id

    await client.record("open", agent_id())


@operation(5)
async def answer_approvals(client):
    async def listed():
        found = await client.agent.bus.request(c.ListApprovals(adapter_id=ADAPTER, session_id=only))
        return [each for each in found.approvals if each.session_id == client.agent.session_id]

    only = client.dice.choice([None, client.agent.session_id])
    for approval in (await client.record("list_approvals", listed())).value or ():
        if approval.get("background") and client.dice.random() < 0.7:
            continue  # Let other things happen while it waits.
        yes = c.Result("the lamp") if approval["kind"] == "external" else c.Allow()
        decisions = [yes, yes, c.Deny()]
        if approval["kind"] == "outcome_unknown":
            decisions.append(c.Result("as a person says"))
        await resolve(client, approval["approvalId"], client.dice.choice(decisions))
        if approval.get("background"):
            await wait_for(client, approval["toolCallId"])


@operation(1)
async def answer_again(client):
    if answered := client.earlier("resolve"):
        asked = client.dice.choice(answered).asked
        again = c.Result("again") if asked["action"] == "result" else c.Deny()
        await resolve(
            client, asked["approval_id"], c.Allow() if asked["action"] == "allow" else again
        )


@operation(2)
async def rewind(client):
    if message_id := await _recent_message(client):
        await client.record("rewind", client.agent.rewind(message_id), message_id=message_id)


@operation(0.5)
async def compact(client):
    await client.record("compact", client.agent.compact(keep=client.dice.randint(0, 3)))


@operation(0.7)
async def fork_and_delete(client):
    async def first_messages():
        await made.__aenter__()
        messages = []
        while page := (await made.history(offset=len(messages))).messages:
            messages += page
        return [message.id for message in messages if message.role == "user"]

    point = client.dice.choice([None, await _recent_message(client)])
    start = {"source_session_id": client.agent.session_id, "fork_point_message_id": point}
    fork_id = client.new_id("fork")
    made = AgentClient(client.agent.bus, ADAPTER, mode="fork", session_id=fork_id, **start)
    if not (await client.record("fork", first_messages(), message_id=point)).refusal:
        # The model checks the fork's history. Nobody answers this call, so it has no effect.
        await client.record("send_to_fork", made.send(f"{fork_id} pay:later"))
        await asyncio.sleep(client.dice.uniform(0, 0.5))
        request = Sessions(made.bus, ADAPTER).delete(fork_id)
        await client.record("delete", request, fork_id=fork_id)


async def _recent_message(client):
    messages = ((await history(client)).value or {}).get("messages", ())
    own = [each["id"] for each in messages if each["role"] == "user" and not each.get("kind")]
    return client.dice.choice(own[-3:]) if own else None


async def resolve(client, approval_id, decision):
    # `by` is unique, so the journal shows which request decided.
    by = client.new_id("person")
    request = client.agent.resolve(approval_id, decision, by=by)
    await client.record("resolve", request, approval_id=approval_id, action=decision.action, by=by)


async def wait_for(client, message_id):
    async def reply():
        try:
            return await client.agent.wait(message_id)
        except AgentError as error:
            return vars(error.reply) | {"category": error.category}

    await client.record("wait", reply(), message_id=message_id)


async def _send_and_wait(client, message):
    if not (await client.record("send", client.agent.send(**message), **message)).refusal:
        await wait_for(client, message["message_id"])


def _new_message(client):
    dice, message_id = client.dice, client.new_id("m")
    count = dice.choice([0, 1, 1, 1, 2])
    calls = [f"{dice.choice(TOOLS)}:{dice.choice(RULES)}" for _ in range(count)]
    text = " ".join([message_id, *calls])
    return {"message": text, "message_id": message_id, "delivery_mode": dice.choice(MODES)}
