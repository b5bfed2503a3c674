"""Runs a script of `clients/`, which drives the gateway with a real JavaScript client."""

import asyncio
from pathlib import Path

from tests.servers import find_program

CLIENTS = Path(__file__).with_name("clients")


async def run_script(name, *args):
    program = find_program("node")
    assert (CLIENTS / "node_modules").exists(), "Install the clients with `make clients`."
    node = await asyncio.create_subprocess_exec(
        program, name, *args, cwd=CLIENTS, stderr=asyncio.subprocess.PIPE
    )
    try:
        _, errors = await asyncio.wait_for(node.communicate(), 25)
    finally:
        if node.returncode is None:
            node.kill()
            await node.wait()
    assert node.returncode == 0, errors.decode()[-2000:]
