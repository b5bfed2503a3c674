"""What goes wrong. As in the first run, a fault names its victims, and mends them on exit."""

import asyncio
import time
from contextlib import asynccontextmanager

from tests.faults import faults as first_run
from tests.faults.gateways.evidence import Fault
from tests.faults.gateways.words import TENANTS


@asynccontextmanager
async def deploy(cluster, dice):
    """Replace one gateway and then the other, so two releases run together for a while."""
    async with cluster.deploy_lock:
        release, began = len(cluster.evidence.deploys) + 1, time.time()
        (cluster.directory / "next").write_text(str(release))
        (cluster.directory / "next").replace(cluster.directory / "release")
        first, second = dice.sample(cluster.replicas, 2)
        await _replace(first)
        yield f"release {release}"
        await _replace(second)
        cluster.evidence.deploys[release] = began, time.time()


async def _replace(gateway):
    async with gateway.lock:
        await gateway.stop()
        gateway.start()
        await gateway.reached("ready")


def main_provider_down(cluster, dice):
    return _troubled(cluster.providers[:1], "refused")


def main_provider_cuts_streams(cluster, dice):
    return _troubled(cluster.providers[:1], "cut")


def both_providers_down(cluster, dice):
    return _troubled(cluster.providers, dice.choice(["refused", "cut"]))


@asynccontextmanager
async def _troubled(providers, kind):
    for each in providers:
        each.trouble.append(kind)
    yield " ".join(each.name for each in providers)
    for each in providers:
        each.trouble.remove(kind)


@asynccontextmanager
async def spent_budget(cluster, dice):
    async with cluster.budget_lock:
        path = cluster.directory / f"spent-{(tenant := dice.choice(TENANTS))}"
        path.touch()
        yield tenant
        path.unlink()


# Each of these can keep a gateway from storing what it has.
STALLS = ("freeze_replica", "slow_store", "store_outage", "lost_acknowledgements", "restart_nats")
_OWN = deploy, main_provider_down, main_provider_cuts_streams, both_providers_down, spent_budget
FAULTS = {each.__name__: each for each in _OWN}
FAULTS |= {name: first_run.FAULTS[name] for name in ("kill_replica", *STALLS)}
FAULTS["kill_replica_again"] = first_run.kill_replica


async def inflict(plan, cluster, over):
    while not over.is_set():
        name, fault, dice = next(plan)
        await asyncio.sleep(dice.uniform(0.5, 3))
        async with fault(cluster, dice) as victims:
            began = time.time()
            await asyncio.sleep(dice.uniform(0.3, 3))
            cluster.evidence.faults.append(Fault(name, victims, began, time.time()))
