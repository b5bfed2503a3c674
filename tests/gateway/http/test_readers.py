"""A reader that stalls or vanishes stops no turn, and is let go with all that it held."""

import asyncio
import json
import socket
import struct
import sys

import psutil
import pytest

from makaio_adapters.testing import Answer, Hold, ScriptedModel

from ..test_serve import serving

# More than the buffers of the sockets take.
PIECES = ["x" * 20_000] * 200
CONFIG = "http: {address: 0, limits: {read_timeout: 0.5, max_streams: 1}}"
THREAD = "/agents/assistant/threads/t"


async def start_run(url):
    """A bare socket that has read the start of a run."""
    body = {
        "threadId": "t",
        "runId": "r",
        "messages": [{"id": "m", "role": "user", "content": "Go"}],
    }
    head = [
        "POST /agents/assistant/ag-ui HTTP/1.1",
        "Host: localhost",
        "Authorization: Bearer ann",
        "Content-Type: application/json",
        f"Content-Length: {len(json.dumps(body))}",
    ]
    loop, reader = asyncio.get_running_loop(), socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.setblocking(False)
    await loop.sock_connect(reader, (url.host, url.port))
    await loop.sock_sendall(reader, "\r\n".join([*head, "", json.dumps(body)]).encode())
    assert await loop.sock_recv(reader, 12) == b"HTTP/1.1 200"
    return reader


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets a stalled socket time out.")
@pytest.mark.parametrize("vanishes", [False, True])
@pytest.mark.processes
async def test_the_turn_ends_and_the_connection_is_released(tmp_path, vanishes):
    (tmp_path / "serve.yaml").write_text(CONFIG)
    hold = Hold()
    async with ScriptedModel(Answer(hold, *PIECES)) as model:
        flags = ["--config=serve.yaml", "--model=m", f"--base-url={model.url}"]
        async with serving(tmp_path, *flags, MAKAIO_HTTP_TOKEN="ann") as (shop, process):
            async with shop.http.get("/healthz") as health:
                reader = await start_run(health.url)
            with reader:
                address, gateway = reader.getsockname(), psutil.Process(process.pid)

                def connected():
                    return any(each.raddr == address for each in gateway.net_connections())

                assert connected()
                if vanishes:
                    reader.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    reader.close()
                hold.release()
                async with asyncio.timeout(15):
                    while connected():  # noqa: ASYNC110
                        await asyncio.sleep(0.05)
                # This takes the one place for a stream, and gives the first message's outcome.
                again = {"message": "Go", "messageId": "m"}
                status = 429
                while status == 429:
                    status, reply = await shop.call(
                        "ann", "POST", f"{THREAD}/messages?wait=true", again
                    )
                assert reply["result"]["message"] == "".join(PIECES)
