"""The gauges of what waits in a store."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters import Assistant, Policy, tool
from makaio_adapters.ids import new_id, now
from makaio_adapters.otel import Metrics
from makaio_adapters.stores import MemoryStore, StoreError
from makaio_adapters.testing import Call, ScriptedModel
from tests.otel.conftest import Meters, becomes

OPEN, AGE = "makaio.approvals.open", "makaio.approvals.oldest_age"
UNKNOWN, UNDELIVERED = "makaio.outcomes.unknown", "makaio.notices.undelivered"


@tool(requires_approval=True)
def pay() -> str:
    """Pay."""
    return "paid"


@tool(timeout=0.05)
async def hang() -> None:
    """Never answer."""
    await asyncio.Event().wait()


def respond(request):
    """Call the first of the message's words that is a tool."""
    text = request.messages[-1].text
    if request.results or not (names := [w for w in text.split() if w in request.tools]):
        return "Done."
    return Call(names[0], {"task": text} if names[0] == "helper" else {})


@pytest.fixture
async def desk(meters):
    async with ScriptedModel(respond) as model:

        def desk(tools=(pay, hang), **options):
            options = {"name": "desk", "metrics": meters.metrics, "lease_seconds": 1} | options
            return Assistant("scripted", tools, base_url=model.url, **options)

        yield desk


class Flaky(MemoryStore):
    durable = True
    fault = None

    def __init__(self):
        super().__init__()
        self.listed = []

    async def heads(self, adapter_id, **which):
        if self.fault == "fails":
            raise StoreError("It is down.")
        while self.fault == "hangs":  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        self.listed += (heads := await super().heads(adapter_id, **which))
        return heads


async def test_parked_calls_are_counted_until_they_are_answered(desk, meters):
    async with desk(start_within=0.5) as a:
        await becomes(lambda: [meters.total(n) for n in (OPEN, AGE, UNKNOWN, UNDELIVERED)], [0] * 4)
        before = now()
        (first,) = (await a.session("a").ask("pay")).approvals
        assert before <= first.parked_at <= now()
        await a.session("b").ask("pay")
        await a.session("c").ask("hang")
        await becomes(lambda: meters.total(UNKNOWN), 1)
        assert meters.by(OPEN, "makaio.wait.kind") == {"confirm": 2}
        at_least = (now() - first.parked_at) / 1000
        assert at_least <= meters.total(AGE) <= (now() - first.parked_at) / 1000
        for each in await a.approvals():
            await asyncio.sleep(((each.not_before or 0) - now() + 10) / 1000)
            answer = {"approval_id": each.approval_id, "decision": c.Deny()}
            await a.bus.request(c.ResolveApproval(adapter_id="desk", **answer))
        await becomes(lambda: [meters.total(n) for n in (OPEN, AGE, UNKNOWN)], [0] * 3)
    assert meters.total(OPEN) is None


async def test_a_first_yes_of_two_leaves_the_call_open_and_as_old(desk, meters):
    async with desk(approve=Policy(lambda call: c.Escalate("sre", "Risky.", approvers=2))) as a:
        (first,) = (await a.ask("pay")).approvals
        await becomes(lambda: now() > first.parked_at, True)
        yes = {"approval_id": first.approval_id, "decision": c.Allow(), "by": "ann"}
        resolved = await a.bus.request(c.ResolveApproval(adapter_id="desk", **yes))
        assert resolved.approval.parked_at == first.parked_at
        await becomes(lambda: meters.by(OPEN, "makaio.wait.kind"), {"escalate": 1})


async def test_a_sub_agents_calls_count_once_also_after_it_is_stopped(desk, meters):
    helper = desk(metrics=None).as_tool(name="helper", description="Helps.")
    async with desk([helper]) as a:
        await a.session("a").ask("helper pay")
        await a.session("b").ask("helper hang")
        await a.session("b").interrupt()
        await a.session("c").ask("helper pay")
        await becomes(lambda: meters.by(OPEN, "makaio.adapter.id"), {"desk-helper": 2})
        assert meters.by(UNKNOWN, "makaio.adapter.id") == {"desk-helper": 1}


async def test_assistants_that_share_a_provider_are_added_up(desk, meters):
    one, two = (desk(name=None, metrics=Metrics(meters.provider)) for _ in range(2))
    async with one, two:
        await one.ask("pay")
        await two.ask("pay")
        await becomes(lambda: meters.by(OPEN, "makaio.adapter.id"), {"assistant": 2})


@pytest.mark.parametrize("kind", ["sqlite", "jetstream", "postgres"])
async def test_one_replica_reports_and_the_next_takes_over(desk, kind, tmp_path, request):
    store = {
        "sqlite": lambda: f"sqlite:///{tmp_path}/s.db",
        "jetstream": lambda: request.getfixturevalue("nats_url"),
        "postgres": lambda: f"{request.getfixturevalue('postgres').url}?schema={new_id('s')}",
    }[kind]()
    async with desk(store=store, metrics=None) as a:
        await a.ask("pay")
    replicas = {Meters(): AsyncExitStack() for _ in range(3)}

    def reported():
        totals = [total for each in replicas if (total := each.total(OPEN)) is not None]
        assert totals in ([], [1])
        return totals

    async with AsyncExitStack() as everything:
        for each, stack in replicas.items():
            await everything.enter_async_context(stack)
            await stack.enter_async_context(desk(store=store, metrics=each.metrics))
        for _ in replicas:
            await becomes(reported, [1])
            for each in [each for each in replicas if each.total(OPEN)]:
                await replicas[each].aclose()


@pytest.mark.parametrize("fault", ["fails", "hangs"])
async def test_a_store_that_is_down_gives_no_value(desk, meters, fault):
    async with desk(store=(store := Flaky())) as a:
        await a.ask("pay")
        await becomes(lambda: meters.total(OPEN), 1)
        store.fault = fault
        await becomes(lambda: [meters.total(n) for n in (OPEN, UNKNOWN, UNDELIVERED)], [None] * 3)
        store.fault = None
        await becomes(lambda: meters.total(OPEN), 1)


async def test_every_page_and_an_older_releases_calls_count_but_no_idle_session_is_read(
    desk, meters
):
    async with desk(store=(store := Flaky()), metrics=None) as a:
        await a.session("idle").ask("Hi.")
        await a.session("s").ask("pay")
    head = await store.head("desk", "s")
    old = {"approvals": [replace(head.approvals[0], parked_at=None)], "length": 1}
    for n in range(600):
        ids = {"session_id": f"s{n}", "agent_id": f"a{n}"}
        await store.append(replace(head, **ids, **old, updated_at=now() - 3_600_000), [b"{}"])
    store.listed.clear()  # It was listed if its adapter looked for work while its turn ran.
    async with desk(store=store):
        await becomes(lambda: meters.total(OPEN), 601)
        assert 3600 <= meters.total(AGE) < 3800
    assert "idle" not in {each.session_id for each in store.listed}
