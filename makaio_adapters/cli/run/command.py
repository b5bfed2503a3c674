"""`makaio run`: from flags to a session with its adapter, its tools and its approver."""

import asyncio
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

from msgspec.structs import replace
from rich.console import Console

from makaio_adapters.assistant import Assistant
from makaio_adapters.bus import Bus
from makaio_adapters.client import AgentClient, Reply
from makaio_adapters.core import ADAPTER_GROUP, find_adapter
from makaio_adapters.core.state.fold import fold
from makaio_adapters.core.state.state import State
from makaio_adapters.ids import now
from makaio_adapters.manifest import Manifest, load_manifest
from makaio_adapters.manifest.load import DEFAULT_MODEL
from makaio_adapters.stores import Store
from makaio_adapters.stores.leases import lease_ends
from makaio_contracts import Limits, ToolApprove
from makaio_contracts.semantic import SdkRequest

from ..assistants import conversation_with, load_assistant
from ..connect import make_bus, open_store, provider_adapter, run_adapter_id
from ..errors import BAD_INPUT, FAILED, INTERRUPTED, PAUSED, CommandError
from ..terminal.redirect import diverted, duplicate
from ..terminal.text import line, literal, say, say_json
from ..terminal.view import TerminalView, View
from ..toolbox import Toolbox
from .conversation import Approver, Conversation

_MAX_INPUT = 8 * 1024 * 1024
# These serve OpenAI's models, apart from llama.cpp, which answers to any name if it has one model.
_TAKE_THE_DEFAULT_MODEL = ("openai", "azure", "openrouter", "nanogpt", "llama.cpp")
# The flags that an `Assistant`'s own code decides.
_NOT_FOR_AN_ASSISTANT = (
    *("tools", "files", "mcp", "provider", "runtime", "base_url", "api_key_env"),
    *("max_turns", "store", "bus"),
)


@dataclass(frozen=True)
class Flags:
    """The command's flags. app.py says what each means."""

    manifest: Path | None
    message: Sequence[str] | None
    tools: Sequence[str] | None
    files: Path | None
    mcp: Path | None
    model: str | None
    provider: str | None
    runtime: str | None
    base_url: str | None
    api_key_env: str | None
    max_turns: int | None
    session: str | None
    principal: str | None
    store: str | None
    bus: str | None
    yes: bool
    as_json: bool
    validate: bool
    show_requests: bool
    verbose: bool


async def run(flags: Flags) -> None:
    """Chat or ask once. Only the chat and the answer reach standard output."""
    attended = sys.stdin.isatty() and sys.stdout.isatty() and not flags.as_json
    with duplicate(sys.stdout) as out, duplicate(sys.stderr) as err:
        view = TerminalView(flags.verbose, Console(file=out)) if attended else View(flags.verbose)
        with diverted(partial(view.aside, err)):
            await _Run(flags, view, out).run()


