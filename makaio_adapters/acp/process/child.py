"""One agent's process, as a transport for the `acp` package's connection.

The package's own transport keeps a line of any length, and passes over one that is not JSON. This
one ends the process instead, and remembers why. The connection then sees the end of the stream and
fails its requests with a `ConnectionError`, and `error()` has the cause.
"""

import asyncio
import json
import os
import signal
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, cast

from makaio_adapters import supervisor
from makaio_adapters.core import ProviderError, redacted
from makaio_contracts.errors import ErrorCategory

from .output import MAX_STDOUT, Flood, Output, secrets_of

# All that an agent inherits of our environment.
BASICS = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
MAX_OPEN_REQUESTS = 256


class AgentEnded(ProviderError):
    """The agent's process has ended, or could not start."""


class AgentProcess:
    """Make one with `start`."""

    def __init__(self, name: str, secrets: Iterable[str], maybe_secret: Iterable[str]) -> None:
        self.name = name
        self.pid: int | None = None
        self._secrets = list(secrets)
        self._output = Output([*self._secrets, *maybe_secret])
        # Why it ended, as the rest of a sentence that begins "The agent". The first cause stands.
        self._cause: str | None = None
        self._open_requests = 0
        self._stdin: asyncio.WriteTransport | None = None
        self._control: asyncio.StreamWriter | None = None
        self._started, self._changed, self._ended = (asyncio.Event() for _ in range(3))
        self._stopping = False
        self._task: asyncio.Task[None] | None = None

    @classmethod
    async def start(
        cls,
        command: Sequence[str],
        *,
        cwd: str | os.PathLike[str],
        env: Mapping[str, str] | None = None,
        secrets: Iterable[str] = (),
    ) -> Self:
        """Raises `AgentEnded` if it cannot start. Errors show no value of `env` or `secrets`."""
        env = env or {}
        own = {name: value for name, value in env.items() if name not in BASICS}
        self = cls(os.path.basename(command[0]), secrets, secrets_of(own))
        inherited = {name: os.environ[name] for name in BASICS if name in os.environ}
        program = {"command": [*map(os.fspath, command)], "cwd": os.fspath(cwd)}
        self._task = asyncio.create_task(self._run({**program, "env": {**inherited, **env}}))
        try:
            await self._started.wait()
        except asyncio.CancelledError:
            await self.close()
            raise
        if self.pid is None:
            raise await self.error()
        return self

    @property
    def running(self) -> bool:
        return not self._stopping

    async def send(self, message: dict[str, Any]) -> None:
        """A message to an agent that has ended is dropped, and `receive` reports the end."""
        if "method" not in message:
            self._open_requests -= 1
        if self._stopping or not self._stdin or self._stdin.is_closing():
            return
        if "id" in message and "error" not in message:
            self._output.count_afresh()
        if self._stdin.get_write_buffer_size() > MAX_STDOUT:
            self._stop("does not read its stdin")
        else:
            self._stdin.write(json.dumps(message, separators=(",", ":")).encode() + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        """The next message, or None once the agent and all that it started have ended."""
        # The connection starts a task for each message. Let it run before the next is read.
        await asyncio.sleep(0)
        while self._output.lines or not self._ended.is_set():
            if not self._output.lines:
                self._changed.clear()
                await self._changed.wait()
            elif message := self._parse(self._output.lines.popleft()):
                return message
        return None

    async def close(self) -> None:
        """End the agent and all that it started, and wait until they are gone."""
        self._stop("was stopped")
        await self._ended.wait()

    async def error(
        self, cause: str = "was stopped", category: ErrorCategory = "provider"
    ) -> AgentEnded:
        """End it, and return an error with the cause and the end of its stderr.

        `cause` follows the words "The agent", as in "sent nothing for 60 seconds". It is used only
        if the agent had not already ended.
        """
        self._stop(cause)
        await self._ended.wait()
        message = self.without_env(f"The agent `{self.name}` {self._cause}.")
        if tail := self._output.stderr_tail():
            message += f" The end of its stderr:\n{tail}"
        return AgentEnded(category, message)

    def without_env(self, text: str) -> str:
        """An error's text without the agent's secrets, or any other value of its `env`."""
        return self._output.blanked(text)

    def without_secrets(self, text: str) -> str:
        """A call's output without `secrets`. Blanking every value of `env` would garble it."""
        return redacted(text, self._secrets)

    def _parse(self, line: bytes) -> dict[str, Any] | None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            kind = "JSON"
        else:
            kind = "JSON-RPC"
            if isinstance(message, dict) and ("method" in message or "id" in message):
                self._open_requests += "method" in message and "id" in message
                if self._open_requests <= MAX_OPEN_REQUESTS:
                    return message
                self._stop(f"has more than {MAX_OPEN_REQUESTS} requests open")
                return None
        shown = self.without_env(line.decode(errors="replace"))[:200]
        cause = f"printed something that is not {kind}: {shown!r}"
        # If it has exited since, both facts help.
        self._cause = f"{cause}, and {self._cause}" if self._cause else cause
        self._stop(cause)
        return None

    def _stop(self, cause: str) -> None:
        """Have the supervisor end it, and read no more of what it printed."""
        self._cause = self._cause or cause
        self._output.drop_stdout()
        self._stopping = True
        if self._control:
            with suppress(OSError):
                self._control.write_eof()

    def _printed(self, fd: int, data: bytes) -> None:
        try:
            if fd == 2:
                self._output.add_stderr(data)
            elif not self._cause:
                if data:
                    self._output.add_stdout(data)
                else:
                    self._output.end_stdout()
                self._changed.set()
        except Flood as flood:
            self._stop(str(flood))

    async def _run(self, program: Mapping[str, object]) -> None:
        """Owns the supervisor and its pipes, from start to end."""
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                transport, pipes = await asyncio.get_running_loop().subprocess_exec(
                    lambda: _Pipes(self._printed),
                    *supervisor.command(theirs.fileno()),
                    pass_fds=[theirs.fileno()],
                    # The agent could read its parent's variables. Python may need these to start.
                    env={k: v for k, v in os.environ.items() if k.endswith("_LIBRARY_PATH")},
                    # A signal to our process group must not end the supervisor with us.
                    start_new_session=True,
                )
            self._stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            try:
                await self._supervise(ours, program, pipes)
            finally:
                if self._stdin.get_write_buffer_size():
                    self._stdin.abort()
                transport.close()
        except OSError as error:
            self._stop(f"could not be started: {error}")
        finally:
            ours.close()
            self._stopping = True
            for event in (self._started, self._changed, self._ended):
                event.set()

    async def _supervise(
        self, ours: socket.socket, program: Mapping[str, object], pipes: "_Pipes"
    ) -> None:
        reports, control = await asyncio.open_connection(sock=ours)
        silence = asyncio.create_task(self._stop_without_stdout(pipes))
        facts: dict[str, Any] = {}
        try:
            control.write(json.dumps(program).encode() + b"\n")
            self._control = control
            if self._stopping:
                control.write_eof()
            with suppress(OSError):
                async for line in reports:
                    facts |= json.loads(line)
                    if "pid" in facts:
                        self.pid = facts["pid"]
                        self._started.set()
        finally:
            # Also when the loop cancels this task: the supervisor must live to do its work.
            silence.cancel()
            self._stopping, self._control = True, None
            control.close()
            await pipes.exited.wait()
        if self.pid and "exit" not in facts:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        # A process that could not be ended may still hold the pipes.
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await pipes.closed[1].wait()
                await pipes.closed[2].wait()
        self._cause = self._cause or _ending(facts)

    async def _stop_without_stdout(self, pipes: "_Pipes") -> None:
        await pipes.closed[1].wait()
        # Most likely it is exiting, and its exit code says more.
        self._stopping = True
        await asyncio.sleep(5)
        self._stop("closed its stdout")


class _Pipes(asyncio.SubprocessProtocol):
    """Passes on what is printed. At the end of a pipe, it passes on `b""`."""

    def __init__(self, printed: Callable[[int, bytes], None]) -> None:
        self._printed = printed
        self.closed = {1: asyncio.Event(), 2: asyncio.Event()}
        self.exited = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._printed(fd, data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd in self.closed:
            self._printed(fd, b"")
            self.closed[fd].set()

    def process_exited(self) -> None:
        self.exited.set()


def _ending(facts: Mapping[str, Any]) -> str:
    """What the supervisor's reports say of how the agent ended."""
    if "error" in facts:
        return f"could not be started: {facts['error']}. Check that it is installed, and its folder"
    if (code := facts.get("exit")) is None:
        return "lost its supervisor process, so commands that it started may still run"
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with code {code}"
