"""Each refusal, against the journal."""

# After these a client cannot know whether its request was acted on.
UNCERTAIN = {"connection_lost", "gave_up", "handler_error", "storage", "timeout"}
# These say nothing about the session, but promise that the request was not acted on.
NOT_ACTED_ON = {
    "approver_unavailable",
    "disconnected",
    "no_handler",
    "owner_unreachable",
    "session_busy",
    "too_early",
    "tool_unavailable",
}


def _unknown_message(answer, journal):
    if answer.operation in ("rewind", "fork"):
        views = journal.during(answer)
        return any(view.position(answer.asked["message_id"]) is None for view in views)
    # A stream has sent its message by the time that it waits for it.
    return answer.operation == "wait" and not journal.has(answer.asked["message_id"], answer.before)


def _turn_active(answer, journal):
    return any(view.busy for view in journal.during(answer))


def _cancelled(answer, journal):
    """A compaction ends when the history changes, or an interrupt or a takeover stops the agent."""
    return answer.operation == "compact"


def _approval_resolved(answer, journal):
    return answer.asked["approval_id"] in _answered(journal, answer.after)


def _approval_cancelled(answer, journal):
    approval_id, view = answer.asked["approval_id"], journal.views[answer.after]
    over = view.stopping or approval_id not in view.approvals
    return over and approval_id not in _answered(journal, None)


def _answered(journal, before):
    return [record["audit"].get("approvalId") for record in journal.of("judged", before)]


# Whether each refusal that says something about the session is true. Any other code is false:
# no agent is stopped or unknown, and every approval's id came from the adapter.
CLAIMS = {
    "approval_cancelled": _approval_cancelled,
    "approval_resolved": _approval_resolved,
    "cancelled": _cancelled,
    "turn_active": _turn_active,
    "unknown_message": _unknown_message,
}


def check_refusals_are_true(evidence):
    for answer in evidence.answers:
        if answer.refusal and answer.refusal not in UNCERTAIN | NOT_ACTED_ON:
            is_true = CLAIMS.get(answer.refusal)
            if not (is_true and is_true(answer, evidence.journals[answer.session_id])):
                yield f"{answer}, which was not so"


def check_refused_resolves_do_nothing(evidence):
    """The client repeats a message by itself, so only a resolve is known to be a single request."""
    for answer in evidence.answers:
        if answer.operation == "resolve" and answer.refusal in NOT_ACTED_ON:
            judged = evidence.journals[answer.session_id].of("judged")
            if answer.asked["by"] in [record["audit"].get("by") for record in judged]:
                yield f"{answer}, but it decided the call"
