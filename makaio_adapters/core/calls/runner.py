"""Takes each tool call to its one result, or until it is parked.

A process may die between sending a call and storing its result, and a payment must not then be made
twice. So `Dispatched` is stored before a call is sent. A call that a recovery finds at that stage
may have run: it is sent again only if its tool is read-only or idempotent, and otherwise it is
parked for a person to decide. `startBy` bounds how late a worker may start a call, so that one sent
by a previous owner cannot start after that decision.
"""

import asyncio

from msgspec.structs import replace

from makaio_adapters.bus import BusError
from makaio_adapters.ids import now
from makaio_adapters.log import logger
from makaio_contracts import Approval, CallContext, ExecuteTool, TokenUsage, ToolFailure, ToolResult
from makaio_contracts.errors import ErrorCode
from makaio_contracts.options import Budget

from ..errors import StorageError, safe_text
from ..session.catalog import AvailableTool
from ..session.inputs import context_fault
from ..session.journal import Journal
from ..session.runtime import Runtime
from ..session.structured import ANSWER_TOOL
from ..state import records as r
from ..state.calls import CallState
from ..state.turn import Turn
from ..waiting import Notifier
from .big_results import FETCH_TOOL, fetch_results
from .decisions import tampered
from .deps import deps_of
from .gate import Gate
from .handoffs import hand_off
from .orphans import stop_orphans
from .results import returned
from .subagents import calling_turns, inheritance

# We wait this much longer than the tool's own timeout.
MARGIN_SECONDS = 5
SUBAGENT_POLL_MS = 60_000
_TRIES_TO_START = 3
# A worker did not start the call, and another try or another replica may.
_NOT_STARTED = ("too_late", "tool_changed")
_NOT_RUN = (*_NOT_STARTED, "not_sent", "invalid_arguments")
# After these, nobody can know whether the tool ran.
_LOST: tuple[ErrorCode, ...] = (
    "timeout",
    "connection_lost",
    "handler_error",
    "invalid_reply",
    "closed",
)
_NOT_SENT: tuple[ErrorCode, ...] = (
    "no_handler",
    "disconnected",
    "payload_too_large",
    "invalid_payload",
    "forbidden",
    "busy",
)


