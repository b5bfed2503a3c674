import asyncio
import random
import resource
from contextlib import asynccontextmanager, closing, contextmanager

from makaio_adapters.stores import Head
from makaio_contracts import Approval


def head(session_id, length, **fields):
    usual = {
        "adapter_id": "one",
        "agent_id": f"agent-{session_id}",
        "status": "idle",
        "updated_at": 1,
    }
    return Head(session_id=session_id, length=length, role="lead", model="m", **usual | fields)


def approvals(count):
    """Of about 1 kB each."""
    names = dict.fromkeys(["adapter_id", "agent_id", "session_id", "tool_name", "hash"], "x")
    names["kind"] = "confirm"
    return [
        Approval(approval_id=str(n), tool_call_id=str(n), args={"n": text}, expires_at=9, **names)
        for n in range(count)
        for text in [random.Random(n).randbytes(450).hex()]
    ]


async def park_and_answer(stores, count):
    """Park calls one by one and answer them, in random orders, through each store in turn."""
    calls, dice, parked = approvals(count), random.Random(1), set()
    order = [*dice.sample(range(count), count), *dice.sample(range(count), count)]
    for length, n in enumerate(order, 1):
        parked ^= {n}
        written = head(f"s{count}", length, approvals=[calls[n] for n in sorted(parked)])
        await stores[length % len(stores)].append(written, [b"x"])


class Link:
    """A proxy for a server. It counts the bytes sent each way, and can lose an answer."""

    def __init__(self, port):
        self._port = port
        self.sent = self.received = 0
        # The connection breaks in place of the next answer that holds these bytes.
        self.lose = None
        # Awaited after that answer is lost, before the client finds out.
        self.meanwhile = None

    async def __aenter__(self):
        self._proxy = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._proxy.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *exc_info):
        self._proxy.close()

    async def _serve(self, client, to_client):
        server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        both = self._send(client, to_server), self._receive(server, to_client)
        await asyncio.gather(*both, return_exceptions=True)

    async def _send(self, reader, writer):
        with closing(writer):
            while data := await reader.read(1 << 20):
                self.sent += len(data)
                writer.write(data)

    async def _receive(self, reader, writer):
        with closing(writer):
            while data := await reader.read(1 << 20):
                if self.lose and self.lose in data:
                    self.lose = None
                    return self.meanwhile and await self.meanwhile()
                self.received += len(data)
                writer.write(data)


async def ids(store, **query):
    return [found.session_id for found in await store.heads("one", **query)]


@asynccontextmanager
async def opened(store):
    await store.open()
    try:
        yield store
    finally:
        await store.close()


@contextmanager
def disk_of(size):
    """No file of this process can grow past `size` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
