"""Starts a NATS server and the four processes, each as its own user, and stops them afterwards.

It needs nats-server on PATH. Given a URL, as in `run.py redis://127.0.0.1:6379`, it uses that bus
instead. Given OPENAI_MODEL with OPENAI_API_KEY or OPENAI_BASE_URL, it uses that model, and
otherwise a scripted one.
"""

import asyncio
import os
import secrets
import shutil
import signal
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from contextlib import AsyncExitStack
from pathlib import Path

HERE = Path(__file__).parent
SERVICES = ("worker", "approver", "adapter")
PASSWORDS = {role: "p" + secrets.token_hex(16) for role in (*SERVICES, "application", "gateway")}


async def stop(process: Process) -> None:
    if process.returncode is None:
        process.send_signal(signal.SIGINT)
    await process.wait()


async def start_server(stack: AsyncExitStack) -> dict[str, str]:
    """Start the server on a free port, and return each role's URL."""
    if not shutil.which("nats-server"):
        sys.exit("nats-server is not on PATH. Install it with apt-get or brew.")
    data = stack.enter_context(tempfile.TemporaryDirectory())
    options = ["-c", HERE / "nats.conf", "-p", "-1", "-sd", data]
    env = os.environ | {f"{role.upper()}_PASSWORD": word for role, word in PASSWORDS.items()}
    server = await asyncio.create_subprocess_exec("nats-server", *options, env=env, stderr=PIPE)
    stack.push_async_callback(stop, server)
    line = b""
    async for line in server.stderr:
        if b"Listening for client connections" in line:
            address = line.split()[-1].decode()
            return {role: f"nats://{role}:{word}@{address}" for role, word in PASSWORDS.items()}
    raise RuntimeError(f"nats-server did not start: {line.decode()}")


async def start(stack: AsyncExitStack, role: str, url: str) -> Process:
    env = os.environ | {"BUS_URL": url}
    if url.startswith("nats://"):
        env["NATS_URL"] = url  # The adapter then keeps its journal in that server's JetStream.
    script = HERE / f"{role}.py"
    process = await asyncio.create_subprocess_exec(sys.executable, script, env=env, stdout=PIPE)
    stack.push_async_callback(stop, process)
    return process


async def main(url: str | None = None) -> int:
    async with AsyncExitStack() as stack:
        urls = dict.fromkeys(PASSWORDS, url) if url else await start_server(stack)
        services = [await start(stack, role, urls[role]) for role in SERVICES]
        for service in services:
            if not (ready := await service.stdout.readline()):
                return 1
            print(ready.decode(), end="")
        application = await start(stack, "application", urls["application"])
        await application.wait()
    worker, approver, _ = services
    for process in (approver, worker, application):
        print((await process.stdout.read()).decode(), end="")
    return application.returncode


sys.exit(asyncio.run(main(*sys.argv[1:2])))