class _Run:
    """Making one reads the manifest, the tools and the message. `run` does the rest."""

    def __init__(self, flags: Flags, view: View, out: TextIO) -> None:
        self._flags, self._view, self._out = flags, view, out
        self._manifest = Manifest(name="assistant")
        self._assistant = None
        if flags.manifest and _is_python(flags.manifest):
            _check_flags_for_an_assistant(flags)
            self._assistant = load_assistant(str(flags.manifest))
        elif flags.manifest:
            self._manifest = load_manifest(flags.manifest, validate=flags.validate)
        self._provider = _choose_provider(self._manifest.provider, flags)
        toolbox = Toolbox(self._manifest, flags.tools or (), flags.files, flags.mcp)
        self._session_id = flags.session or self._manifest.session_id or _new_session_id()
        attended = isinstance(view, TerminalView)
        self._message = _read_message(flags.message or ([] if sys.stdin.isatty() else ["-"]))
        if not self._message and (flags.message or not (attended or flags.session)):
            raise CommandError("There is no message. Give one with -m or on stdin.", BAD_INPUT)
        self._approver = Approver(toolbox, view, flags.yes, attended)
        self._talk: Conversation | None = None
        self._signalled = signal.SIGINT

    async def run(self) -> None:
        """A signal that ends it leaves the turn for `--session` to carry on."""
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(each) != signal.SIG_IGN:
                loop.add_signal_handler(each, self._on_signal, each, task)
        try:
            if isinstance(self._view, TerminalView):
                await self._at_terminal(self._view)
            else:
                await self._piped()
        except asyncio.CancelledError:
            raise CommandError(f"Stopped. {self._way_back()}", 128 + self._signalled) from None

    def _on_signal(self, received: signal.Signals, task: asyncio.Task[None]) -> None:
        if not (received == signal.SIGINT and self._talk and self._talk.interrupt()):
            self._signalled = received
            task.cancel()

    async def _at_terminal(self, view: TerminalView) -> None:
        from .chat import Chat

        while not self._message:
            async with self._open() as talk:
                if not await Chat(talk, view).run():
                    view.note(self._way_back(), "dim")
                    return
            self._session_id = _new_session_id()
            self._approver.always.clear()
        async with self._open() as talk:
            reply = await self._ask_once(talk, Chat(talk, view).follow)
        if status := _status(reply):
            raise CommandError(self._way_back(), status)

    async def _piped(self) -> None:
        async with self._open() as talk:
            reply = await self._ask_once(talk, talk.follow)
        if self._flags.as_json:
            say_json(_report(self._session_id, reply, talk.category), file=self._out)
        elif reply.outcome == "completed":
            say(reply.text, self._out)
        if status := _status(reply):
            way_back = f" {self._way_back()}" if status == PAUSED else ""
            raise CommandError(f"{talk.trouble(reply)}{way_back}", status)
        if problem := talk.trouble(reply):
            self._view.note(problem)

    async def _ask_once(
        self, talk: Conversation, follow: Callable[[str], Awaitable[Reply[Any]]]
    ) -> Reply[Any]:
        """Finish what an earlier run left, and then send the message, if there is one."""
        reply: Reply[Any] | None = None
        for message_id in talk.unfinished:
            reply = await follow(message_id)
            if reply.outcome in ("paused", "cancelled"):
                if self._message:
                    self._view.note("The message was not sent: an earlier turn did not finish.")
                return reply
        if self._message:
            reply = await follow(await talk.agent.send(self._message))
        if reply is None:
            message = "The session has nothing unfinished. Give a message with -m or on stdin."
            raise CommandError(message, BAD_INPUT)
        return reply

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Conversation]:
        async with (
            self._with_assistant(self._assistant)
            if self._assistant
            else self._with_flags() as self._talk
        ):
            yield self._talk

    @asynccontextmanager
    async def _with_assistant(self, assistant: Assistant) -> AsyncIterator[Conversation]:
        flags, session_id = self._flags, self._session_id
        start = {"principal": flags.principal} | ({"model": flags.model} if flags.model else {})
        async with conversation_with(assistant, self._approver, session_id, start) as talk:
            self._show_requests(talk.agent.bus)
            if flags.verbose or (self._approver.attended and not self._message):
                self._view.note(line(f"{assistant.name} · session {session_id}"), "bold")
            yield talk

    @asynccontextmanager
    async def _with_flags(self) -> AsyncIterator[Conversation]:
        flags, manifest, toolbox = self._flags, self._manifest, self._approver.toolbox
        run_id = run_adapter_id(self._session_id)
        async with (
            open_store(flags.store) as store,
            make_bus(flags.bus) as bus,
            AsyncExitStack() as stack,
        ):
            adapter = provider_adapter(
                bus,
                self._provider,
                flags.base_url,
                flags.api_key_env,
                adapter_id=run_id,
                store=store,
                fallback_models=manifest.fallback_models,
                drain_timeout=0,
                **_prices(self._provider, flags.base_url),
                # A person waits this out before answering for a call that was cut off.
                start_within=10 if flags.bus else 3,
            )
            state = await self._stored(store, run_id)
            model = self._model(state.next_options.model or adapter.connector.default_model)
            await toolbox.serve(stack, bus, run_id)
            toolbox.check_offered(state)
            start = self._start_options(state, model)
            self._introduce(state, model)
            bus.handle(ToolApprove, self._approver, approver=run_id)
            bus.on("agent.*", self._view.show, on_gap=lambda gap: None, agent_id=run_id)
            self._show_requests(bus)
            # Entering it carries an unfinished turn on at once, so everything else is ready first.
            await stack.enter_async_context(adapter)
            client = AgentClient.open(bus, run_id, agent_id=run_id, **start)
            agents = start.get("agents", state.next_options.agents) or ()
            unfinished = [*([state.turn.message.message_id] if state.turn else []), *state.queue]
            agent = await stack.enter_async_context(client)
            yield Conversation(agent, self._approver, unfinished, [a.name for a in agents])

    def _show_requests(self, bus: Bus) -> None:
        def show(sent: SdkRequest) -> None:
            self._view.note(f"POST {line(sent.path)} {literal(sent.body, 2)}", "dim")

        # A sub-agent may use another adapter than its caller.
        for name in entry_points(group=ADAPTER_GROUP).names if self._flags.show_requests else ():
            bus.scoped(f"adapter:{name}").on(SdkRequest, show)

    async def _stored(self, store: Store, run_id: str) -> State:
        """The session so far. A killed process holds it until its lease runs out."""
        head = await store.head(run_id, self._session_id)
        if head and head.owner and (await store.leases()).get(head.owner, 0) > now():
            self._view.note("Another process has this session, or had it. Waiting to see.")
            if not await lease_ends(store, head.owner, 0.2):
                raise CommandError(f"Another makaio run is using the session {self._session_id}.")
        return fold(await store.read(run_id, self._session_id))

    def _model(self, usual: str | None) -> str:
        """The model to ask for. `usual` is the session's or the adapter's."""
        manifest = self._manifest
        default = DEFAULT_MODEL if self._provider in _TAKE_THE_DEFAULT_MODEL else None
        from_manifest = manifest.options.model if manifest.names_model or default else None
        if model := self._flags.model or from_manifest or usual or default:
            return model
        raise CommandError(
            f"{self._provider} has no default model. Choose one with --model; "
            f"makaio models --provider {shlex.quote(self._provider)} lists them.",
            BAD_INPUT,
        )

    def _start_options(self, state: State, model: str) -> dict[str, Any]:
        """What is not given here stays as the session had it."""
        flags, manifest, toolbox = self._flags, self._manifest, self._approver.toolbox
        start: dict[str, Any] = {"model": model, "principal": flags.principal}
        if flags.max_turns:
            start["limits"] = replace(
                manifest.options.limits or state.next_options.limits or Limits(),
                max_steps=flags.max_turns,
            )
        if flags.manifest:
            start = manifest.start_options(**start, disallowed_tools=toolbox.blocked, mode=None)
        return start | {"session_id": self._session_id, "toolsets": toolbox.toolsets}

    def _introduce(self, state: State, model: str) -> None:
        view, skipped = self._view, list(self._manifest.skipped)
        talkative = self._flags.verbose or (self._approver.attended and not self._message)
        if talkative:
            view.note(line(f"{self._manifest.name} · {model} · session {self._session_id}"), "bold")
        if skipped and (talkative or not self._flags.validate):
            more = f" and {len(skipped) - 3} more" if len(skipped) > 3 else ""
            view.note(line(f"Not enforced: {', '.join(skipped[:3])}{more}. See makaio validate."))
        for note in self._approver.toolbox.notes:
            view.note(line(note))
        for entry in [each for each in state.history if each.text][-2:] if talkative else ():
            view.note(f"{entry.role}: {line(entry.text, 200)}", "dim")
        if state.turn or state.queue:
            view.note("Carrying on an unfinished turn.")

    def _way_back(self) -> str:
        unstored = self._assistant and not self._assistant._service.parts.adapter_options.get(
            "store"
        )
        if unstored or self._flags.store == "memory":
            return "The session was not stored."
        return f"To carry on, run this again with --session {shlex.quote(self._session_id)}"


