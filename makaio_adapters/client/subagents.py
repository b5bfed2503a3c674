"""An agent as a tool."""

import dataclasses
from contextlib import AsyncExitStack
from typing import Any, Unpack

from msgspec.structs import replace

from makaio_adapters.bus import Bus, BusError
from makaio_adapters.bus.codec import encode
from makaio_adapters.bus.paging import fit_approvals
from makaio_adapters.ids import new_id
from makaio_adapters.log import logger
from makaio_adapters.tools import Tool, ToolContext
from makaio_adapters.tools.results import failure
from makaio_contracts import Parent, StopAgent, TokenUsage, ToolFailure, ToolResult
from makaio_contracts.base import Json
from makaio_contracts.errors import ErrorCode

from .client import AgentClient
from .options import SubAgentOptions
from .reply import AgentError, Reply
from .retry import request_with_retry

_TASK = {
    "type": "object",
    "properties": {"task": {"type": "string", "description": "The task and all facts it needs."}},
    "required": ["task"],
}
_MESSAGE_ID = "task"
_INHERITED = {"approver", "principal", "tenant", "agent_id", "session_id", "parent"}
_OPTIONS = SubAgentOptions.__annotations__.keys()
# After these, a request to start an agent may have been acted on.
_MAY_HAVE_STARTED: tuple[ErrorCode, ...] = (
    "timeout",
    "connection_lost",
    "handler_error",
    "invalid_reply",
    "closed",
    "storage",
    "owner_unreachable",
)


def agent_tool(
    bus: Bus,
    adapter_id: str,
    *,
    name: str,
    description: str,
    max_depth: int = 3,
    timeout: float = 600,
    **start: Unpack[SubAgentOptions],
) -> Tool:
    """A tool that gives its task to a new agent, started with `StartAgent`'s fields.

    The sub-agent has its caller's approver, principal and tenant. Its session is named after the
    call, so a repeated call finds the same sub-agent, and the tool is idempotent.
    """
    if inherited := start.keys() & _INHERITED:
        raise TypeError(f"A sub-agent's {inherited.pop()} comes from its caller.")
    # Or the mistake would be told only to the model, as each call's result.
    if unknown := start.keys() - _OPTIONS:
        known = ", ".join(sorted(_OPTIONS))
        raise TypeError(f"A sub-agent has no option {min(unknown)!r}. It has {known}.")

    async def delegate(args: Json, ctx: ToolContext[Any]) -> ToolResult:
        call = ctx.call
        if call.depth >= max_depth:
            return failure("execution_error", f"Error: the sub-agent depth limit is {max_depth}.")
        key = call.tool_call_id or new_id("call")
        parent = Parent(
            adapter_id=call.adapter_id or adapter_id,
            session_id=call.session_id or key,
            depth=call.depth + 1,
            budget=call.budget,
            unknown=call.unknown,
            requester=call.requester,
            callers=[
                replace(each, context=call.context) if each.tool_call_id == key else each
                for each in call.callers
            ],
        )
        inherited = {"approver": call.approver, "principal": call.principal, "tenant": call.tenant}
        fields: Json = {"role": "member", **start, **inherited, "agent_id": key}
        # If this is cancelled, the caller's adapter knows whether the sub-agent should go on.
        child = AgentClient.open(bus, adapter_id, session_id=key, parent=parent, **fields)
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(child)
            except BusError as error:
                if error.code in _MAY_HAVE_STARTED:
                    return _lost(name, error)
                # Only the caller's adapter knows whether an earlier try of this call started it.
                return failure("not_sent", f"Error: {name} could not be reached. {error}")
            return await _run(child, args["task"], name)

    made = Tool.from_schema(
        name=name,
        description=description,
        input_schema=_TASK,
        handler=delegate,
        idempotent=True,
        timeout=timeout,
    )
    return dataclasses.replace(made, annotations=replace(made.annotations, delegates_to=adapter_id))


async def _run(child: AgentClient, task: str, name: str) -> ToolResult:
    """Give a started sub-agent its task, and stop it unless it pauses."""
    result = None
    try:
        reply = await _ask(child, task, name)
        if reply.outcome == "paused":
            used = (await child.history(limit=1)).usage
            # The parent's client fetches any arguments that are left out from the sub-agent.
            waiting_on = fit_approvals(reply.approvals, child.bus.max_payload)
            return ToolResult(success=True, waiting_on=waiting_on, usage=used)
        result = _final_result(reply, name)
        ids = {"adapterId": child.adapter_id, "agentId": child.agent_id}
        stopped = await request_with_retry(child.bus, StopAgent, ids, repeatable=False)
    except BusError as error:
        return _lost(name, error, result.data if result else None)
    result = replace(result, unsettled=stopped.unsettled)
    if not stopped.success:
        # It has yet to stop a sub-agent of its own. Without a usage, the caller asks it again.
        return replace(result, usage=None)
    # Its session's usage also has what it collected from such a sub-agent after its turn.
    counted = stopped.usage not in (None, TokenUsage())
    return replace(result, usage=stopped.usage) if counted else result


def _lost(name: str, error: BusError, answer: object = None) -> ToolResult:
    """The result when a request fails, and the sub-agent may have started.

    `timeout` is the code for an outcome that nobody knows. As there is no usage, the caller goes on
    to stop the sub-agent.
    """
    # The error's own words, such as "start one", could lead the model to repeat the call.
    logger(tool=name, cause=str(error)).warning("Contact with a sub-agent was lost")
    message = f"Contact with {name} was lost ({error.code}), and its tools may have run."
    if answer:
        text = answer if isinstance(answer, str) else encode(answer).decode()
        message += f" It had answered: {text}"
    return failure("timeout", message)


async def _ask(child: AgentClient, task: str, name: str) -> Reply[Any]:
    """The sub-agent's reply, even if its turn failed."""
    try:
        return await child.ask(task, message_id=_MESSAGE_ID)
    except AgentError as error:
        if error.reply.outcome != "error" or error.category == "limit":
            return error.reply
        # The parent's user reads a tool's result, and must not get a provider's words.
        logger(tool=name, cause=error.reply.error).warning("A sub-agent failed")
        return dataclasses.replace(error.reply, error=f"It failed ({error.category}).")


def _final_result(reply: Reply[Any], name: str) -> ToolResult:
    """The result of a sub-agent whose turn has ended."""
    # An empty usage tells the caller that a model answered, at an unknown cost.
    usage = reply.usage or (TokenUsage() if reply.model else None)
    if reply.outcome != "completed":
        why = reply.error or reply.outcome
        message = f"{name} did not finish, and its tools may have run: {why}"
        return ToolResult(success=False, error=ToolFailure("execution_error", message), usage=usage)
    answer = reply.text if reply.output is None else reply.output
    if reply.output is None and reply.finish_reason in ("length", "content_filter"):
        answer = f"{answer}\n[The answer was cut short: {reply.finish_reason}.]"
    return ToolResult(success=True, data=answer, usage=usage)
