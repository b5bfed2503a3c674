"""A small application, and the means to run it in a process that kills or freezes itself."""

import asyncio
import inspect
import os
import signal
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from makaio_adapters import AgentClient, Bus, ToolContext, Toolset, agent_tool, tool
from makaio_adapters.core.state import records
from makaio_adapters.openai import OpenAIAdapter
from makaio_adapters.stores import JetStreamStore, PostgresStore, SqliteStore, StoreError
from makaio_adapters.testing import Call, Fail, Raw
from makaio_adapters.tools.registry import ToolRegistry
from makaio_contracts import (
    Allow,
    Base64Source,
    Confirm,
    Defer,
    Escalate,
    ImageBlock,
    ListApprovals,
    ListTools,
    ToolApprove,
)
from tests.forks import forks

# Those that are open in this process.
_SQLITE_STORES = set()
ADAPTER = "shop"
SESSION = "session"
STORES = ("sqlite", "jetstream", "postgres")
PATIENCE = 60
IMAGE = ImageBlock(Base64Source("aGk=", "image/png"))

# The tags of the requests that were cut off, each once.
_cut = set()


def respond(request):
    """The model. Told "TOOL TAG", it calls that tool once; anything else it only answers."""
    name, _, tag = request.text.partition(" ")
    if name == "overflow" and len(request.messages) > 1:
        return Fail("context_overflow")
    if name == "blind" and any(IMAGE in message.blocks for message in request.messages):
        return Fail("invalid_request", "This model takes no images.")
    if name == "cut" and tag not in _cut:
        _cut.add(tag)
        return Raw(
            b'data: {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}\n\n'
        )
    if name == "helper" and request.messages[-1].text == request.text:
        return Call(name, {"task": tag})
    if name in request.tools and request.messages[-1].text:
        return Call(name, {"tag": tag} if tag else {})
    return '{"fine": true}' if request.text.startswith("That answer is invalid") else "done"


@dataclass(frozen=True)
class Trap:
    """Where a process signals itself: at the first append with this kind of record, or "tool"."""

    when: str
    kind: str
    signal: int = signal.SIGKILL

    def __str__(self):
        return f"{self.when}-{self.kind}"


class TrappedStore:
    """A real store, which springs its site's trap. It fails appends of the kinds in `refuses`."""

    def __init__(self, store, spring):
        self._store = store
        self._spring = spring
        self.refuses = set()

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def append(self, head, batch):
        kinds = {type(records.decode(data)).__name__ for data in batch}
        if kinds & self.refuses:
            raise StoreError("the disk is away")
        self._spring("before", kinds)
        await self._store.append(head, batch)
        self._spring("after", kinds)


