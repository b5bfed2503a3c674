"""A parked call, and the record of a decision."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec.structs import replace

from .base import Json, Strict
from .messages import OwnCall, Requester

# These stand for a value that was left out. Half of the arguments could be taken for all of them.
OMITTED_TEXT = "[Not shown: too large for one message on the bus.]"
OMITTED: Json = {"$omitted": OMITTED_TEXT}

# The `expiresAt` of a wait that does not expire: the start of the year 9999.
NEVER = 253_370_764_800_000

WaitKind = Literal["confirm", "escalate", "defer", "outcome_unknown", "external", "subagent"]
Answer = Literal["allow", "result", "deny"]

# The answers that each kind of wait takes, by their `action`.
ANSWERS: Mapping[WaitKind, tuple[Answer, ...]] = {
    "confirm": ("allow", "deny"),
    "escalate": ("allow", "deny"),
    "defer": ("allow", "deny"),
    "outcome_unknown": ("allow", "result", "deny"),
    # It is already allowed, and waits for whoever runs it.
    "external": ("result", "deny"),
    # It goes on when the approvals in its `waitingOn` are answered.
    "subagent": (),
}


class Confirmation(Strict, frozen=True):
    """A person's yes to a parked call: for the party `to`, or to a call that was `deferred`."""

    approval_id: str
    by: str | None = None
    to: str | None = None
    deferred: bool = False


class Approval(Strict, frozen=True, kw_only=True):
    """A parked call.

    `kind` is `confirm`, `escalate`, `defer`, `outcome_unknown`, `external` for a call that someone
    else runs, or `subagent` for a call whose sub-agent waits on the approvals in `waitingOn`. A
    `background` call pauses no turn. `fromMessage` marks a tool from a message's `externalTools`.
    Times are Unix milliseconds. An `outcome_unknown` never expires. A call that may have run has
    `fingerprints`: digests of its tool with its arguments, as asked and as edited.

    An escalation needs a yes from `approvers` people, and `confirmations` are those that it has.
    `own` marks a call of an outside agent's own tool. It cannot be edited, or run again.
    A direct call has its `requester`, and so has each call of a sub-agent that works for one.

    Only the gateway sets `answers`, to those that its caller may give, and `mayExplain`, if the
    model would be told that caller's own reason for a denial. It also sets `mayEdit`, if that
    caller's yes may have other arguments, and `servedAs`, to the name of the agent in whose routes
    the call is answered.
    """

    approval_id: str
    adapter_id: str
    agent_id: str
    session_id: str
    principal: Json | str | None = None
    tenant: str | None = None
    tool_call_id: str
    tool_name: str
    args: Json
    hash: str
    kind: WaitKind
    prompt: str | None = None
    to: str | None = None
    approvers: int = 1
    confirmations: list[Confirmation] = []
    signal: str | None = None
    # When the call began this kind of wait. One that release 0.2 or 0.1 parked does not say.
    parked_at: int | None = None
    expires_at: int
    not_before: int | None = None
    waiting_on: "list[Approval]" = []
    background: bool = False
    from_message: bool = False
    fingerprints: list[str] = []
    own: OwnCall | None = None
    requester: Requester | None = None
    answers: list[Answer] = []
    may_explain: bool = False
    may_edit: bool = False
    served_as: str | None = None


class UnknownCalls(Strict, frozen=True, kw_only=True):
    """The calls that may have run, by their fingerprints.

    `unsettled` has the tool's name of each that must not run again yet, and `earlier` has all.
    `unstopped` says that a sub-agent that could not be stopped may be running any call.
    """

    unsettled: dict[str, str] = {}
    earlier: list[str] = []
    unstopped: bool = False


def _number(text: str) -> float:
    """12 and 12.0 are the same amount."""
    return int(value) if (value := float(text)).is_integer() else value


_decode = msgspec.json.Decoder(float_hook=_number).decode


def fingerprints(tool_name: str, *arguments: Json) -> list[str]:
    """The fingerprints of a tool with each of these arguments."""
    calls = (_decode(msgspec.json.encode((tool_name, args))) for args in arguments)
    texts = (msgspec.json.encode(call, order="sorted") for call in calls)
    return sorted({sha256(text).hexdigest()[:32] for text in texts})