def _is_python(source: Path) -> bool:
    """Whether it is `file.py`, `file.py:name` or `module:name`, and so no manifest."""
    where, _, name = str(source).rpartition(":")
    return source.suffix == ".py" or bool(where and name.isidentifier() and not source.exists())


def _check_flags_for_an_assistant(flags: Flags) -> None:
    for name in _NOT_FOR_AN_ASSISTANT:
        # A variable may be set for the other commands, or for the assistant's code to read.
        if (value := getattr(flags, name)) and value != os.environ.get(f"MAKAIO_{name.upper()}"):
            flag = name.replace("_", "-")
            raise CommandError(
                f"--{flag} is not for an Assistant. Set that in its code.", BAD_INPUT
            )


def _prices(provider: str, base_url: str | None) -> dict[str, Any]:
    """The adapter's option for published prices. Another endpoint may charge anything."""
    if provider not in ("openai", "anthropic") or base_url or not find_spec("genai_prices"):
        return {}
    from makaio_adapters.prices import published

    return {"prices": published}


def _new_session_id() -> str:
    return os.urandom(6).hex()


def _choose_provider(wanted: str, flags: Flags) -> str:
    """The manifest's `wanted` provider, unless the flags name another or an endpoint."""
    if flags.provider:
        if flags.runtime and flags.provider not in (
            flags.runtime,
            *find_adapter(flags.runtime)[0].providers,
        ):
            message = f"The runtime {flags.runtime} has no provider {flags.provider!r}."
            raise CommandError(message, BAD_INPUT)
        return flags.provider
    try:
        definition, preset = find_adapter(flags.runtime or wanted)
    except ValueError as error:
        if flags.runtime:
            raise
        message = f"{flags.manifest}: spec.llm.provider: {error} Choose one with --provider."
        raise CommandError(message, BAD_INPUT) from None
    if flags.runtime and (preset or wanted not in definition.providers):
        return flags.runtime
    # A preset brings its key, and a manifest does not choose which key goes to the user's URL.
    return definition.name if flags.base_url and wanted in definition.providers else wanted


def _read_message(parts: Sequence[str]) -> str:
    data = [sys.stdin.buffer.read(_MAX_INPUT + 1) if p == "-" else os.fsencode(p) for p in parts]
    if sum(map(len, data)) > _MAX_INPUT:
        raise CommandError("The message is larger than 8 MiB.", BAD_INPUT)
    try:
        return "\n\n".join(each.decode("utf-8-sig") for each in data).strip()
    except UnicodeDecodeError as error:
        message = f"The message is not UTF-8 text at byte {error.start}. Convert it with iconv."
        raise CommandError(message, BAD_INPUT) from None


def _status(reply: Reply[Any]) -> int:
    return {"completed": 0, "paused": PAUSED, "cancelled": INTERRUPTED}.get(reply.outcome, FAILED)


def _report(session_id: str, reply: Reply[Any], category: str | None) -> dict[str, Any]:
    return {
        "sessionId": session_id,
        "outcome": reply.outcome,
        "text": reply.text,
        "toolCalls": reply.tool_calls,
        "usage": reply.usage,
        "finishReason": reply.finish_reason,
        "error": reply.error,
        "errorCategory": category,
        "approvals": reply.approvals,
    }
