"""Turns a decision about a call into records. No I/O.

An approver's decision is not the last word. It may allow a call whose tool requires a person's yes,
or ask again for a yes that has been given. So `verdict` first works out what the decision comes to,
and `records_for` then makes the records. A `CallReview` also says whether a call repeats one that
may have run, and makes the records that park it or move it to the background. The caller writes
them.
"""

import hashlib
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus.codec import canonical
from makaio_adapters.bus.paging import fit_approvals
from makaio_adapters.ids import new_id, now
from makaio_contracts.approvals import (
    OWN_NEEDS_A_PERSON,
    counted,
    escalations,
    unless_answered,
    yes_to,
)
from makaio_contracts.base import Json
from makaio_contracts.parked import NEVER, WaitKind

from ..session.catalog import FROM_MESSAGE, AvailableTool
from ..state import records as r
from ..state.calls import RUNNING_NOTE, WAITING_NOTE, CallState
from ..state.state import State
from ..state.unknown import combined, unsettled_tools

PARKED_MS = 7 * 86_400_000
MAX_BACKGROUND_CALLS = 100
MAX_PARKINGS = 20
_REASON_LENGTH = 1000
_WAITS: dict[type, WaitKind] = {c.Confirm: "confirm", c.Defer: "defer", c.Escalate: "escalate"}
_CHANGED = "The tool's parameters changed while this call waited, so no earlier yes counts. "
_UNSETTLED = (
    "This call was not run, because the same one was made before and may have run. It cannot be "
    "made again until an operator has settled the outcome of that one, or its result has come."
)
_UNSTOPPED = "A sub-agent could not be stopped, and may have made the same call. "
_CHOICES = "Run it again, give its result, or deny it."
_OWN_CHOICES = "Give its result, or deny it to leave its outcome unknown."
_DENIED = c.Deny().message
_NOT_DONE = "The call was denied, or could not be done."


