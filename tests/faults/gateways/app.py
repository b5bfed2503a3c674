"""The assistant, and the gateway's process. It notes what it does in files, which outlive a kill.

A deploy raises the number in the file `release`, which changes the prompt, the context and the
schema of `pay`. A tenant's budget is spent while the file `spent-TENANT` exists.
"""

import asyncio
import os
import signal
from functools import partial

import msgspec

import makaio_contracts as c
from makaio_adapters import Assistant, Hooks, Model, Reject, ToolContext, tool
from makaio_adapters.bus.tasks import background
from makaio_adapters.gateway import Caller, Gateway, Served, Tokens
from makaio_adapters.http_server import serving
from makaio_adapters.stores import ConflictError, StoreError
from tests.faults.app import DECISIONS, TIMES
from tests.faults.gateways.ticks import tick
from tests.faults.gateways.words import ADDRESS, CARD, INSULT, MARGIN, TENANTS, secrets_in
from tests.faults.notes import note
from tests.faults.troubled_store import TroubledStore

NAME = "shop"
# Each response costs a dollar, so this is a message's `max_cost`.
MAX_RESPONSES = 8
RULES = DECISIONS | {"pair": c.Escalate("finance", "It is large.", approvers=2)}
# Both tenants have the same names, so only the tenant keeps them apart.
USERS, AGENT, APPROVERS, OPERATOR = (
    ("ann", "bob", "cy", "di", "ed"),
    "coder",
    ("max", "may"),
    "olga",
)
ROLES = dict.fromkeys(USERS, "user") | dict.fromkeys(APPROVERS, "approver")
ROLES |= {AGENT: "mcp", OPERATOR: "operator"}


def token_of(tenant, subject):
    return f"the-token-of-{subject}-at-{tenant}"


class WatchedStore(TroubledStore):
    """Notes each secret that it is given, since a delete may remove it before the run ends.

    It also shows which appends and reads are under way or have failed, since a bill waits for them.
    """

    def __init__(self, store, directory):
        super().__init__(store, directory)
        self.under_way = set()

    async def append(self, head, records):
        for secret in secrets_in(b"".join([msgspec.json.encode(head), *records]).decode()):
            if secret != ADDRESS:
                note(self._directory.parent, "secrets", secret=secret, session=head.session_id)
        await self._watched(super().append(head, records))

    async def read(self, *args, **named):
        return await self._watched(self._call(self._store.read, *args, **named))

    async def _watched(self, call):
        self.under_way.add(ended := asyncio.Future())
        try:
            return await call
        except StoreError as error:
            if not isinstance(error, ConflictError):
                note(self._directory.parent, "store_failures", pid=os.getpid())
            raise
        finally:
            self.under_way.remove(ended)
            ended.set_result(None)


def _hooks(directory):
    def before_turn(ctx, message):
        if INSULT in message.text:
            return Reject("Be polite.")
        return message.text.replace(CARD, "[card]") if CARD in message.text else None

    def before_model(ctx, messages):
        if (directory / f"spent-{ctx.tenant}").exists():
            note(directory, "over_budget")
            return Reject("The budget is spent.")
        passed = msgspec.json.encode(messages).replace(ADDRESS.encode(), b"[address]")
        return msgspec.json.decode(passed, type=list[c.Message])

    def after_turn(ctx, text):
        return text.replace(MARGIN, "[margin]")

    return Hooks(before_turn=before_turn, before_model=before_model, after_turn=after_turn)


def _tools(directory, release):
    async def take_effect(name, tag, rule, ctx, **more):
        call = {"call": ctx.call.tool_call_id, "tenant": ctx.tenant, "depth": ctx.call.depth}
        note(directory, "effects", tool=name, tag=tag, rule=rule, **call, **more)
        await asyncio.sleep(0.15)
        return f"{name} did {tag} at {ADDRESS}"

    @tool(timeout=2)
    async def pay(tag: str, rule: str, ctx: ToolContext[None], schema: int = release) -> str:
        """Must not happen twice."""
        context = ctx.context.get("release")
        return await take_effect("pay", tag, rule, ctx, schema=schema, context=context)

    @tool(timeout=2, idempotent=True, background=True)
    async def poll(tag: str, rule: str, ctx: ToolContext[None]) -> str:
        """The model calls it again after each result, so only a limit ends that."""
        return await take_effect("poll", tag, rule, ctx)

    return pay, poll


def _assistant(site, store, spare_url):
    directory, release = site.directory, int((site.directory / "release").read_text())
    pay, poll = _tools(directory, release)

    def on_usage(used):
        bill = {"model": used.model, "estimated": used.usage.estimated, "tenant": used.tenant}
        note(directory, "bills", pid=os.getpid(), **bill)

    # The key and the header tell a provider whose request it is, and which process sent it.
    sender = {"api_key": lambda ctx: f"key-of-{ctx.tenant}", "headers": {"X-Pid": str(os.getpid())}}
    shared = {
        "base_url": site.model_url,
        "fallback_models": [Model("spare", provider="anthropic", base_url=spare_url, **sender)],
        "system_prompt": f"This is release {release}.",
        "context": {"release": release},
        "max_retries": 1,
        "drain_timeout": 0.3,
        **sender,
        **TIMES,
    }
    # The clerk has no hook, price or approver, so it relies on its caller's.
    clerk = Assistant("main", [pay], **shared).as_tool(name="clerk", description="Pays.")
    return Assistant(
        "main",
        [pay, poll, clerk],
        name=NAME,
        approve=lambda call: RULES[call.args.get("rule", "allow")],
        hooks=_hooks(directory),
        on_usage=on_usage,
        prices=lambda model, usage: 1,
        limits={"max_cost": MAX_RESPONSES, "compact_at_tokens": 700},
        store=store,
        bus=site.bus_url,
        **shared,
    )


async def gateway(listener, spare_url, site, name):
    """Serve until SIGTERM, drain, and wait to be killed."""
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    callers = {
        token_of(tenant, subject): Caller(subject, [role], parties=["finance"], tenant=tenant)
        for tenant in TENANTS
        for subject, role in ROLES.items()
    }
    store = WatchedStore(site.new_store(), site.directory / name)
    shop = Served(_assistant(site, store, spare_url), self_approve=True, mcp=True)
    app = Gateway({NAME: shop}, auth=Tokens(callers), pause_timeout=2, mcp_hold=1)
    ticking = background(partial(tick, site.directory, os.getpid(), store.under_way))
    async with ticking, app:
        # A copy, since the server closes it, and this function may be started again.
        async with serving(app, listener.dup()):
            (site.directory / name / "ready").touch()
            await stopping.wait()
            app.drain()
    (site.directory / name / "drained").touch()
    await asyncio.Event().wait()