def expiry_of(approval: Approval) -> int:
    """When a wait expires. An older release gave an unknown outcome a time, which is ignored."""
    return NEVER if approval.kind == "outcome_unknown" else approval.expires_at


def answers_to(approval: Approval) -> tuple[Answer, ...]:
    """The answers that this wait takes. Only an outside agent can run its own call again."""
    if approval.own and approval.kind == "outcome_unknown":
        return "result", "deny"
    return ANSWERS[approval.kind]


def answer_fault(approval: Approval, action: str) -> str | None:
    """Why this wait cannot be answered with a decision that has this `action`, or `None`."""
    answers = answers_to(approval)
    if action in answers:
        return None
    if not answers:
        waiting_on = [each.approval_id for each in approval.waiting_on]
        return f"This call waits on a sub-agent: answer {waiting_on}."
    fitting = " or ".join(f"`{each}`" for each in answers)
    return f"This {approval.kind} call of {approval.tool_name} takes {fitting}, not `{action}`."


def has_agreed(approval: Approval, by: str | None) -> bool:
    """Whether this person's yes is among those that the wait has."""
    return any(each.by == by for each in approval.confirmations)


def tally(approval: Approval) -> str:
    """Who has agreed, of how many. It is empty for a wait that needs only one answer."""
    if approval.approvers == 1:
        return ""
    count = len(approval.confirmations)
    said = f"{count} of {approval.approvers} people {'has' if count == 1 else 'have'} agreed"
    names = ", ".join(each.by for each in approval.confirmations if each.by)
    return f"{said}: {names}." if names else f"{said}."


def why_it_waits(approval: Approval) -> str:
    """Its prompt and its tally, for a client that shows one text. It may be empty."""
    return " ".join(filter(None, (approval.prompt, tally(approval))))


def answered_first(action: str | None) -> str:
    """What a late answer is told of the one that came first, whose `action_of` was this."""
    did = {
        "allow": "allowed it",
        "edit": "allowed it, with other arguments. If those need more yeses, it has a new id",
        "deny": "denied it",
        "result": "gave its result",
    }
    return f"someone already {did[action]}" if action in did else "it was already answered"


def without_arguments(approval: Approval) -> Approval:
    """A small copy that can still be answered, with a note in place of what can be large."""
    return replace(
        approval,
        args=OMITTED,
        own=approval.own and OwnCall(kind=approval.own.kind, missing=["arguments"]),
        prompt=OMITTED_TEXT if len(approval.prompt or "") > 1024 else approval.prompt,
        waiting_on=[without_arguments(each) for each in approval.waiting_on],
    )


class SubAgent(Strict, frozen=True, kw_only=True):
    """A sub-agent. `sessionId` is also the id of the call that started it, and `name` its tool's.

    `depth` is 1 for a sub-agent of the session that was asked about, and 2 for one of that one's.
    """

    adapter_id: str
    session_id: str
    name: str
    depth: int


class Audit(Strict, frozen=True, kw_only=True):
    """One decision about one call: what, the answer, its basis, who and when (Unix ms).

    `to` is the party that an escalation asks, or that a person answered for. `session.audit` adds
    the call's `status` now, and the `subagent` that made the call, if one did. `own` marks a call
    of an outside agent's own tool. If the agent ran it without asking, the `action` is `unasked`.
    `requester` is as in `Approval`.
    """

    tool_call_id: str
    tool_name: str
    args: Json
    hash: str
    action: str
    basis: str | None = None
    by: str | None = None
    to: str | None = None
    at: int
    approval_id: str | None = None
    updated_input: Json | None = None
    status: str | None = None
    subagent: SubAgent | None = None
    own: OwnCall | None = None
    requester: Requester | None = None


def action_of(audit: Audit) -> str:
    """An answer's action, or `edit` for a yes to other arguments than those that waited."""
    edited = audit.action == "allow" and audit.updated_input not in (None, audit.args)
    return "edit" if edited else audit.action
