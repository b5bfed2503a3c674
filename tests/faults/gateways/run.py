"""One run: start two gateways, let people work under faults, let all settle, gather evidence."""

import asyncio
import time
import traceback
from contextlib import AsyncExitStack
from functools import partial
from itertools import count

import aiohttp

from makaio_adapters.bus.tasks import background
from makaio_adapters.http_server import listen
from makaio_adapters.testing import ScriptedModel
from makaio_adapters.testing.anthropic import AnthropicMessages
from tests.faults.app import Site
from tests.faults.cluster import start_all
from tests.faults.faults import plan_of
from tests.faults.gateways.app import AGENT, APPROVERS, OPERATOR, USERS
from tests.faults.gateways.caller import Caller
from tests.faults.gateways.cluster import Cluster, GatewayProcess
from tests.faults.gateways.counts import enough_happened
from tests.faults.gateways.evidence import Evidence
from tests.faults.gateways.faults import FAULTS, inflict
from tests.faults.gateways.providers import Provider
from tests.faults.gateways.staff import Staff
from tests.faults.gateways.stored import busy_sessions, read_journals
from tests.faults.gateways.ticks import RUN, tick, times_by_pid
from tests.faults.gateways.users import OutsideAgent, User
from tests.faults.gateways.words import TENANTS
from tests.faults.notes import noted
from tests.faults.stores import STORES, PatientStore
from tests.nats import NatsServer

FAULTS_AT_ONCE = 2
# The most that a run goes on after its time, until enough has happened.
EXTRA_SECONDS = 90
SETTLE_SECONDS = 90
# For starting, settling and reading the audits. A long run also gets half of its own time.
SPARE_SECONDS = 300


async def run(directory, seed, seconds, store_name):
    evidence = Evidence()
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(background(partial(tick, directory, RUN)))
        cluster, store = await _start(stack, directory, store_name, evidence)
        # A connection that was kept would break after each kill, and count as a repeat.
        http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        await stack.enter_async_context(http)
        caller = partial(Caller, http, cluster, seed)
        try:
            async with asyncio.timeout(1.5 * seconds + SPARE_SECONDS):
                await _exercise(cluster, store, caller, seed, seconds)
        except TimeoutError:
            evidence.failures.append("The run did not end in time.")
        for each in cluster.replicas:
            evidence.failures += [f"{each.name} exited with {code}" for code in each.crashes]
    evidence.effects, evidence.bills = noted(directory, "effects"), noted(directory, "bills")
    evidence.ticks = times_by_pid(directory, "ticks")
    evidence.store_failures = times_by_pid(directory, "store_failures")
    evidence.secrets |= {(x["secret"], "store", x["session"]) for x in noted(directory, "secrets")}
    evidence.used["requests over budget"] = len(noted(directory, "over_budget"))
    return evidence


async def _start(stack, directory, store_name, evidence):
    nats = stack.enter_context(NatsServer(directory / "nats"))
    new_store, _ = stack.enter_context(STORES[store_name](directory, nats.url))
    store = new_store()
    await store.open()
    stack.push_async_callback(store.close)
    providers = [Provider("main", evidence), Provider("spare", evidence)]
    main_url = await _serve(stack, providers[0], None, evidence)
    spare_url = await _serve(stack, providers[1], AnthropicMessages(), evidence)
    (directory / "release").write_text("0")
    site, replicas = Site(directory, nats.url, main_url, new_store), []
    for name in ("gateway0", "gateway1"):
        listener = stack.enter_context(listen("127.0.0.1", 0))
        replicas.append(GatewayProcess(listener, spare_url, site, name, evidence))
        stack.callback(replicas[-1].kill)
    await start_all(replicas)
    return Cluster(directory, evidence, nats, providers, replicas), PatientStore(store)


async def _serve(stack, provider, dialect, evidence):
    def respond(request):
        model.requests.clear()  # An hour's would fill the memory.
        return provider.respond(request)

    def take_faults():
        evidence.failures += model.faults
        model.faults.clear()

    model = await stack.enter_async_context(ScriptedModel(respond, dialect=dialect))
    stack.callback(take_faults)
    return model.url


async def _exercise(cluster, store, caller, seed, seconds):
    users, approvers, operators = [], [], []
    for tenant, other in zip(TENANTS, reversed(TENANTS), strict=True):
        numbers = count()
        users += [User(caller(tenant, each), numbers) for each in USERS]
        users.append(OutsideAgent(caller(tenant, AGENT), numbers))
        approvers += [Staff(caller(tenant, each), caller(other, each)) for each in APPROVERS]
        operators.append(Staff(caller(tenant, OPERATOR), caller(other, OPERATOR)))
    plan, over = plan_of(seed, FAULTS), asyncio.Event()
    repeat = partial(_repeat, cluster.evidence)
    async with asyncio.TaskGroup() as group:
        answering = [group.create_task(repeat(x.answer_calls, 0.4)) for x in approvers + operators]
        await asyncio.gather(
            _end_after(seconds, cluster, over),
            *(inflict(plan, cluster, over) for _ in range(FAULTS_AT_ONCE)),
            *(repeat(each.act, 0.1, over) for each in users),
            *(repeat(each.look_at_a_session, 1, over) for each in operators),
        )
        await asyncio.gather(*(each.reached("ready") for each in cluster.replicas))
        await _settle(store, cluster.evidence)
        for task in answering:
            task.cancel()
    await asyncio.gather(*(each.read_audits() for each in operators))
    await asyncio.gather(*(each.stop() for each in cluster.replicas))
    await read_journals(store, cluster.evidence)


async def _end_after(seconds, cluster, over):
    await asyncio.sleep(seconds)
    for _ in range(EXTRA_SECONDS):
        cluster.evidence.effects = noted(cluster.directory, "effects")
        if enough_happened(cluster.evidence):
            break
        await asyncio.sleep(1)
    over.set()


async def _repeat(evidence, act, pause, over=None):
    while not (over and over.is_set()):
        try:
            await act()
        except Exception:  # One odd reply must not cost a long run its evidence.
            evidence.failures.append(traceback.format_exc())
        await asyncio.sleep(pause)


async def _settle(store, evidence):
    """Wait until no work is left at two looks in a row, since a request may be on its way."""
    give_up_at, before = time.time() + SETTLE_SECONDS, True
    while (busy := await busy_sessions(store)) or before:
        if time.time() > give_up_at:
            evidence.failures += [f"{each} did not come to rest." for each in busy]
            return
        before = busy
        await asyncio.sleep(1)