@dataclass(slots=True)
class CallReview:
    """A call that is being decided, with the arguments that the decision is about.

    `yeses` are those that people have given to these arguments, and to the tool as it is.
    `elsewhere` has the calls that may have run in the session's relatives.
    """

    adapter_id: str
    session_id: str
    state: State
    call: CallState
    args: Json
    yeses: list[c.Confirmation]
    elsewhere: c.UnknownCalls | None = None

    def digest(self, args: Json) -> str:
        """The hash that binds an approval to this session, call, tool and arguments."""
        bound = canonical((self.session_id, self.call.id, self.call.name, args))
        return hashlib.sha256(bound).hexdigest()

    def audit(
        self, decision: c.Decision | c.Resolution, by: str | None, answers: c.Approval | None = None
    ) -> r.Judged:
        """The audit record. The approval that it `answers` cannot be answered again."""
        said = getattr(decision, "message", None) or getattr(decision, "reason", None)
        return r.Judged(
            c.Audit(
                tool_call_id=self.call.id,
                tool_name=self.call.name,
                args=self.args,
                hash=self.digest(self.args),
                action=decision.action,
                basis=decision.basis or said or getattr(decision, "prompt", None),
                by=by,
                to=getattr(decision, "to", answers.to if answers else None),
                at=now(),
                approval_id=answers.approval_id if answers else None,
                updated_input=getattr(decision, "updated_input", None),
                own=self.call.own,
                requester=self.state.requester_of(self.call),
            )
        )

    def unasked(self) -> r.Judged:
        """The audit record of a call that an outside agent began without asking."""
        audit = self.audit(c.Deny("The agent ran it without asking."), None).audit
        return r.Judged(replace(audit, action="unasked"))

    def beyond_yes_or_no(self, decision: c.Decision | c.Resolution) -> str | None:
        """Why the decision cannot be passed on, if the call is an outside agent's own."""
        if not self.call.own:
            return None
        edit = getattr(decision, "updated_input", None)
        if edit is not None and canonical(edit) != canonical(self.args):
            name = "updated_input"
        elif getattr(decision, "background", False):
            name = "background"
        else:
            return None
        return f"{self.call.name} is the agent's own tool, so its call takes no `{name}`."

    def approval(
        self, kind: WaitKind, args: Json, ms: int | None = None, **details: Any
    ) -> c.Approval:
        """A new, single-use approval."""
        may_have_run = kind == "outcome_unknown" or self.call.in_doubt
        waiting = self.call.approval
        return c.Approval(
            approval_id=new_id(self.state.agent_id),
            adapter_id=self.adapter_id,
            agent_id=self.state.agent_id,
            session_id=self.session_id,
            principal=self.state.options.principal,
            tenant=self.state.options.tenant,
            tool_call_id=self.call.id,
            tool_name=self.call.name,
            args=args,
            hash=self.digest(args),
            kind=kind,
            parked_at=waiting.parked_at if waiting and waiting.kind == kind else now(),
            expires_at=NEVER if kind == "outcome_unknown" else now() + (ms or PARKED_MS),
            fingerprints=self.call.fingerprints(args) if may_have_run else [],
            background=self.call.background,
            requester=self.state.requester_of(self.call),
            own=self.call.own,
            **details,
        )

    def deny(
        self, decision: c.Deny, by: str | None = None, *, settles: bool = False
    ) -> list[r.Record]:
        """The records of a denial. Its result says that it is one, as "Done." alone would not.

        Only the answer to an unknown outcome itself `settles` that. Any other denies a second run.
        """
        call, reason = self.call, decision.message.removeprefix(_DENIED).strip()
        said = "Making the call again was denied." if call.dispatched or call.doubted else _DENIED
        why = f"{said} {reason}".strip()
        result = call.failed(why) if settles else self.not_run(why)
        # Whoever runs an external tool knows what happened, so the result does not say that it may
        # have run. They do not know that of an earlier run.
        if call.external and decision.basis != "expired" and not call.doubted:
            result = r.Finished(call.id, call.name, f"{_NOT_DONE} {reason}".strip(), is_error=True)
        ending = r.Ending("cancelled", decision.message, by=by)
        return [result, *(self.stop(ending) if decision.should_abort else [])]

    def expired(self) -> list[r.Record]:
        """The records of a parked call whose time is up."""
        call = self.call
        if call.delegated:  # It does not end. Its sub-agent is polled, in case a signal was lost.
            return [r.Nudged(call.id)]
        if call.external_job:
            why = f"No result came from {call.name} in time, and it may still be running."
            return [self.park_unknown(why)]
        if call.doubted:
            return [self.not_run(f"Nobody approved a second run of {call.name} in time.")]
        denial = c.Deny("No answer came in time.", basis="expired")
        return [self.audit(denial, None, call.approval), *self.deny(denial)]

    def not_run(self, why: str) -> r.Finished | r.Parked:
        """The call fails. If this was to be its second run, the first is as unknown as it was."""
        if self.call.doubted:
            return self.park_unknown(f"{why} Its first run may have had an effect.")
        return self.call.failed(why)

    def stop(self, ending: r.Ending) -> list[r.Record]:
        """The record that ends the call's turn. A background call ends no turn."""
        return [] if self.call.background else [r.Stopping(ending)]

    def unknown_calls(self) -> c.UnknownCalls | None:
        """The other calls that may have run: here, in a sub-agent, a caller or a fork's source."""
        state, parent = self.state, self.state.next_options.parent
        above = parent.unknown if parent else None
        if not (state.doubted or above or self.elsewhere):
            return None
        others = [each for each in state.approvals if each.tool_call_id != self.call.id]
        here = c.UnknownCalls(unsettled=unsettled_tools(others), earlier=[*state.doubted])
        return combined(above, self.elsewhere, here)

    def unsettled_repeat(self, args: Json) -> r.Finished | None:
        """The call's result if, with these arguments, it repeats one whose outcome is unknown."""
        known = self.unknown_calls()
        if known and known.unsettled.keys() & self.call.fingerprints(args):
            return None if self.call.doubted else self.call.cancelled(_UNSETTLED)
        return None

    def hold_back(self, tool: AvailableTool) -> list[r.Record]:
        """The records that end or park an allowed call, given what is known by now."""
        call = self.call
        if repeat := self.unsettled_repeat(call.args):
            return [repeat]
        if self._must_warn(tool):
            return self._park(c.Confirm(f"Run {call.name}?"), tool)
        return []

    def _orphan_may_run(self, tool: AvailableTool) -> bool:
        """Whether the tool is unsafe to repeat, and an orphan on another store may be using it."""
        known = None if tool.rerunnable else self.unknown_calls()
        return bool(known and known.unstopped)

    def _must_warn(self, tool: AvailableTool) -> bool:
        """Whether the call needs a yes from a person who knows that it may have been made."""
        return self._orphan_may_run(tool) and not (self.call.warned or self.call.doubted)

    def warning(self, args: Json, tool: AvailableTool) -> str:
        """What whoever approves the call with these arguments must know of earlier ones."""
        call = self.call
        if call.dispatched or call.doubted:
            return "An earlier attempt may have run. "
        if (known := self.unknown_calls()) is None:
            return ""
        if known.earlier and set(known.earlier).intersection(call.fingerprints(self.args, args)):
            return "The same call was made before, and may have run. "
        if self._orphan_may_run(tool):
            return _UNSTOPPED
        if call.name in known.unsettled.values():
            return f"An earlier call of {call.name}, with other arguments, may have run. "
        return ""

    def duplicate(self) -> r.Finished | None:
        """The result for a call that repeats one whose outcome the model has yet to see."""
        if repeat := self.unsettled_repeat(self.args):
            return repeat
        call, unseen = self.call, [*self.state.background.values(), *self.state.untold]
        # A client tells a repeat from a new call by its id. An outside agent's own call is in the
        # background only as an unknown outcome, which was checked above.
        if not unseen or call.stage != "new" or call.parkings or call.direct or call.own:
            return None
        mine = {canonical(call.block.args), canonical(self.args)}
        for other in unseen:
            theirs = other.block.args, other.approval.args if other.approval else other.args
            same_tool = other.name == call.name and not other.own
            if same_tool and mine.intersection(map(canonical, theirs)):
                return call.failed(
                    "This call was not run, because the same one was made before. That one's "
                    "outcome will come in a later message."
                )
        return None

    def leave_turn(self, tool: AvailableTool) -> list[r.Record]:
        """The record that takes an allowed call of a background tool out of its turn, if it may."""
        leaves = tool.info.annotations.background and not self.call.dispatched
        leaves = leaves and self._may_leave_its_turn()
        return [r.Backgrounded(self.call.id, RUNNING_NOTE)] if leaves else []

    def leave_behind(self) -> list[r.Record]:
        """The records that take a parked or running call out of its turn, if it may leave."""
        call = self.call
        if not self._may_leave_its_turn():
            return []
        left = r.Backgrounded(call.id, call.note)
        if (wait := call.approval) is None:
            return [left]
        return [r.Rechecked(replace(wait, background=True), call.signals_seen), left]

    def hand_over(self, tool: AvailableTool) -> list[r.Record]:
        """Park an allowed call of an external tool, until whoever runs it gives its result."""
        from_message = tool.info.toolset_name == FROM_MESSAGE
        ms = math.ceil((tool.info.wait_seconds or 0) * 1000)
        wait = self.approval("external", self.args, ms, from_message=from_message)
        leaving = self.leave_turn(tool)
        return [r.Parked(replace(wait, background=True) if leaving else wait), *leaving]

    def park_unknown(self, why: str) -> r.Parked:
        """Park a call that may or may not have taken effect, for a person to decide.

        It keeps no yes: those were for one run, and this may be a second.
        """
        prompt = f"{why} {_OWN_CHOICES if self.call.own else _CHOICES}"
        not_before = self.call.dispatched.start_by if self.call.dispatched else None
        return r.Parked(
            self.approval("outcome_unknown", self.call.args, prompt=prompt, not_before=not_before)
        )

    def invalid_edit(self, fault: str) -> list[r.Record]:
        """The records of a decision whose `updatedInput` does not fit the tool."""
        why = f"Error: the call was not run, as its approver's arguments are invalid: {fault}"
        return [self.not_run(why)]

    def verdict(self, decision: c.Decision, tool: AvailableTool) -> c.Decision:
        """What comes of an approver's decision, given the yeses so far."""
        call = self.call
        if isinstance(decision, c.Deny):
            return decision
        if fault := self.beyond_yes_or_no(decision):
            return c.Deny(f"The approver's answer was refused. {fault}")
        if call.outdated(tool.digest) and isinstance(decision, c.Allow | c.Defer):
            edit = getattr(decision, "updated_input", None)
            decision = c.Confirm(f"Run {call.name}?", updated_input=edit, basis="the tool changed")
        yeses = self._yeses_after(decision)
        owed = [each for each in escalations(decision, *call.also) if not yes_to(each, yeses)]
        if short := next((each for each in owed if self._still_waits(each, yeses)), None):
            # One party's yeses are all gathered under one approval, before anything else is asked.
            return replace(short, also=[each for each in owed if each is not short])
        if not isinstance(decision, c.Defer):
            edit, decision = decision.updated_input, unless_answered(decision, yeses)
            if owed:
                decision = replace(owed[0], updated_input=edit, also=owed[1:])
        if isinstance(decision, c.Allow):
            if not (basis := self._why_ask(decision, tool)):
                return decision
            decision = c.Confirm(f"Run {call.name}?", None, decision.updated_input, basis=basis)
        if call.parkings >= MAX_PARKINGS:
            # An approver may name a new signal, a new party or new arguments for ever.
            how = "deferred" if isinstance(decision, c.Defer) else "parked"
            return c.Deny(f"{call.name} was not run, as it was {how} {MAX_PARKINGS} times.")
        return decision

    def records_for(self, verdict: c.Decision, tool: AvailableTool) -> list[r.Record]:
        """The records of a verdict, whose `updatedInput` must fit the tool."""
        if isinstance(verdict, c.Deny):
            return self.deny(verdict)
        if isinstance(verdict, c.Allow):
            args = self._args_after(verdict)
            allowed = r.Allowed(self.call.id, args, self.digest(args), tool.digest)
            return [self.unsettled_repeat(args) or allowed]
        return self._park(verdict, tool)

    def _args_after(self, decision: c.Decision) -> Json:
        edit: Json | None = getattr(decision, "updated_input", None)
        return self.args if edit is None else edit

    def _yeses_after(self, decision: c.Decision) -> list[c.Confirmation]:
        """The yeses that still count. Nobody has said yes to arguments that it rewrites."""
        if self.yeses and canonical(self._args_after(decision)) == canonical(self.args):
            return self.yeses
        return []

    def _also(self, decision: c.Decision) -> list[c.Escalate]:
        """The escalations that the call must pass, whatever the approver says later."""
        new: list[c.Escalate] = []
        if isinstance(decision, c.Escalate):
            new = [decision] if decision.approvers > 1 else decision.also
        return escalations(*self.call.also, *new)

    def _still_waits(self, wait: c.Escalate, yeses: list[c.Confirmation]) -> bool:
        """Whether this asks for more yeses to the open approval, which has just had one."""
        open_now = self.call.approval
        return bool(
            open_now
            and yeses
            and open_now.to == wait.to
            and canonical(open_now.args) == canonical(self.args)
        )

    def _why_ask(self, allow: c.Allow, tool: AvailableTool) -> str | None:
        """Why a person must be asked although the approver allows the call, if one must."""
        own = self.call.own
        if self.yeses:  # The call now runs only with arguments that a person has seen.
            if not self._yeses_after(allow):
                return OWN_NEEDS_A_PERSON if own else "the arguments changed"
        elif own and not allow.own:
            return OWN_NEEDS_A_PERSON
        elif tool.info.annotations.requires_approval:
            return "requires_approval"
        return "a sub-agent could not be stopped" if self._must_warn(tool) else None

    def _park(self, wait: c.Confirm | c.Defer | c.Escalate, tool: AvailableTool) -> list[r.Record]:
        changed = self.call.tool_changed or self.call.outdated(tool.digest)
        yeses, also = self._yeses_after(wait), self._also(wait)
        why = (_CHANGED if changed else "") + self.warning(self._args_after(wait), tool)
        why += _missing_facts(self.call.own)
        details: Json
        match wait:
            case c.Confirm():
                details = {"ms": wait.timeout_ms, "prompt": why + wait.prompt}
            case c.Escalate():
                details = {"approvers": wait.approvers, "confirmations": counted(wait, yeses)}
                if self.call.approval and self._still_waits(wait, yeses):
                    same = replace(self.call.approval, **details)
                    return [r.Rechecked(same, self.call.signals, confirmations=yeses, also=also)]
                details |= {"ms": wait.timeout_ms, "to": wait.to, "prompt": why + wait.reason}
            case c.Defer():
                details = {
                    "ms": wait.timeout_ms,
                    "signal": wait.signal,
                    "prompt": why.strip() or None,
                }
        approval = self.approval(_WAITS[type(wait)], self._args_after(wait), **details)
        warned = self._orphan_may_run(tool) and not isinstance(wait, c.Defer)
        parked = r.Parked(approval, tool.digest, yeses, also, warned=warned)
        if (wait.background or tool.info.annotations.background) and self._may_leave_its_turn():
            parked = replace(parked, approval=replace(approval, background=True))
            return [parked, r.Backgrounded(self.call.id, WAITING_NOTE)]
        return [parked]

    def _may_leave_its_turn(self) -> bool:
        """Whether the call may go to the background."""
        state = self.state
        # A sub-agent or an ephemeral agent is stopped after its turn, which would cancel the call.
        if state.options.parent or state.options.ephemeral or state.next_options.ephemeral:
            return False
        if self.call.background or state.stopping(self.call):
            return False  # It has left already, or must end with its turn.
        # Its outcome will be a message with the call's id, so no other message may have that id.
        others = len(state.background) - len(state.direct_calls)
        return others < MAX_BACKGROUND_CALLS and not state.knows(self.call.id)


