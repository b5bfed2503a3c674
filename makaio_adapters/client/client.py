"""One agent, as an application sees it."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any, Self, TypeVar, overload

import makaio_contracts as c
from makaio_adapters.bus import Bus, BusError, Gap
from makaio_adapters.ids import agent_of, new_id
from makaio_contracts.base import Json

from .feeds import after_snapshots, until_settled
from .reply import Reply, answerable, reply_of
from .retry import request_with_retry
from .typed import Mistyped, continuing, joined, parse_output, schema_of

T = TypeVar("T")
_Message = str | c.Message | Json

# How long one request for a result waits. On NATS it is also how soon a dead adapter is noticed.
_LOCAL_WAIT_MS, _REMOTE_WAIT_MS = 30_000, 5_000
_MENDS = 2
# A yes goes to the approver again, which has a minute by default.
_RESOLVE_SECONDS = 90


class AgentClient:
    """Starts an agent with `StartAgent`'s fields when entered, and stops it when left."""

    agent_id: str
    session_id: str

    def __init__(self, bus: Bus, adapter_id: str, **start: Any) -> None:
        self.bus = bus
        self.adapter_id = adapter_id
        # The id of `initial_message`, if there is one.
        self.message_id: str | None = None
        self._start = start
        self._stops = True
        # Which adapter a sub-agent's approval is on.
        self._elsewhere: dict[str, str] = {}

    @classmethod
    def open(cls, bus: Bus, adapter_id: str, *, session_id: str, **start: Any) -> Self:
        """Attach to a session's agent, resuming or creating it. Leaving only detaches."""
        client = cls(bus, adapter_id, mode="open", session_id=session_id, **start)
        client._stops = False
        return client

    async def __aenter__(self) -> Self:
        fields = _wire(self._start) | {"adapterId": self.adapter_id}
        started = await request_with_retry(self.bus, c.StartAgent, fields, repeatable=False)
        self.agent_id, self.session_id = started.agent_id, started.session_id
        self.message_id = started.message_id
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if self._stops:
                await self.stop()
        except BusError as failure:
            # With no adapter there is no agent to stop, and another error matters more.
            if error is None and failure.code not in ("no_handler", "adapter_closing"):
                raise

    @overload
    async def ask(self, message: _Message, *, output_type: type[T], **send: Any) -> Reply[T]: ...
    @overload
    async def ask(self, message: _Message, **send: Any) -> Reply[Any]: ...
    async def ask(self, message: _Message, *, output_type: Any = None, **send: Any) -> Reply[Any]:
        """Send a message and wait for its outcome or a pause. A failure raises `AgentError`."""
        if output_type is None:
            return await self.wait(await self.send(message, **send))
        first = await self.send(message, output_type=output_type, **send)
        reply, mends = await self.wait(first), 0
        while reply.outcome == "completed":
            try:
                return parse_output(reply, output_type)
            except Mistyped as error:
                if (mends := mends + 1) > _MENDS:
                    raise
                # The type has rules that its JSON Schema does not, so only this side can tell.
                again = continuing(send) | {"message_id": f"{first}#{mends}"}
                message_id = await self.send(error.correction, output_type=output_type, **again)
            reply = joined(reply, await self.wait(message_id))
        return reply

    async def send(self, message: _Message, *, output_type: Any = None, **send: Any) -> str:
        """Send a message, with any of `SendMessage`'s fields, and return its id."""
        own = {"message": message, "messageId": send.pop("message_id", None) or new_id("msg")}
        if output_type is not None:
            send["response_schema"] = schema_of(output_type)
        fields = _wire(send) | self._ids | own
        return (await request_with_retry(self.bus, c.SendMessage, fields)).message_id

    @overload
    async def wait(self, message_id: str, *, output_type: type[T]) -> Reply[T]: ...
    @overload
    async def wait(self, message_id: str) -> Reply[Any]: ...
    async def wait(self, message_id: str, *, output_type: Any = None) -> Reply[Any]:
        """Wait for a message's outcome, or for a pause. A failure raises `AgentError`."""
        reply = reply_of(message_id, await self._settled(message_id))
        self._remember(reply.approvals)
        if output_type is not None and reply.outcome == "completed":
            return parse_output(reply, output_type)
        return reply

    @asynccontextmanager
    async def stream(
        self, message: _Message, **send: Any
    ) -> AsyncIterator[AsyncIterator[c.AgentEvent | Gap]]:
        """Send a message, and iterate over its events. Leaving early does not interrupt it."""
        message_id = send["message_id"] = send.get("message_id") or new_id("msg")
        async with self.bus.subscribe(
            "agent.*", agent_id=self.agent_id, message_id=message_id
        ) as own:
            await self.send(message, **send)
            async with until_settled(own, partial(self._settled, message_id)) as events:
                yield events

    @asynccontextmanager
    async def watch(
        self, limit: int = 1000
    ) -> AsyncIterator[AsyncIterator[c.History | c.AgentEvent]]:
        """Iterate over a snapshot, then the events after it; a new snapshot follows a gap."""
        snapshot = partial(self.history, limit=limit)
        async with (
            self.bus.subscribe("agent.*", agent_id=self.agent_id) as own,
            aclosing(after_snapshots(own, await snapshot(), snapshot)) as events,
        ):
            yield events

    async def history(self, *, offset: int | None = None, limit: int = 1000) -> c.History:
        """The latest messages, or those from `offset`, with the session's context and usage."""
        return await request_with_retry(
            self.bus, c.GetHistory, self._ids | {"offset": offset, "limit": limit}
        )

    async def interrupt(self) -> None:
        """Cancel the running or parked turn."""
        await request_with_retry(self.bus, c.Interrupt, self._ids, repeatable=False)

    async def stop(self) -> None:
        """Cancel every message and close the session, which can be resumed later."""
        await request_with_retry(self.bus, c.StopAgent, self._ids, repeatable=False)

    async def resolve(
        self, approval_id: str, decision: c.Resolution | Json, *, by: str | None = None
    ) -> None:
        """Answer a parked call of this agent or of a sub-agent. `wait` then gives the outcome."""
        if agent_of(approval_id) != self.agent_id and approval_id not in self._elsewhere:
            self._remember((await self.history(limit=1)).approvals)
            if approval_id not in self._elsewhere:
                # The id may come from a web request, and be another principal's.
                message = f"This session has no pending approval {approval_id!r}."
                raise BusError("unknown_approval", message)
        adapter_id = self._elsewhere.get(approval_id, self.adapter_id)
        answer = {
            "adapterId": adapter_id,
            "approvalId": approval_id,
            "decision": decision,
            "by": by,
        }
        await request_with_retry(
            self.bus, c.ResolveApproval, answer, _RESOLVE_SECONDS, repeatable=False
        )

    @property
    def _ids(self) -> Json:
        return {"adapterId": self.adapter_id, "agentId": self.agent_id}

    def _remember(self, approvals: list[c.Approval]) -> None:
        if approvals:
            self._elsewhere = {each.approval_id: each.adapter_id for each in answerable(approvals)}

    async def _settled(self, message_id: str) -> c.MessageResult:
        """Ask the journal rather than listen for an event, which a lost connection could drop."""
        wait_ms = _REMOTE_WAIT_MS if self.bus.remote else _LOCAL_WAIT_MS
        question = self._ids | {"messageId": message_id, "waitMs": wait_ms}
        timeout = wait_ms / 1000 + 3 if self.bus.remote else None
        while True:
            found = await request_with_retry(self.bus, c.GetResult, question, timeout)
            if found.status != "pending":
                return found


def _wire(fields: dict[str, Any]) -> Json:
    """Keyword arguments under their wire names. The bus checks them, and names a misspelt one."""
    return {re.sub("_(.)", lambda m: m[1].upper(), name): value for name, value in fields.items()}
