"""One of an assistant's conversations, named by its id."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from hashlib import sha256
from typing import Any, TypeVar, overload

import makaio_contracts as c
from makaio_adapters.bus import Bus, BusError
from makaio_adapters.bus.codec import canonical
from makaio_adapters.client import AgentClient, Reply
from makaio_adapters.client.client import Validate
from makaio_adapters.client.options import SESSION, misplaced
from makaio_adapters.client.sessions import Sessions
from makaio_contracts.base import Json

from .conversation import Conversation, Output
from .options import check_start, laid_over
from .service import Service
from .team import NamedAgent

T = TypeVar("T")


class Session(Conversation[Output]):
    """What `Assistant.session` gives. Its first message creates the conversation.

    It has the methods of `AgentClient`, and each checks the `principal`.
    """

    def __init__(self, assistant: object, service: Service, session_id: str, start: Json) -> None:
        if not (isinstance(session_id, str) and session_id):
            raise TypeError(f"A session's id is some text, not {session_id!r}.")
        if any(isinstance(each, NamedAgent) for each in start.get("agents") or ()):
            raise TypeError(
                "Give a NamedAgent to the `Assistant`. A session takes AgentDefinitions."
            )
        service.typed.check(start)
        if fault := misplaced(start, SESSION):
            raise TypeError(fault)
        if "initial_message" in start:
            raise TypeError("A session takes no `initial_message`. Give that to `ask` or `send`.")
        check_start(start)
        self.session_id = session_id
        # An assistant that is collected stops its parts.
        self._assistant = assistant
        self._service = service
        self._start = start

    async def send(self, message: str | c.Message | Json, **send: Any) -> str:
        """Send a message without waiting for its outcome, and return its id."""
        send = self._service.typed.fill(send)
        async with self._service.host.use(block=False) as (run, bus):
            agent = await run.call(self._open(bus))
            return await self._service.send(run, self._id, agent.send(message, **send))

    @overload
    async def wait(
        self, message_id: str, *, output_type: type[T], validate: Validate[T] | None = None
    ) -> Reply[T]: ...
    @overload
    async def wait(
        self, message_id: str, *, output_type: None = None, validate: Validate[Output] | None = None
    ) -> Reply[Output]: ...
    @overload
    async def wait(
        self, message_id: str, *, output_type: Any = None, validate: Validate[Any] | None = None
    ) -> Reply[Any]: ...
    async def wait(self, message_id: str, **expected: Any) -> Reply[Any]:
        """Wait for a message's outcome, or for a pause."""
        return await self._on_agent(
            lambda agent: self._service.typed.wait(agent, message_id, **expected)
        )

    async def history(self, *, offset: int | None = None, limit: int = 1000) -> c.History:
        """The latest messages, or those from `offset`. Before the first message there are none."""

        async def read(bus: Bus) -> c.History:
            return await (await self._find_or_expect(bus)).history(
                offset=offset, limit=limit, missing_ok=True
            )

        return await self._service.call(read)

    @asynccontextmanager
    async def watch(
        self, limit: int = 1000
    ) -> AsyncIterator[AsyncIterator[c.History | c.AgentEvent]]:
        """Iterate over a snapshot, then the events after it."""

        async def forwarded() -> AsyncIterator[c.History | c.AgentEvent]:
            while event := await run.call(anext(events, None)):
                yield event

        async with self._service.host.use(block=True) as (run, bus):
            agent, stack = await run.call(self._find_or_expect(bus)), AsyncExitStack()
            try:
                events = await run.call(
                    stack.enter_async_context(agent.watch(limit, missing_ok=True))
                )
                yield forwarded()
            finally:
                await run.call(stack.aclose())

    async def interrupt(self, message_id: str | None = None) -> None:
        """Cancel the running or parked turn, or only this message."""
        await self._on_agent(lambda agent: agent.interrupt(message_id))

    async def resolve(
        self,
        approval_id: str,
        decision: c.Resolution | Json,
        *,
        by: str | None = None,
        deps: object = None,
    ) -> None:
        """Answer one of this session's parked calls. `wait` then gives the outcome."""
        await self._on_agent(lambda agent: agent.resolve(approval_id, decision, by=by, deps=deps))

    async def rewind(self, message_id: str) -> None:
        """Take this user's message and all after it out of the history."""
        await self._on_agent(lambda agent: agent.rewind(message_id))

    async def compact(self, keep: int = 4) -> str | None:
        """Have the model summarise all but the last `keep` turns. Returns the summary, if any."""
        return await self._on_agent(lambda agent: agent.compact(keep))

    async def stop(self) -> None:
        """Cancel every message and parked call. A later message carries the conversation on."""
        await self._on_agent(lambda agent: agent.stop())

    async def delete(self) -> None:
        """Erase the conversation, as `Sessions.delete` does, if it is this principal's."""
        name = self._service.parts.name
        await self._on_agent(lambda agent: Sessions(agent.bus, name).delete(self.session_id))

    @property
    def _id(self) -> str:
        return self.session_id

    @property
    def _new_agent_id(self) -> str:
        """Known before the session exists, so that only its principal can watch it from then."""
        names = [self._service.parts.name, self.session_id, self._start.get("principal")]
        return self._start.get("agent_id") or f"agent_{sha256(canonical(names)).hexdigest()[:32]}"

    async def _open(self, bus: Bus) -> AgentClient:
        usual, start = self._service.parts.start_options(), self._start
        start = {name: value for name, value in start.items() if value is not None}
        fields = {"mode": "open", "agent_id": self._new_agent_id} | laid_over(usual, start)
        fields["clear"] = [*usual["clear"], *start.get("clear", ())]
        try:
            return await self._attach(bus, fields)
        except BusError as error:
            if (error.code, fields["mode"]) != ("session_exists", "fork"):
                raise
        # An earlier message made the fork.
        fork = dict.fromkeys(["source_session_id", "fork_point_message_id"])
        return await self._attach(bus, fields | fork | {"mode": "open"})

    async def _find(self, bus: Bus) -> AgentClient:
        return await self._attach(bus, {"mode": "find", "principal": self._start.get("principal")})

    async def _find_or_expect(self, bus: Bus) -> AgentClient:
        try:
            return await self._find(bus)
        except BusError as error:
            if error.code != "unknown_session":
                raise
        name = self._service.parts.name
        return AgentClient.at(bus, name, session_id=self.session_id, agent_id=self._new_agent_id)

    async def _attach(self, bus: Bus, fields: Json) -> AgentClient:
        agent = AgentClient(bus, self._service.parts.name, session_id=self.session_id, **fields)
        agent.outputs = self._service.outputs
        await agent.attach()
        return agent

    async def _on_agent(self, work: Callable[[AgentClient], Awaitable[T]]) -> T:
        async def found(bus: Bus) -> T:
            return await work(await self._find(bus))

        return await self._service.call(found)
