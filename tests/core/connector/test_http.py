"""Reading a response on the built-in client, whatever the body's framing and however it ends."""

import asyncio
import gzip
import ssl
import subprocess
from contextlib import asynccontextmanager
from contextvars import ContextVar

import anyio
import pytest

from makaio_adapters.testing import Answer, Cut, Fail, Hold
from makaio_contracts import MessageDelta
from tests.openai.helpers import END, running, say, scripted
from tests.servers import find_program

WORDS = [f"{n} " for n in range(4000)]  # Several times what aiohttp buffers.


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "both.pem"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", path, "-out", path]
    subprocess.run(
        [find_program("openssl"), *make.split(), *files], check=True, capture_output=True
    )
    return path


@pytest.fixture(params=["http", "https"])
def tls(request, monkeypatch):
    if request.param == "http":
        return None
    path = request.getfixturevalue("certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(path)
    return context


@asynccontextmanager
async def served_by(answer, tls):
    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        async with running(tools=(), base_url=url, context_window=10**6) as rig:
            yield rig


def framed(framing, words=WORDS):
    """A response in two writes, the first of which has one delta."""
    parts = [say("First "), say(*words) + END]
    header = b"connection: close"
    if framing == "length":
        header = b"content-length: %d" % sum(map(len, parts))
    elif framing == "gzip":
        header, parts = b"content-encoding: gzip", [gzip.compress(part) for part in parts]
    elif framing == "chunked":
        header = b"transfer-encoding: chunked"
        parts = [b"%x\r\n%b\r\n" % (len(part), part) for part in parts]
        parts[1] += b"0\r\n\r\n"
    return b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (header, parts[0]), parts[1]


@pytest.mark.parametrize("pause", [False, True], ids=["at once", "after a pause"])
@pytest.mark.parametrize("framing", ["chunked", "length", "close", "gzip"])
async def test_a_long_body_arrives_whole_though_the_server_hangs_up(tls, framing, pause):
    heard, (first, rest) = asyncio.Event(), framed(framing)

    async def answer(reader, writer):
        await reader.readuntil(b"]}")
        writer.write(first)
        if pause:
            await heard.wait()
        writer.write(rest)
        writer.close()

    async with served_by(answer, tls) as rig:
        rig.bus.on(MessageDelta, lambda _: heard.set())
        assert (await rig.ask()).message == "".join(["First ", *WORDS])
    assert [delta.text for delta in rig.on("agent.message_delta")] == ["First ", *WORDS]


def paused(rig, *rest):
    """An answer whose `rest` is sent once its first delta has been heard."""
    hold = Hold()
    rig.bus.on(MessageDelta, lambda _: hold.release())
    return Answer("a", hold, *rest)


@pytest.mark.parametrize(
    ("ending", "category"),
    [(Cut(), "network"), (Cut(clean=True), "network"), (Fail("rate_limit"), "rate_limit")],
)
async def test_a_failure_after_a_pause_keeps_its_category_and_the_text(ending, category):
    async with scripted(lambda _: paused(rig, "b", ending)) as (_, rig):
        assert (await rig.ask()).error_category == category
    assert [delta.text for delta in rig.on("agent.message_delta")] == ["a", "b"]


async def test_a_connection_serves_the_next_agent_and_keeps_nothing_of_the_last():
    opened_for, seen = ContextVar("opened_for", default=None), []

    def hear(delta):
        seen.append((delta.text, opened_for.get()))
        if delta.text == "a":
            opened_for.set(delta.agent_id)

    async with scripted(lambda _: paused(rig, "b")) as (model, rig):
        rig.bus.on(MessageDelta, hear)
        for _ in range(3):
            agent_id = (await rig.ask()).agent_id
            assert seen == [("a", None), ("b", agent_id)]
            assert model.open_connections == 1
            seen.clear()


async def test_a_subscriber_has_a_current_task_as_anyio_needs():
    heard, tasks = [], set()

    async def note(text):
        heard.append(text)

    def hear(delta):
        tasks.add(asyncio.current_task())
        group.start_soon(note, delta.text)

    async with scripted(lambda _: paused(rig, "b")) as (_, rig), anyio.create_task_group() as group:
        rig.bus.on(MessageDelta, hear)
        await rig.ask()
    assert heard == ["a", "b"]
    assert len(tasks) == 1


async def test_an_answer_ends_without_waiting_for_the_server_to_hang_up(tls):
    heard, answered, (first, rest) = asyncio.Event(), asyncio.Event(), framed("chunked", ["last"])
    first = first.replace(b"OK\r\n", b"OK\r\nconnection: close\r\n")

    async def answer(reader, writer):
        await reader.readuntil(b"]}")
        writer.transport.pause_reading()  # So it does not answer the client's TLS shutdown.
        writer.write(first)
        await heard.wait()
        writer.write(rest)
        await answered.wait()
        writer.transport.abort()

    async with served_by(answer, tls) as rig:
        rig.bus.on(MessageDelta, lambda _: heard.set())
        try:
            # asyncio itself gives up on a TLS peer after 30 s.
            reply = await asyncio.wait_for(rig.ask(), 20)
        finally:
            answered.set()
    assert reply.message == "First last"
