"""Each event that a client heard. One may be missed or repeated, but none may be false."""

from collections import defaultdict

from tests.faults.checks.answers import not_known_yet, told
from tests.faults.journal import summary


def _heard(evidence):
    yield from evidence.events
    for answer, _ in evidence.answered("stream"):
        for event in answer.value:
            ending = event.get("outcome"), event.get("errorCategory")
            if not not_known_yet(evidence.journals[event["sessionId"]], *ending):
                yield event


def check_one_outcome_is_announced(evidence):
    outcomes = defaultdict(dict)
    for event in _heard(evidence):
        if event["subject"] == "agent.complete":
            outcomes[event["sessionId"], event["messageId"]][event["outcome"]] = None
    for (session_id, message_id), heard in outcomes.items():
        if len(heard) > 1:
            yield f"{message_id} of {session_id} was announced as {' and as '.join(heard)}"


def check_announced_outcomes(evidence):
    for event in _heard(evidence):
        if event["subject"] == "agent.complete":
            session_id, message_id = event["sessionId"], event["messageId"]
            said = told(event, "message", "toolCalls")
            if said != (true := evidence.journals[session_id].outcomes.get(message_id)):
                yield f"{message_id} of {session_id} was announced as {said}, and stored as {true}"


def _texts(record):
    return "".join(
        part["block"].get("content", "") for part in record["response"]["entry"]["parts"]
    )


# For each subject: the type of record behind it, what the event says, and what a record says.
SOURCES = {
    "agent.user_message.sent": ("accepted", lambda e: e["messageId"], lambda r: r["messageId"]),
    "agent.turn.started": ("began", lambda e: e["turnId"], lambda r: r["turnId"]),
    "agent.message": ("responded", lambda e: e["content"], _texts),
    "agent.decision": ("judged", lambda e: e["decision"], lambda r: r["audit"]),
    "agent.tool.started": ("dispatched", lambda e: e["toolCallId"], lambda r: r["callId"]),
    "agent.tool.completed": (
        "finished",
        lambda e: (e["toolCallId"], e["result"], e["success"]),
        summary,
    ),
    "agent.tool.completed, in the background": (
        "backgrounded",
        lambda e: (e["toolCallId"], e["result"]),
        lambda r: (r["callId"], r["note"]),
    ),
    "agent.rewound": ("rewound", lambda e: e["messageId"], lambda r: r["messageId"]),
}


def check_events_have_records(evidence):
    stored = {
        (session_id, subject): [recorded(record) for record in journal.of(kind)]
        for session_id, journal in evidence.journals.items()
        for subject, (kind, _, recorded) in SOURCES.items()
    }
    for event in _heard(evidence):
        subject = event["subject"] + (", in the background" if event.get("background") else "")
        if subject in SOURCES:
            said = SOURCES[subject][1](event)
            if said not in stored[event["sessionId"], subject]:
                yield f"{subject} of {event['sessionId']} said {said}, and no record does"


def check_announced_pauses(evidence):
    for event in _heard(evidence):
        if event["subject"] == "agent.paused":
            said = event["messageId"], {approval["approvalId"] for approval in event["approvals"]}
            views = evidence.journals[event["sessionId"]].views
            if said not in (each for view in views for each in view.parked.items()):
                yield f"agent.paused of {event['sessionId']} said {said}, which was never so"