def _missing_facts(own: c.OwnCall | None) -> str:
    """What an outside agent left out of its call, for a client that shows only the prompt."""
    if not (own and own.missing):
        return ""
    words = {"name": "which tool this is", "arguments": "what all of its arguments are"}
    return f"The agent has not said {', or '.join(words[each] for each in own.missing)}. "


def resolved(call: CallState, answer: c.Resolution, max_payload: int) -> c.Resolved:
    """What came of an answer that has just been applied to the call. It always fits the bus."""
    reply = partial(c.Resolved, success=True)
    if not isinstance(answer, c.Allow):
        return reply(outcome="denied" if isinstance(answer, c.Deny) else "settled")
    if call.approval and not call.unknown:
        (approval,) = fit_approvals([call.approval], max_payload)
        return reply(outcome="waiting", approval=approval)
    refused = partial(reply, outcome="denied_by_policy" if call.denied else "failed")
    if call.approval:  # It does not run again, so its outcome is still unknown.
        return refused(reason=(call.approval.prompt or "")[:_REASON_LENGTH])
    if call.result:
        return refused(reason=call.result.output[:_REASON_LENGTH])
    return reply(outcome="runs")


def without_second_run(wait: c.Approval) -> c.Approval:
    """A stopped sub-agent's unknown outcome, in words that do not offer to run the call again."""
    choices = "Its sub-agent was stopped, so it cannot run again. Give its result, or deny it."
    return replace(wait, prompt=wait.prompt and wait.prompt.replace(_CHOICES, choices))


def tampered(call: CallState) -> str:
    """The error message for stored arguments that do not match their hash."""
    return (
        f"The stored arguments of {call.name} no longer match their hash, so the call will not "
        "run. The journal was altered or damaged."
    )
