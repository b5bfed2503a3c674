"""The requests that rewind, compact, fork or delete a session, against the journal."""

from collections import Counter


def check_acknowledged_rewinds(evidence):
    for answer, journal in evidence.answered("rewind"):
        records = journal.records[answer.before : answer.after]
        rewound = [each["messageId"] for each in records if each["type"] == "rewound"]
        if answer.asked["message_id"] not in rewound:
            yield f"{answer}, but that rewind was not stored"


def check_rewinds_were_asked_for(evidence):
    asked = {each.asked["message_id"] for each in evidence.answers if each.operation == "rewind"}
    for session_id, journal in evidence.journals.items():
        for message_id, count in Counter(r["messageId"] for r in journal.of("rewound")).items():
            if count > (message_id in asked):
                yield f"{session_id} was rewound to {message_id} {count} times"


def check_acknowledged_compactions(evidence):
    for answer, journal in evidence.answered("compact"):
        stored = [
            r for r in journal.records[answer.before : answer.after] if r["type"] == "compacted"
        ]
        if answer.value and not stored:
            yield f"{answer}, but no summary was stored"


def check_deleted_sessions_are_gone(evidence):
    for answer, _ in evidence.answered("delete"):
        if answer.asked["fork_id"] in evidence.missing:
            yield f"{answer}, but the session is still there"


def check_no_session_is_half_deleted(evidence):
    for session_id, count in evidence.missing.items():
        if count:
            yield f"{session_id} lacks {count} of its records"


def check_forks(evidence):
    for answer, journal in evidence.answered("fork"):
        point = answer.asked["message_id"]
        if answer.value not in [_forked(view, point) for view in journal.during(answer)]:
            yield f"{answer}, but its source never had those messages then"


def _forked(view, message_id):
    """The ids of the users' messages and the outcomes that a fork of this state starts with."""
    position = view.settled if message_id is None else view.position(message_id)
    if position is None:
        return None
    kept = view.before(position)
    calls = {call_id for said in kept for call_id in said.background}
    return [said.id for said in kept if said.id] + [each for each in view.waiting if each in calls]