@dataclass
class Site:
    """All that outlives a process: a directory, a store, the model and perhaps a NATS bus."""

    directory: Path
    model_url: str
    # Without one, the store is a SQLite file in the directory.
    store_url: str | None = None
    store_name: str = "makaio"
    bus_url: str | None = None
    trap: Trap | None = None

    def note(self, log, line):
        with (self.directory / log).open("a") as file:
            file.write(f"{line}\n")

    def lines(self, log):
        path = self.directory / log
        return path.read_text().splitlines() if path.exists() else []

    @property
    def effects(self):
        """The tag of each time that a tool took effect."""
        return [line.split()[0] for line in self.lines("effects")]

    def spring(self, when, kinds):
        if (trap := self.trap) and trap.when == when and trap.kind in kinds:
            self.trap = None
            if trap.signal == signal.SIGSTOP:
                # If it froze in the middle of a commit, nobody else could write to the file.
                for store in _SQLITE_STORES:
                    store._writer._thread.submit(int).result()
            self.note("sprung", trap)
            os.kill(os.getpid(), trap.signal)

    @asynccontextmanager
    async def store(self, **options):
        if not self.store_url:
            store = SqliteStore(self.directory / "sessions.db", **options)
        elif self.store_url.startswith("nats"):
            store = JetStreamStore(self.store_url, name=self.store_name, **options)
        else:
            store = PostgresStore(self.store_url, schema=self.store_name, **options)
        await store.open()
        if not self.store_url:
            _SQLITE_STORES.add(store)
        try:
            yield TrappedStore(store, self.spring)
        finally:
            _SQLITE_STORES.discard(store)
            await store.close()

    def toolset(self, bus):
        def effect(tag, ctx):
            self.spring("before", {"tool"})
            self.note("effects", f"{tag} {ctx.idempotency_key}")
            self.spring("after", {"tool"})
            return "x" * 20_000 if tag == "big" else f"did {tag}"

        async def pay(tag: str, ctx: ToolContext[None]) -> str:
            """Must not happen twice."""
            return effect(tag, ctx)

        @tool(idempotent=True)
        async def put(tag: str, ctx: ToolContext[None]) -> str:
            """May happen twice."""
            return effect(tag, ctx)

        @tool(external=True)
        def pick(tag: str) -> str:
            """Someone else runs it."""

        @tool(background=True)
        async def job(tag: str, ctx: ToolContext[None]) -> str:
            """Runs beside the chat, and must not happen twice."""
            return effect(tag, ctx)

        async def hang(tag: str, ctx: ToolContext[None]) -> None:
            """Takes effect, and never answers."""
            effect(tag, ctx)
            await asyncio.Event().wait()

        helper = agent_tool(bus, ADAPTER, name="helper", description="Helps.")
        return Toolset(bus, [pay, put, pick, job, hang, helper])

    def approve(self, call):
        tag = call.args.get("tag")
        if tag == "confirm":
            return Confirm("Really?")
        if tag == "pair":
            return Allow() if call.confirmed else Escalate("sre", "Large.", approvers=2)
        if tag == "later":
            return Confirm("Really?", background=True)
        if tag == "defer" and not self.lines("delivered"):
            return Defer("delivered", 600_000)
        return Allow()

    def adapter(self, bus, store, **options):
        options = {"lease_seconds": 0.5, "start_within": 1, "model": "scripted"} | options
        return OpenAIAdapter(
            bus, base_url=self.model_url, api_key="none", adapter_id=ADAPTER, store=store, **options
        )

    @asynccontextmanager
    async def running(self, *, tools=True, **options):
        """The application in this process."""
        async with Bus(self.bus_url) as bus, self.store() as store:
            bus.handle(ToolApprove, self.approve)
            if tools:
                await bus.enter(self.toolset(bus))
            elif self.bus_url:
                await until(lambda: _sees_tools(bus))
            async with self.adapter(bus, store, **options):
                yield App(self, bus, store)

    @contextmanager
    def process(self, story, trap=None, **options):
        """The application in a process of its own, which awaits `story(app)` and exits."""
        process = forks.Process(target=_main, args=(self, story, trap, options), daemon=True)
        process.start()
        try:
            yield process
        finally:
            process.kill()
            process.join()

    async def crash(self, story, trap, **options):
        with self.process(story, trap, **options) as process:
            assert await exit_code(process) == -signal.SIGKILL, "The trap was never sprung."


async def _sees_tools(bus):
    await ToolRegistry.of(bus)
    return (await bus.request(ListTools())).tools


def _main(site, story, trap, options):
    async def main():
        async with site.running(**options) as app:
            await story(app)

    site.trap = trap
    asyncio.run(main())


@dataclass
class App:
    site: Site
    bus: Bus
    store: TrappedStore

    async def open(self, session_id=SESSION, **start):
        return await AgentClient.open(
            self.bus, ADAPTER, session_id=session_id, **start
        ).__aenter__()

    async def send(self, agent, text, **fields):
        """Send a message, whose id is its text, and note that it was acknowledged."""
        await agent.send(text, message_id=text, **fields)
        self.site.note("acknowledged", text)

    async def ask(self, agent, text, **fields):
        await self.send(agent, text, **fields)
        return await agent.wait(text)

    async def approvals(self):
        return (await self.bus.request(ListApprovals(adapter_id=ADAPTER))).approvals

    async def journal(self, session_id=SESSION):
        return [records.decode(data) for data in await self.store.read(ADAPTER, session_id)]

    async def outlive(self, process):
        """Wait for the session's owner to be killed, and end its lease, however long that is."""
        owner = (await self.store.head(ADAPTER, SESSION)).owner
        assert await exit_code(process) == -signal.SIGKILL
        await self.store.lease(owner, None)

    async def at_rest(self, session_id=SESSION):
        """Wait, without any request, until the session has no work. Returns its head."""

        async def resting():
            head = await self.store.head(ADAPTER, session_id)
            return head and head.status != "running" and head.wake_at != 0 and head

        return await until(resting)


async def until(check):
    """Poll for what another process does, since that leaves no event to wait on."""
    async with asyncio.timeout(PATIENCE):
        while True:
            found = check()
            if found := await found if inspect.isawaitable(found) else found:
                return found
            await asyncio.sleep(0.03)


async def exit_code(process):
    await until(lambda: process.exitcode is not None)
    return process.exitcode
