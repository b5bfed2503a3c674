"""Decides about each call: asks the approver, and takes people's answers to the parked ones.

No call may run without a yes, and a yes may take days to come. Say that the approver answers
`confirm`: the call is parked, and its agent unloads. When a person allows it, the approver is asked
again, since its reasons may have changed, and only then is `Allowed` written. Silence and errors
are never a yes. The call keeps each yes until all who were asked for have given one, unless its
arguments or its tool's schema change first. An escalation to several people is journalled with the
call, so nothing that the approver says later lowers their number.

The call may be answered, cancelled or expire during any `await`. So after its last one, each method
checks that the call is still as it found it. `decisions.py` turns a decision into records.
"""

import asyncio
from typing import TypeVar

from msgspec.structs import asdict, replace

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.bus.codec import canonical
from makaio_adapters.ids import now
from makaio_adapters.log import logger
from makaio_contracts.approvals import unless_answered
from makaio_contracts.errors import ErrorCode
from makaio_contracts.parked import answer_fault, answered_first, has_agreed, tally
from makaio_contracts.semantic import ToolApproval

from ..connector.draft import too_deep
from ..errors import safe_text
from ..events.publisher import EventPublisher
from ..session.catalog import AvailableTool
from ..session.journal import Journal
from ..session.runtime import Runtime
from ..state import records as r
from ..state.calls import CallState
from ..state.state import WhyUsed
from ..state.unknown import combined, unsettled_tools
from .arguments import InvalidArguments, fitting
from .decisions import CallReview, tampered
from .deps import check_deps
from .relatives import unknown_in_relatives
from .results import returned
from .subagents import waits_of

D = TypeVar("D", bound=c.Decision)

_NAME_LENGTH = 1024
# Stands for any tool of an outside agent's own. Nothing is promised of it, and any arguments fit.
_OWN_TOOL = AvailableTool(
    c.ToolInfo(name="own", description="", toolset_name="own", input_schema={"type": "object"})
)

# The approver may exist and have missed the request, so a person is asked instead.
_NO_ANSWER: tuple[ErrorCode, ...] = ("timeout", "connection_lost", "disconnected", "busy")
_WHY_USED: dict[WhyUsed, str] = {
    "approval_expired": "it expired, and the call was denied",
    "approval_cancelled": "the call was cancelled",
}


