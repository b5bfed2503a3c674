"""The private or undocumented members of nats-py that bus/nats/connection.py relies on."""

import ast
import asyncio
import signal
from pathlib import Path

import nats.aio
import pytest
from nats.aio.client import Client

import makaio_adapters
from makaio_adapters.bus.nats.connection import Servers
from tests.bus.cluster import running_cluster

SOURCE = Path(makaio_adapters.__file__).parent
CONNECTION = SOURCE / "bus/nats/connection.py"
# Each has a test below.
TESTED = {
    "_close",
    "_io_writer",
    "_pending_data_size",
    "_process_msg",
    "_server_info",
    "_transport",
}


async def connect(url):
    return await Servers(url, {}).connect(lambda error: None)


@pytest.fixture
async def connection(nats_url):
    connection = await connect(nats_url)
    yield connection
    await connection.close()


async def test_server_info_says_whether_the_server_is_in_a_cluster(connection, tmp_path):
    assert not connection.clustered
    with running_cluster(tmp_path, 2) as servers:
        async with await connect(servers[0].url) as member:
            assert member._server_info["cluster"] == "c"
            assert member.clustered


async def test_close_is_called_when_the_server_goes(connection, nats_server):
    assert not connection.lost.is_set()
    nats_server.stop()
    await asyncio.wait_for(connection.lost.wait(), 20)


@pytest.mark.parametrize("zeroed", [False, True])
async def test_close_writes_what_is_left_unless_pending_data_size_is_zero(connection, zeroed):
    written = []
    connection._transport.writelines = written.extend
    connection._flusher_task.cancel()
    await connection.publish("left", b"over")
    assert connection._pending_data_size > 0
    if zeroed:
        connection._pending_data_size = 0
    await Client._close(connection, Client.CLOSED)
    assert bool(written) is not zeroed


async def test_transport_io_writer_lets_close_leave_a_silent_server(connection, nats_server):
    socket = connection._transport._io_writer.transport
    nats_server.process.send_signal(signal.SIGSTOP)
    socket.write(b"PING\r\n" * 3_000_000)
    assert socket.get_write_buffer_size()
    await asyncio.wait_for(connection.close(), 20)
    assert not socket.get_write_buffer_size()


async def test_process_msg_is_where_an_unreadable_subject_raises(connection, nats_server, caplog):
    received = asyncio.Queue()
    await connection.listen("s.*", "", received.put_nowait)
    await connection.flush()
    _, writer = await asyncio.open_connection("127.0.0.1", nats_server.port)
    writer.write(b'CONNECT {"verbose":false}\r\nPUB s.\xff 0\r\n\r\nPUB s.good 0\r\n\r\n')
    assert (await asyncio.wait_for(received.get(), 20)).subject == "s.good"
    assert "could not be read" in caplog.text
    writer.close()


async def test_the_future_of_subscribe_is_set_for_every_message_in_order(connection, nats_url):
    received, subjects = [], ["a", "b", "b", "a"] * 50
    for subject in "ab":
        await connection.listen(subject, "", lambda message: received.append(message.subject))
    await connection.flush()
    async with await connect(nats_url) as sender:
        for subject in subjects:
            await sender.publish(subject)
        await sender.flush()
    await connection.flush()
    assert received == subjects


def private_names(tree):
    """Each private name in the code, and whether it is a member of `self`."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                own = True
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                own = True
            case ast.Attribute(attr=name) | ast.alias(name=name) | ast.Constant(value=str(name)):
                own = False
            case _:
                continue

        if name.startswith("_") and not name.endswith("__"):
            yield name, own


@pytest.fixture(scope="module")
def private_to_nats():
    files = Path(nats.aio.__file__).parent.glob("*.py")
    return {name for path in files for name, _ in private_names(ast.parse(path.read_text()))}


def test_each_private_member_that_the_connection_uses_has_a_test(private_to_nats):
    [cls] = [
        node
        for node in ast.parse(CONNECTION.read_text()).body
        if isinstance(node, ast.ClassDef) and node.name == "Connection"
    ]
    assert {name for name, _ in private_names(cls)} & private_to_nats == TESTED


def test_only_the_connection_uses_a_private_member(private_to_nats):
    checked = []
    for path in set(SOURCE.rglob("*.py")) - {CONNECTION}:
        tree = ast.parse(path.read_text())
        nodes = list(ast.walk(tree))
        imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
        # Only these files can get hold of an object of nats-py.
        if {"nats", "jetstream"} & set(path.relative_to(SOURCE).parts) or any(
            line.split()[1].startswith("nats") or "nats.connection" in line for line in imports
        ):
            checked.append(path.name)
            used = {name for name, own in private_names(tree) if not own}
            assert not used & private_to_nats, path
            classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
            bases = {ast.unparse(base).split(".")[-1] for cls in classes for base in cls.bases}
            assert not bases & {"Client", "Connection", "Msg", "Subscription"}, path
    assert {"api.py", "transport.py"} <= set(checked)
