"""The final journals, and the run itself."""

from collections import Counter


def check_nothing_failed(evidence):
    yield from evidence.failures
    for session_id, journal in evidence.journals.items():
        for record in journal.of("ended"):
            if record["ending"].get("category") == "internal":
                yield f"A turn of {session_id} failed: {record['ending']}"


def check_every_message_ends(evidence):
    for session_id, journal in evidence.journals.items():
        for message_id in journal.accepted_at.keys() - journal.outcomes.keys():
            yield f"{message_id} of {session_id} has no outcome"


def check_no_message_runs_twice(evidence):
    for session_id, journal in evidence.journals.items():
        runs = Counter(
            record["messageId"] for record in journal.of("began") + journal.of("steered")
        )
        runs.update(each for record in journal.of("began") for each in record.get("merged", ()))
        yield from (f"{name} of {session_id} ran {n} times" for name, n in runs.items() if n > 1)


def check_every_call_has_one_result(evidence):
    for session_id, journal in evidence.journals.items():
        results = Counter(record["callId"] for record in journal.of("finished"))
        for call_id in journal.calls:
            if results[call_id] != 1:
                yield f"{call_id} of {session_id} has {results[call_id]} results"


def check_every_background_call_has_one_outcome(evidence):
    for session_id, journal in evidence.journals.items():
        taken = Counter(each["messageId"] for each in journal.of("began") + journal.of("dropped"))
        for call_id in (record["callId"] for record in journal.of("backgrounded")):
            if taken[call_id] != 1:
                yield f"{call_id} of {session_id} has {taken[call_id]} outcomes in the history"


def check_an_approval_is_used_once(evidence):
    for session_id, journal in evidence.journals.items():
        uses = Counter(record["audit"].get("approvalId") for record in journal.of("judged"))
        for approval_id, count in uses.items():
            if approval_id and count > 1:
                yield f"{approval_id} of {session_id} was answered {count} times"
