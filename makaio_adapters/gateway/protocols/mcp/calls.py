"""One caller's MCP calls, as direct calls in their threads.

A caller has one thread for each hour in which they call. So however many months they go on, a call
loads a journal of an hour at most, and `keep_for` can delete the old ones. They are ordinary
threads, so the inbox, the audit and tenants need nothing more.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import anyio
import msgspec

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.client.reply import answerable
from makaio_adapters.client.retry import request_with_retry
from makaio_adapters.log import logger
from makaio_adapters.mcp.serving import Delivery, Refused, Result, Waiting
from makaio_contracts.base import Json
from makaio_contracts.parked import fingerprints

from ...errors import INVALID, HttpError, as_http_error, is_refusal
from ...http.context import Context
from ...http.limits import TurnKey
from ...served import ConnectedAgent
from ...threads.lookup import locate
from ...threads.share import user_key
from ...threads.thread import Thread
from .ids import CallId
from .joining import Joinable
from .watching import RUNNING, Watch

_WHY_PARKED = {
    "outcome_unknown": "It was cut off and may have run, so a person must say what happened.",
    "external": "It is allowed, and waits for whoever runs it.",
    "defer": "It is deferred, and will be judged again later.",
}
_FOR_A_PERSON = "It waits for a person's approval."
_MAY_HAVE_RUN = "The call may have run, or may still. Repeat this request unchanged to find out."
_EARLIER = (
    "[This is the result of an earlier call with the same arguments. This request ran nothing. "
    "Repeating it may make a new call, so do that only if you want one.]"
)


class CallerCalls:
    """The `Calls` of one request's caller. `stack` is closed when that request ends."""

    def __init__(self, ctx: Context, agent: ConnectedAgent, stack: ExitStack) -> None:
        self._ctx, self._agent, self._user = ctx, agent, ctx.caller.user
        self._joinable = Joinable(agent, self._user, self._ended_at)
        self._threads: dict[str, Thread] = {}
        self._watches: dict[CallId, Watch] = {}
        self._stack = stack
        # If the call had ended before this request, the client may already have had its result.
        self._had_ended = False

    async def tools(self) -> Sequence[c.ToolInfo]:
        """The agent's tools."""
        with _as_refusals():
            return await self._agent.tools()

    async def start(self, name: str, arguments: Json) -> str | Result:
        """Make the call, or join the one that it repeats."""
        try:
            new = CallId.new(name, arguments)
        except (ValueError, RecursionError):
            return Result("The arguments are nested too deeply, or are not valid JSON.", False)
        with _as_refusals(_MAY_HAVE_RUN), anyio.CancelScope(shield=True):
            call = await self._joinable.choose(new)
            await self._watch(call)
            try:
                await self._send(call, name, arguments)
            except BusError as error:
                if error.code not in (*INVALID, "unknown_tool", "payload_too_large"):
                    raise
                # Any request that has joined it is refused in the same way.
                await self._joinable.forget(call)
                return Result(error.message, success=False)
        return str(call)

    async def wait(self, call_id: str, seconds: float) -> Result | Waiting | None:
        """The call's result, or why it has none after this long."""
        try:
            call = CallId.read(call_id)
        except ValueError:
            return None
        with _as_refusals(_MAY_HAVE_RUN):
            found = await (await self._watch(call)).next(seconds)
        if not isinstance(found, c.MessageResult):
            return found
        if found.result:
            result = _result_of(call, found.result)
            note = f"{result.note}\n{_EARLIER}".lstrip() if self._had_ended else result.note
            return replace(result, note=note)
        kinds = [each.kind for each in answerable(found.approvals)]
        return Waiting(_WHY_PARKED.get(kinds[0], _FOR_A_PERSON) if kinds else RUNNING)

    async def note_delivery(self, call_id: str, stage: Delivery) -> None:
        """As `Calls.note_delivery`."""
        try:
            await self._joinable.note(CallId.read(call_id), stage)
        except BusError as error:
            # This is usual for a call that ends while its adapter stops.
            log = logger(tool_call_id=call_id, stage=stage, code=error.code)
            log.warning("Could not note a delivery, so a repeat may get this result again")

    async def _thread(self, call: CallId) -> Thread:
        """Only the caller's own threads can be found, whatever the id is."""
        if call.hour not in self._threads:
            session_id, found = await locate(self._agent, self._user, call.thread_id)
            self._threads[call.hour] = Thread(self._ctx, self._agent, session_id, found, self._user)
        return self._threads[call.hour]

    async def _watch(self, call: CallId) -> Watch:
        if call not in self._watches:
            self._watches[call] = Watch(await self._thread(call), str(call), self._stack)
        return self._watches[call]

    async def _send(self, call: CallId, name: str, arguments: Json) -> None:
        """Send the call, unless another request has. While it runs, it counts as a turn."""
        thread, activity, call_id = await self._thread(call), self._ctx.activity, str(call)
        if found := await thread.knows(call_id):
            self._had_ended = found.result is not None
            return
        fields = {
            "adapterId": self._agent.adapter_id,
            "agentId": thread.client.agent_id,
            "toolName": name,
            "args": arguments,
            "callId": call_id,
            "requester": c.Requester(via="mcp", by=self._user.subject),
        }

        async def send() -> None:
            await thread.client.attach()
            # `client.send_call` would give the tool this HTTP request's ContextVars.
            await request_with_retry(self._agent.bus, c.CallTool, fields)

        turn = TurnKey(user_key(self._user), thread.session_id, call_id)
        if not activity.counts(turn):
            activity.admit(turn)
        await activity.run_turn(turn, send, partial(thread.settled, call_id))
        if not thread.existed:
            activity.spawn(self._joinable.sweep)

    async def _ended_at(self, call: CallId) -> int | None:
        thread = await self._thread(call)
        if found := await thread.knows(str(call)):
            return found.ended_at
        raise LookupError(call)


def _result_of(call: CallId, done: c.Complete) -> Result:
    """A whole result lacks the notes that are in the text, so they follow it."""
    summary, notes = done.tool_calls[0], []
    if summary.whole is None:
        return Result(summary.result, summary.success)
    if call.fingerprint not in fingerprints(summary.tool_name, summary.args):
        args = msgspec.json.encode(summary.args).decode()
        notes.append(f"[The call ran with these arguments: {args}]")
    if summary.status == "unknown":
        notes.append("[An earlier attempt may have run.]")
    return Result(summary.result, whole=msgspec.to_builtins(summary.whole), note="\n".join(notes))


@contextmanager
def _as_refusals(if_in_doubt: str = "") -> Iterator[None]:
    """A model reads these words, so they are those for a user, whatever roles its token has."""
    try:
        yield
    except (BusError, HttpError) as error:
        doubt = "" if is_refusal(error) else if_in_doubt
        raise Refused(f"{as_http_error(error).message} {doubt}".strip()) from None