class CallRunner:
    """Runs a session's calls. Each step follows from the state alone, also after a recovery."""

    __slots__ = ("_gate", "_journal", "_runtime", "_state")

    def __init__(self, runtime: Runtime, journal: Journal, gate: Gate) -> None:
        self._runtime = runtime
        self._journal = journal
        self._state = journal.state
        self._gate = gate

    async def settle(self, turn: Turn, changed: Notifier) -> None:
        """Return when every call is done or parked, or when the turn must end."""
        calls = list(turn.calls.values())
        if len(calls) == 1:
            return await self.advance(calls[0])
        tasks: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                next_expiry = self._gate.expire()
                self.start_and_stop(calls, tasks, changed)
                if not tasks:
                    return
                await changed.wait(next_expiry)
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)

    def start_and_stop(
        self, calls: list[CallState], tasks: dict[str, asyncio.Task[None]], changed: Notifier
    ) -> None:
        """Keep a task in `tasks` for each of these calls that we have something to do for."""
        for call in calls:
            task = tasks.get(call.id)
            if task and task.done():
                task = None
                if not (ended := tasks.pop(call.id)).cancelled():
                    ended.result()
            if self._state.stopping(call):
                # When another call aborts the turn, let a running tool finish and keep its result.
                if task and call.stage in ("new", "parked"):
                    task.cancel()
            elif call.runnable and not (task or call.with_agent):
                tasks[call.id] = task = asyncio.create_task(self.advance(call))
                task.add_done_callback(lambda _: changed.notify())

    async def advance(self, call: CallState) -> None:
        """Return when the call is done or parked, or when its turn must end."""
        await self._gate.read_relatives()
        while call.runnable and not (call.with_agent or self._state.stopping(call)):
            if call.stage == "new" and not call.parkings and self._refused(call):
                break
            tool = self._gate.tool(call)
            if call.stage == "dispatched" and not _may_rerun(call, tool):
                why = f"The adapter stopped while {call.name} was running."
                self._journal.write(self._gate.review(call).park_unknown(why))
            elif tool is None:
                self._journal.write(*await self._without_toolset(call))
            elif call.delegated:
                await self._poll_subagent(call, tool)
            elif call.stage in ("allowed", "dispatched") and not call.outdated(tool.digest):
                await self._run(call, tool)
            else:
                await self._approve(call, tool)
        await self._journal.sync()
        if call.id in self._state.orphans:
            await stop_orphans(self._runtime.bus, self._journal)

    def _refused(self, call: CallState) -> bool:
        """Fail a new call that is invalid or over `maxToolCalls`. Returns whether it did."""
        max_calls = self._state.limits_for(call).max_tool_calls
        if call.fault:
            self._journal.write(call.failed(f"Error: the call was not run, as {call.fault}"))
        elif max_calls is not None and call.number > max_calls:
            self._journal.write(call.failed(f"Error: not run, as maxToolCalls is {max_calls}."))
        return call.stage == "done"

    async def _without_toolset(self, call: CallState) -> list[r.Record]:
        """The records of a call whose tool no toolset offers. It may be a built-in one."""
        if call.stage == "new" and not call.direct:
            if call.name == FETCH_TOOL.name and self._state.big_results:
                return [await fetch_results(self._journal, call)]
            if call.name == ANSWER_TOOL:
                return [call.failed(f"Error: call {ANSWER_TOOL} alone, and only if offered.")]
            if handoff := hand_off(self._state, call):
                return handoff
        return [self._gate.review(call).not_run(f"Error: Tool {call.name!r} not found")]

    async def _approve(self, call: CallState, tool: AvailableTool) -> None:
        parked = call.approval
        if parked and self._gate.review(call).digest(parked.args) != parked.hash:
            self._refuse_tampered(call)
        else:
            await self._gate.ask_approver(call, tool)

    def _refuse_tampered(self, call: CallState) -> None:
        why = tampered(call)
        stop = self._gate.review(call).stop(r.Ending("error", why, "storage"))
        self._journal.write(call.failed(why), *stop)

    async def _run(self, call: CallState, tool: AvailableTool) -> None:
        """Send an allowed call, unless it must wait or go to the background first."""
        review = self._gate.review(call)
        if review.digest(call.args) != call.hash:
            return self._refuse_tampered(call)
        held_back = await self._gate.last_check(call, tool)
        if call.result or call.approval or self._state.stopping(call):
            return None  # It was cut off meanwhile.
        if held_back:
            return self._journal.write(*held_back)
        if tool.info.external:
            return self._journal.write(*review.hand_over(tool))
        if leaving := review.leave_turn(tool):
            return self._journal.write(*leaving)
        retried = call.dispatched is not None
        result = await self._start(call, tool)
        if (moved := self._state.background.get(call.id)) and not moved.cut_off:
            call = moved  # An outside agent has stopped waiting for it.
        if call.result or call.placeholder:
            return None  # It was cut off, and its tool did not let itself be cancelled.
        self._take_result(call, tool, result, retried=retried)

    def _take_result(
        self, call: CallState, tool: AvailableTool, result: ToolResult, *, retried: bool
    ) -> None:
        """End the call with what its toolset answered, unless that leaves it open."""
        error = result.error
        if error and error.code == "timeout" and not tool.rerunnable:
            self._journal.write(self._gate.review(call).park_unknown(safe_text(error.message)))
        elif error and error.code == "tool_changed" and call.parkings:
            self._journal.write(r.ToolChanged(call.id, never_ran=not retried))
        elif error and error.code in _NOT_RUN and call.doubted:
            self._journal.write(self._gate.review(call).not_run(safe_text(error.message)))
        elif result.waiting_on:
            self._journal.write(r.Parked(self._subagent_wait(call, result), usage=result.usage))
        else:
            self._finish(call, result, retried=retried)
            if error and error.code in _NOT_RUN and not retried and call.id in self._state.orphans:
                # Its sub-agent never started, so there is nothing to stop or to count.
                self._journal.write(r.Collected(call.id, TokenUsage()))

    async def _start(self, call: CallState, tool: AvailableTool) -> ToolResult:
        """Send the call, and again with a new `startBy` while no worker starts it."""
        give_up_at = now() + tool.info.annotations.timeout_seconds * 1000
        tries = 0
        while True:
            start_by = await self._dispatch(call, tool)
            sent = now()
            with self._runtime.recorder.call(call.name) as fail:
                result = await self._send(call, tool, start_by)
                fail(code := result.error.code if result.error else None)
            if code not in _NOT_STARTED or self._state.stopping(call):
                return result
            # A call that waited for a free thread uses up no try, until the tool's timeout is over.
            waited = start_by is not None and now() - sent > (start_by - sent) / 2 > 0
            if not (waited and now() < give_up_at) and (tries := tries + 1) == _TRIES_TO_START:
                return result

    async def _dispatch(self, call: CallState, tool: AvailableTool) -> int | None:
        """Store the call's start, which proves that the session is ours. Returns its `startBy`."""
        window = int(self._runtime.config.start_within * 1000)
        start_by = now() + window if self._runtime.store.durable else None
        # Made now, since once `Dispatched` is written it would say that the tool may have run.
        unsent = call.failed("Error: the call was not sent, because the store failed.")
        first = not (call.dispatched or tool.rerunnable)
        declared = tool.info.annotations
        terms = (tool.rerunnable, start_by, declared.delegates_to, declared.read_only)
        self._journal.write(r.Dispatched(call.id, call.name, call.args, *terms))
        try:
            await self._journal.sync()
        except StorageError:
            if not call.doubted:  # Otherwise it is parked again, as after a crash.
                self._journal.write(unsent)
            raise
        except asyncio.CancelledError:
            if first and self._state.stopping(call) and not self._journal.closed_by:
                why = "The turn ended before the call was sent."
                self._journal.write(r.Finished(call.id, call.name, why, True, status="cancelled"))
            raise
        return start_by

    async def _poll_subagent(self, call: CallState, tool: AvailableTool) -> None:
        """Send a sub-agent's call again: it is idempotent, and returns the current result."""
        seen, approval = call.signals, call.approval
        result = await self._send(call, tool, None)
        if approval and result.waiting_on:
            fresh = replace(self._subagent_wait(call, result), approval_id=approval.approval_id)
            self._journal.write(r.Rechecked(fresh, seen, result.usage))
        else:
            # A result with a usage is the sub-agent's own, so it says truly how the call ended.
            self._finish(call, result, retried=result.usage is None)

    def _subagent_wait(self, call: CallState, result: ToolResult) -> Approval:
        details = {"signal": call.id, "waiting_on": result.waiting_on}
        return self._gate.review(call).approval("subagent", call.args, SUBAGENT_POLL_MS, **details)

    async def _send(self, call: CallState, tool: AvailableTool, start_by: int | None) -> ToolResult:
        request = ExecuteTool(
            toolset_name=tool.info.toolset_name,
            tool_name=call.name,
            input=call.args,
            start_by=start_by,
            # A worker may have a newer tool than the registry has heard of.
            schema_digest=call.schema if call.parkings and not call.delegated else None,
            deps_of=deps_of(self._runtime.bus.callers, self._journal.key, call),
            whole=call.wants_whole,
            context_overrides=self._context(call, tool),
        )
        timeout = tool.info.annotations.timeout_seconds + MARGIN_SECONDS
        try:
            return await self._runtime.bus.request(request, timeout=timeout)
        except BusError as error:
            if error.code in _NOT_SENT:
                failure = ToolFailure(
                    "not_sent", f"Error: {call.name} was not run. {safe_text(error)}"
                )
            else:
                message = f"No result came from {call.name}, which may have run. {safe_text(error)}"
                failure = ToolFailure("timeout" if error.code in _LOST else error.code, message)
            return ToolResult(success=False, error=failure)

    def _context(self, call: CallState, tool: AvailableTool) -> CallContext:
        options, (adapter_id, session_id) = self._state.options, self._journal.key
        return CallContext(
            adapter_id=adapter_id,
            agent_id=self._state.agent_id,
            session_id=session_id,
            turn_id=call.turn_id,
            tool_call_id=call.id,
            idempotency_key=call.direct.key if call.direct else call.id,
            approver=options.approver or adapter_id,
            principal=options.principal,
            tenant=options.tenant,
            context=self._state.context,
            depth=options.parent.depth if options.parent else 0,
            budget=self._budget(call) if tool.info.annotations.delegates_to else None,
            callers=calling_turns(self._runtime, self._journal, call),
            unknown=self._gate.review(call).unknown_calls() if call.subagent_adapter else None,
            requester=self._state.requester_of(call),
        )

    def _budget(self, call: CallState) -> Budget | None:
        """Sub-agents that may run at once share what is left, or each could spend all of it."""
        chain = call.origin.chain
        others = [each for each in self._state.calls if each.origin.chain is chain]
        tools = [self._gate.tool(each) for each in others if not each.result]
        sharing = sum(1 for each in tools if each and each.info.annotations.delegates_to)
        return chain.share(self._state.limits_for(call), max(1, sharing))

    def take_late_result(self, call: CallState, result: ToolResult) -> None:
        """Settle an unknown outcome. After a second run, nobody knows which one this is from."""
        if call.approval and call.in_doubt and not (call.repeated or result.waiting_on):
            self._finish(call, result, retried=False, late=True)

    def _finish(
        self, call: CallState, result: ToolResult, *, retried: bool, late: bool = False
    ) -> None:
        data = result.error.message if result.error else result.data
        code = result.error.code if result.error else None
        if retried and call.subagent_adapter and code in (*_NOT_RUN, "tool_not_found"):
            # Only this try was not run. The sub-agent that an earlier one started may be working.
            logger(tool=call.name, cause=data).warning("Contact with a sub-agent was lost")
            data = f"Contact with {call.name} was lost, and its tools may have run."
        done = returned(self._runtime, self._journal, call, data, result.images)
        text = done.output
        if retried and not result.success:
            text += " An earlier attempt may have run."
        if result.unsettled and call.subagent_adapter:
            names = ", ".join(sorted({each.tool_name for each in result.unsettled}))
            text += f"\n[Its call of {names} may have run. An operator will settle the outcome.]"
            self._journal.write(*inheritance(self._journal, call, result.unsettled))
        change, state = result.context, self._state
        if change and (
            fault := context_fault(
                self._runtime.bus, state.context, state.written.changed(change).over(state.given)
            )
        ):
            text, change = f"{text}\n[The tool ran, but its context was not saved: {fault}]", None
            logger(tool=call.name).warning("A change to the context was refused", why=fault)
        failed = not result.success
        done = replace(done, output=text, context=change, usage=result.usage, late=late)
        if failed:
            done = replace(done, is_error=True, json_at=None, whole=None)
        if result.whole and call.wants_whole:
            done = replace(done, whole=result.whole)
        if code == "result_lost":
            done = replace(done, status="succeeded")
        elif failed and (retried or code == "timeout"):
            done = replace(done, status="unknown")
        self._journal.write(done)


def _may_rerun(call: CallState, tool: AvailableTool | None) -> bool:
    """Whether the tool was safe to repeat when the call was sent, and still is."""
    return bool(call.dispatched and call.dispatched.rerunnable and (not tool or tool.rerunnable))