class Gate:
    """Decides one session's calls. Only an `Allowed` record from here lets a tool run."""

    __slots__ = ("_elsewhere", "_events", "_journal", "_runtime", "_state")

    def __init__(self, runtime: Runtime, journal: Journal, events: EventPublisher) -> None:
        self._runtime = runtime
        self._journal = journal
        self._state = journal.state
        self._events = events
        self._elsewhere: c.UnknownCalls | None = None

    def review(self, call: CallState) -> CallReview:
        """The call under review, with the arguments that it waits or runs with."""
        args = call.approval.args if call.approval else call.args
        key, yeses = self._journal.key, call.confirmations
        return CallReview(*key, self._state, call, args, yeses, self._elsewhere)

    async def read_relatives(self) -> None:
        """Find out which calls may have run in other sessions, for the decisions that follow."""
        store = self._runtime.store
        self._elsewhere = await unknown_in_relatives(store, self._journal, all_subagents=False)

    async def last_check(self, call: CallState, tool: AvailableTool) -> list[r.Record]:
        """The records that end or park an allowed call, if it may repeat another.

        Sub-agents are asked, since one may have an unknown outcome that it has not yet reported.
        """
        if tool.rerunnable:
            return self.review(call).hold_back(tool)
        known = await unknown_in_relatives(self._runtime.store, self._journal, all_subagents=True)
        if started := [each for each in self._state.uncounted if each.subagent_adapter]:
            found = await asyncio.gather(*(waits_of(self._runtime.bus, each) for each in started))
            below: list[c.Approval] = []
            for each, waits in zip(started, found, strict=True):
                below += each.waited_on if waits is None else waits
            known = combined(known, c.UnknownCalls(unsettled=unsettled_tools(below)))
        review = self.review(call)
        review.elsewhere = known
        return review.hold_back(tool)

    def tool(self, call: CallState) -> AvailableTool | None:
        """The call's tool, if its turn had it and the session may still use it."""
        if call.own:
            return _OWN_TOOL
        return self._runtime.catalogs.of(self._state, call.origin.scope).find(call.name)

    async def ask_approver(self, call: CallState, tool: AvailableTool) -> None:
        """Ask about a new call, or again about a deferred one or one whose tool has changed."""
        if (outdated := call.outdated(tool.digest)) and call.stage != "new":
            self._journal.write(r.ToolChanged(call.id))
        review, before, seen = self.review(call), (call.stage, call.approval), call.signals
        parked, fault = call.approval, None
        stop: list[r.Record] = []
        try:
            review.args = await fitting(self._runtime.bus, tool, review.args)
        except InvalidArguments as error:
            if (call.stage, call.approval) == before:
                why = f"Error: invalid arguments for {call.name}: {error}"
                self._journal.write(review.not_run(why))
            return
        if duplicate := review.duplicate():
            return self._journal.write(duplicate)
        await self._journal.sync()
        try:
            decision, by = await self._ask(review, tool), self._approver
            decision, fault = await self._mend_edit(decision, tool)
        except BusError as error:
            (decision, stop), by = self._without_approver(review, error), None
        if (call.stage, call.approval) != before:
            return  # A person answered, or it expired, while the approver was being asked.
        if duplicate := review.duplicate():  # Another call may have gone to the background since.
            return self._journal.write(duplicate)
        same_wait = parked and isinstance(decision, c.Defer) and decision.signal == parked.signal
        if parked and same_wait and not outdated:
            self._journal.write(review.audit(decision, by), r.Rechecked(parked, seen))
            return
        if by:  # Earlier yeses must not stand in for an approver that was silent.
            decision, by = _verdict(review, decision, tool, by)
        records = review.invalid_edit(fault) if fault else review.records_for(decision, tool)
        # A denial that answers a wait and names nobody would be taken for a person's.
        answers = None if isinstance(decision, c.Deny) and not by else parked
        self._journal.write(review.audit(decision, by, answers), *records, *stop)

    def _without_approver(
        self, review: CallReview, error: BusError
    ) -> tuple[c.Decision, list[r.Record]]:
        """Our decision if the approver gave none, and the record, if any, that ends the turn."""
        call, why = review.call, safe_text(error)
        delayed = call.background or call.origin.message.message_id in self._state.delayed
        if error.code in _NO_ANSWER or (error.code == "no_handler" and delayed):
            return c.Confirm(f"Run {call.name}? Its approver did not answer: {why}"), []
        # Whoever made the call reads its result, and the cause may hold a secret.
        logger(tool_call_id=call.id, cause=why).warning("A call's approver failed")
        message = f"{call.name} was not run, because nobody approved it."
        stop = review.stop(r.Ending("error", f"{message} {why}", "approval"))
        return c.Deny(f"{message} Its approver failed."), stop

    async def _mend_edit(self, decision: D, tool: AvailableTool) -> tuple[D, str | None]:
        """The decision with its `updatedInput` made to fit the tool, and why if it cannot be."""
        if (edit := getattr(decision, "updated_input", None)) is None:
            return decision, None
        if too_deep(edit):
            return decision, "they are nested too deeply"
        try:
            args = await fitting(self._runtime.bus, tool, edit)
        except InvalidArguments as error:
            return decision, str(error)
        return replace(decision, updated_input=args), None

    async def resolve(self, request: c.ResolveApproval) -> CallState:
        """Take a person's answer. If this raises, the approval stays open."""
        call, approval = self._find(request.approval_id)
        review, decision = self.review(call), request.decision
        if fault := answer_fault(approval, decision.action):
            raise BusError("invalid_request", fault)
        if fault := review.beyond_yes_or_no(decision):
            raise BusError("invalid_request", f"{fault} The call still waits.")
        if approval.not_before and (early := approval.not_before - now()) > 0:
            message = f"A worker may still start this call. Answer again in {early / 1000:.1f} s."
            raise BusError("too_early", message)
        if isinstance(decision, c.Deny):
            denial = review.deny(decision, request.by, settles=call.unknown)
            self._journal.write(review.audit(decision, request.by, approval), *denial)
        elif isinstance(decision, c.Result):
            done = returned(self._runtime, self._journal, call, decision.output, decision.media)
            self._journal.write(review.audit(decision, request.by, approval), done)
        else:
            await self._confirm(review, approval, decision, request.by)
        return self._state.find_call(call.id) or call  # It may have gone to the background.

    async def _confirm(
        self, review: CallReview, approval: c.Approval, yes: c.Allow, by: str | None
    ) -> None:
        """Take a person's yes, and ask the approver again with it."""
        call = review.call
        tool = self._tool_to_run(review, approval)
        yes, fault = await self._mend_edit(yes, tool)
        await self.read_relatives()
        asked = self.review(call)
        if yes.updated_input is not None:
            asked.args = yes.updated_input
        edited = canonical(asked.args) != canonical(approval.args)
        given = c.Confirmation(approval.approval_id, by, approval.to, approval.kind == "defer")
        outdated = call.outdated(tool.digest)
        if approval.approvers > 1:
            _check_person(approval, by, voided=edited or outdated)
        asked.yeses = [] if outdated else [given] if edited else [*asked.yeses, given]
        if yes.updated_input is None:
            fault = await tool.fault(asked.args)
        if fault:
            raise BusError("invalid_arguments", f"The arguments do not fit {call.name}: {fault}")
        try:
            # Ask again, since the reasons for the decision may have changed.
            expected = call.approver_asked and not edited and approval.approvers == 1
            decision = await self._ask(asked, tool, expected=expected)
        except BusError as error:
            message = (
                f"The approver could not check this answer, so the approval is still open. {error}"
            )
            raise BusError("approver_unavailable", message) from None
        decision, fault = await self._mend_edit(decision, tool)
        # This raises if it expired or was cancelled meanwhile.
        found, approval = self._find(approval.approval_id)
        if found is not call or self._state.closed_at:  # An unknown outcome outlives its turn.
            return await self._confirm(self.review(found), approval, yes, by)
        decision, decided_by = _verdict(asked, decision, tool, self._approver)
        self._journal.write(
            review.audit(yes, by, approval),
            *([r.ToolChanged(call.id)] if outdated else []),
            asked.audit(decision, decided_by),
            *(asked.invalid_edit(fault) if fault else asked.records_for(decision, tool)),
        )

    def _tool_to_run(self, review: CallReview, approval: c.Approval) -> AvailableTool:
        """The tool of a call that a person says yes to. Raises if the call could not run now."""
        call = review.call
        if self._state.closed_at:
            message = "The agent was stopped, so the call cannot run again. Give a result, or deny."
            raise BusError("agent_stopped", message)
        if review.digest(approval.args) != approval.hash:
            raise BusError("hash_mismatch", f"{tampered(call)} Deny it to go on.")
        if (tool := self.tool(call)) is None:
            message = (
                f"No toolset offers {call.name!r} to this agent now. Start it, and answer again."
            )
            raise BusError("tool_unavailable", message)
        check_deps(self._runtime.bus.callers, self._journal.key, call, tool.info)
        return tool

    def signal(self, name: str) -> int:
        """Have the calls that wait for this signal checked again. Returns their number."""
        self.expire()
        calls = self._state.calls
        waiting = [call.id for call in calls if call.approval and call.approval.signal == name]
        self._journal.write(*map(r.Nudged, waiting))
        return len(waiting)

    def expire(self) -> float | None:
        """Deny the parked calls that have expired. Returns the seconds until the next expiry."""
        left = []
        for call in self._state.calls:
            approval = call.approval
            if not approval or call.unknown or (call.delegated and call.runnable):
                continue
            if (ms := approval.expires_at - now()) > 0:
                left.append(ms / 1000)
            else:
                self._journal.write(*self.review(call).expired())
        return min(left, default=None)

    def _find(self, approval_id: str) -> tuple[CallState, c.Approval]:
        self.expire()
        for call in self._state.calls:
            if call.approval and call.approval.approval_id == approval_id:
                if self._state.stopping(call) and call.unknown:
                    raise BusError("too_early", "This call's turn is ending. Answer again.")
                if self._state.stopping(call):
                    raise _already_used("approval_cancelled")
                return call, call.approval
        if why := self._state.used_approvals.get(approval_id):
            raise _already_used(why, self._state.answers.get(approval_id))
        raise unknown_approval(approval_id)

    @property
    def _approver(self) -> str:
        return self._state.options.approver or self._runtime.adapter_id

    async def _ask(
        self, review: CallReview, tool: AvailableTool, *, expected: bool = False
    ) -> c.Decision:
        """The approver's decision. `expected` says that it asked for the latest yes itself.

        An approver may allow whatever is `confirmed`, taking it for the yes that it would have
        asked for. If that is in doubt, it is also asked without, to learn which party it wants.
        """
        decision = await self._request(review, tool, review.yeses[-1] if review.yeses else None)
        if review.yeses and isinstance(decision, c.Allow) and not expected:
            wanted = await self._request(review, tool, None)
            if isinstance(unless_answered(wanted, review.yeses), c.Escalate):
                return wanted
        return decision

    async def _request(
        self, review: CallReview, tool: AvailableTool, confirmed: c.Confirmation | None
    ) -> c.Decision:
        origin = review.call.origin
        question = ToolApproval(
            **self._events.ids(),
            approver=self._approver,
            message_id=origin.message.message_id,
            turn_id=review.call.turn_id,
            tool_call_id=review.call.id,
            tool_name=review.call.name,
            args=review.args,
            reasoning=origin.response.reasoning or None,
            annotations=tool.info.annotations,
            principal=self._state.options.principal,
            tenant=self._state.options.tenant,
            context=self._state.context,
            confirmed=confirmed,
            confirmations=review.yeses,
            may_have_run=bool(review.warning(review.args, tool)),
            requester=self._state.requester_of(review.call),
            own=review.call.own,
        )
        return await self._runtime.namespace.request(question, timeout=None)


