"""Turns a decision about a call into records. No I/O."""

import hashlib
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus.codec import canonical, encode
from makaio_adapters.ids import new_id, now
from makaio_contracts.base import Json
from makaio_contracts.parked import WaitKind

from ..errors import safe_text
from ..session.catalog import FROM_MESSAGE, AvailableTool
from ..state import records as r
from ..state.calls import CallState
from ..state.state import State

PARKED_MS = 7 * 86_400_000
MAX_BACKGROUND_CALLS = 100
_WAITS: dict[type, WaitKind] = {c.Confirm: "confirm", c.Defer: "defer", c.Escalate: "escalate"}
_NOTE = (
    "This call has not run. It waits for a decision, and its outcome will come in a later message. "
    "Do not make it again."
)


@dataclass(slots=True)
class CallReview:
    """A call that is being decided, with the arguments that the decision is about."""

    adapter_id: str
    session_id: str
    state: State
    call: CallState
    args: Json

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
                at=now(),
                approval_id=answers.approval_id if answers else None,
                updated_input=getattr(decision, "updated_input", None),
            )
        )

    def approval(
        self, kind: WaitKind, args: Json, ms: int | None = None, **details: Any
    ) -> c.Approval:
        """A new, single-use approval."""
        return c.Approval(
            approval_id=new_id(self.state.agent_id),
            adapter_id=self.adapter_id,
            agent_id=self.state.agent_id,
            session_id=self.session_id,
            principal=self.state.options.principal,
            tool_call_id=self.call.id,
            tool_name=self.call.name,
            args=args,
            hash=self.digest(args),
            kind=kind,
            expires_at=now() + (ms or PARKED_MS),
            background=self.call.background,
            **details,
        )

    def deny(self, decision: c.Deny) -> list[r.Record]:
        """The records of a denial, whose message becomes the call's result."""
        result = self.call.failed(decision.message)
        if self.call.external and decision.basis != "expired":
            result = replace(result, output=decision.message)  # Whoever runs it has answered.
        stop = self.stop(r.Ending("cancelled", decision.message)) if decision.should_abort else []
        return [result, *stop]

    def stop(self, ending: r.Ending) -> list[r.Record]:
        """The record that ends the call's turn. A background call ends no turn."""
        return [] if self.call.background else [r.Stopping(ending)]

    def duplicate(self) -> r.Finished | None:
        """The result for a new call that repeats one whose outcome the model has yet to see."""
        if self.call.stage != "new" or not self.state.background:
            return None
        mine = {canonical(self.call.block.args), canonical(self.args)}
        for other in self.state.background.values():
            theirs = other.block.args, other.approval.args if other.approval else other.args
            if other.name == self.call.name and mine.intersection(map(canonical, theirs)):
                return self.call.failed(
                    "This call was not run, because the same one was made before. That one's "
                    "outcome will come in a later message."
                )
        return None

    def hand_over(self, tool: AvailableTool) -> r.Parked:
        """Park an allowed call of an external tool, until whoever runs it gives its result."""
        from_message = tool.info.toolset_name == FROM_MESSAGE
        return r.Parked(self.approval("external", self.args, from_message=from_message))

    def park_unknown(self, why: str) -> r.Parked:
        """Park a call that may or may not have taken effect, for a person to decide."""
        prompt = f"{why} Run it again, give its result, or deny it."
        not_before = self.call.dispatched.start_by if self.call.dispatched else None
        return r.Parked(
            self.approval("outcome_unknown", self.args, prompt=prompt, not_before=not_before)
        )

    def invalid_edit(self, fault: str) -> list[r.Record]:
        """The records of a decision whose `updatedInput` does not fit the tool."""
        why = f"Error: the call was not run, as its approver's arguments are invalid: {fault}"
        return [self.call.failed(why)]

    def records_for(
        self, decision: c.Decision, tool: AvailableTool, confirmed: c.Approval | None = None
    ) -> list[r.Record]:
        """The records of an approver's decision, whose `updatedInput` must fit the tool.

        `confirmed` is what a person just allowed.
        """
        if isinstance(decision, c.Deny):
            return self.deny(decision)
        if isinstance(decision, c.Defer):
            return self._park(decision, self.args, decision.timeout_ms, signal=decision.signal)
        args, rewritten = self.args, False
        if decision.updated_input is not None:
            args = decision.updated_input
            rewritten = canonical(args) != canonical(self.args)
        if confirmed:
            runs = not (
                rewritten or (isinstance(decision, c.Escalate) and decision.to != confirmed.to)
            )
        else:
            runs = isinstance(decision, c.Allow) and not tool.info.annotations.requires_approval
        if runs:
            return [r.Allowed(self.call.id, args, self.digest(args))]
        if isinstance(decision, c.Escalate):
            return self._park(decision, args, None, prompt=decision.reason, to=decision.to)
        ask = decision if isinstance(decision, c.Confirm) else c.Confirm(f"Run {self.call.name}?")
        return self._park(ask, args, ask.timeout_ms, prompt=ask.prompt)

    def _park(
        self, decision: c.Confirm | c.Defer | c.Escalate, args: Json, ms: int | None, **details: Any
    ) -> list[r.Record]:
        approval = self.approval(_WAITS[type(decision)], args, ms, **details)
        if decision.background and self._may_leave_its_turn():
            approval = replace(approval, background=True)
            return [r.Parked(approval), r.Backgrounded(self.call.id, _NOTE)]
        return [r.Parked(approval)]

    def _may_leave_its_turn(self) -> bool:
        """Whether the call may go to the background."""
        state = self.state
        # A sub-agent or an ephemeral agent is stopped after its turn, which would cancel the call.
        if state.options.parent or state.options.ephemeral or state.next_options.ephemeral:
            return False
        if self.call.background or state.stopping(self.call):
            return False  # It has left already, or must end with its turn.
        # Its outcome will be a message with the call's id, so no other message may have that id.
        return len(state.background) < MAX_BACKGROUND_CALLS and not state.knows(self.call.id)


def edit_notice(call: CallState) -> str:
    """What goes before the result of a call that did not run with the model's arguments."""
    if not call.edited or call.args == call.block.args:
        return ""
    return f"[The approver changed the arguments to {safe_text(encode(call.args).decode())}]\n"


def tampered(call: CallState) -> str:
    """The error message for stored arguments that do not match their hash."""
    return (
        f"The stored arguments of {call.name} no longer match their hash, so the call will not "
        "run. The journal was altered or damaged."
    )
