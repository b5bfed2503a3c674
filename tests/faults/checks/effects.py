"""What the tools did, against the journals and what the clients asked for."""

from collections import Counter


def _all(evidence, kind):
    return [record for journal in evidence.journals.values() for record in journal.of(kind)]


def _yeses(evidence):
    """How many approvals a client really allowed, by the call's id and the approval's kind."""
    asked = [answer.asked for answer in evidence.answers if answer.operation == "resolve"]
    allowed = {(each["approval_id"], each["by"]) for each in asked if each["action"] == "allow"}
    audits = [record["audit"] for record in _all(evidence, "judged")]
    used = {a["approvalId"] for a in audits if (a.get("approvalId"), a.get("by")) in allowed}
    parked = [record["approval"] for record in _all(evidence, "parked")]
    return Counter(
        (each["toolCallId"], each["kind"]) for each in parked if each["approvalId"] in used
    )


def check_effects_are_approved(evidence):
    yeses = _yeses(evidence)
    allowed = [(record["callId"], record["args"]) for record in _all(evidence, "allowed")]
    for effect in evidence.effects:
        call = effect.call_id, {"tag": effect.tag, "rule": effect.rule}
        confirmed = effect.rule != "deny" and yeses[effect.call_id, "confirm"]
        if effect.tool == "pick":
            yield f"{effect} is the body of an external tool"
        elif call not in allowed or not (effect.rule == "allow" or confirmed):
            yield f"{effect} was not approved"


def check_effects_are_not_repeated(evidence):
    yeses, runs, first_call = _yeses(evidence), Counter(), {}
    for effect in evidence.effects:
        runs[effect.tag] += 1
        if first_call.setdefault(effect.tag, effect.call_id) != effect.call_id:
            yield f"{effect} ran before, with another idempotency key"
        elif (
            effect.tool == "pay" and runs[effect.tag] > 1 + yeses[effect.call_id, "outcome_unknown"]
        ):
            yield f"{effect} ran again, and nobody allowed that"


def check_effects_are_dispatched(evidence):
    dispatches = Counter(record["callId"] for record in _all(evidence, "dispatched"))
    for call_id, runs in Counter(effect.call_id for effect in evidence.effects).items():
        if runs > dispatches[call_id]:
            yield f"{call_id} ran {runs} times, and has {dispatches[call_id]} `dispatched` records"


def check_no_effect_follows_an_interrupt(evidence):
    for answer, journal in evidence.answered("interrupt"):
        interrupted = journal.views[answer.before].running
        sent = {record["callId"] for record in journal.of("dispatched", answer.after)}
        for effect in evidence.effects:
            call = journal.calls.get(effect.call_id)
            late = effect.at > answer.answered_at and effect.call_id not in sent
            if late and call and not call.note and call.message_id == interrupted:
                yield f"{answer}, and then came {effect}"


def check_results_tell_of_effects(evidence):
    ran = {effect.call_id for effect in evidence.effects}
    audits = [record["audit"] for record in _all(evidence, "judged")]
    given_by_a_person = {audit["toolCallId"] for audit in audits if audit["action"] == "result"}
    for result in _all(evidence, "finished"):
        call_id, output = result["callId"], result["output"]
        if result.get("isError"):
            if call_id in ran and "may have" not in output:
                yield f"{call_id} ran, and its result is {output!r}"
        elif call_id not in ran | given_by_a_person:
            yield f"{call_id} never ran, and its result is {output!r}"
