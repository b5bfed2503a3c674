"""A real nats-server for tests: a free loopback port, JetStream on."""

import json
import subprocess
import time
from pathlib import Path

import pytest

from tests.servers import find_program


def find_server():
    return find_program("nats-server")


class NatsServer:
    """A server with its files in `directory`. `config` is the text of its configuration file.

    It keeps its port and its JetStream data across restarts.
    """

    def __init__(self, directory, config="max_payload: 8MB"):
        self.directory = Path(directory)
        self.config = config
        self.port = -1
        self.process = None

    @property
    def url(self):
        return f"nats://127.0.0.1:{self.port}"

    def start(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "nats.conf").write_text(self.config)
        options = f"-c nats.conf -a 127.0.0.1 -p {self.port} -js -sd . --ports_file_dir ."
        with (self.directory / "nats.log").open("a") as log:
            self.process = subprocess.Popen(
                [find_server(), *options.split()], cwd=self.directory, stdout=log, stderr=log
            )
        deadline = time.monotonic() + 30
        while not (port := self._listening()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                log = (self.directory / "nats.log").read_text()
                raise RuntimeError(f"nats-server did not start:\n{log}")
            time.sleep(0.005)
        self.port = port
        return self

    def _listening(self):
        # The server writes this file once it accepts clients.
        for path in self.directory.glob(f"*_{self.process.pid}.ports"):
            if text := path.read_text():
                return int(json.loads(text)["nats"][0].rpartition(":")[2])
        return None

    def stop(self):
        """Kill the server, as a crash would."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        return self.start()

    __enter__ = start

    def __exit__(self, *exc_info):
        self.stop()


@pytest.fixture
def nats_server(tmp_path_factory):
    """A fresh, running server."""
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture
def nats_url(nats_server):
    return nats_server.url