async def forward_to_approver(runtime: Runtime, question: ToolApproval) -> c.Decision:
    """The adapter's own handler of `tool_approval`, which sends `agent.toolApprove`."""
    request = c.ToolApprove(**asdict(question))
    try:
        return await runtime.bus.request(request, timeout=runtime.config.approval_timeout)
    except BusError as error:
        # The bus reports a nested request's error as `handler_error`, so raise a new one.
        raise BusError(error.code, error.message) from None


def _verdict(
    review: CallReview, decision: c.Decision, tool: AvailableTool, approver: str
) -> tuple[c.Decision, str | None]:
    """What comes of the decision, and whom the audit names: nobody, for a denial of ours."""
    verdict = review.verdict(decision, tool)
    return verdict, None if isinstance(verdict, c.Deny) and verdict is not decision else approver


def _check_person(approval: c.Approval, by: str | None, *, voided: bool) -> None:
    """Refuse a yes that would not count. `voided` says that the earlier ones no longer do."""
    if not (by and by.strip() and len(by) <= _NAME_LENGTH):
        message = (
            f"This call needs a yes from {approval.approvers} different people, so `by` must name "
            f"who gives this one, in at most {_NAME_LENGTH} characters. The call still waits."
        )
        raise BusError("invalid_request", message)
    if has_agreed(approval, by) and not voided:
        message = f"{by} has already agreed, and the call waits for someone else. {tally(approval)}"
        raise BusError("already_confirmed", message)


def _already_used(why: WhyUsed, action: str | None = None) -> BusError:
    because = _WHY_USED.get(why) or answered_first(action)
    return BusError(why, f"This approval cannot be answered: {because}.")


def unknown_approval(approval_id: str) -> BusError:
    """The error for an id that names no approval."""
    return BusError(
        "unknown_approval", f"No approval has the id {approval_id!r}: see approval.list."
    )
