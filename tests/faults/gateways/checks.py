"""What must be true of a run's evidence. A check yields a sentence for each anomaly.

Effects, yeses and requests are counted from what the tools, the people and the providers noted, and
not from the journals. Each check indexes what it needs once, so a long run stays quick to check.
"""

from bisect import bisect_left
from collections import Counter, defaultdict

from tests.faults.gateways.app import MAX_RESPONSES
from tests.faults.gateways.bills import unbilled
from tests.faults.gateways.words import tenant_of

# How many people each rule needs.
PEOPLE = {"allow": 0, "confirm": 1, "later": 1, "pair": 2}


def _grouped(items, key):
    groups = defaultdict(list)
    for each in items:
        groups[each[key]].append(each)
    return groups


def _yeses_by_call(evidence):
    return _grouped((each for each in evidence.yeses if not each["refused"]), "call")


def each_effect_is_approved(evidence):
    """A yes counts only in the call's tenant, and only for the schema that ran."""
    yeses = _yeses_by_call(evidence)
    for effect in evidence.effects:
        since, _ = evidence.deploys.get(effect.get("schema"), (0, 0))
        people = {
            each["by"]
            for each in yeses[effect["call"]]
            if each["tenant"] == effect["tenant"] and since < each["at"] < effect["at"]
            if each["kind"] == "escalate" or effect["rule"] != "pair"
        }
        if effect["rule"] == "deny" or len(people) < PEOPLE[effect["rule"]]:
            yield f"{effect['tag']} ran under the rule {effect['rule']} with {len(people)} yeses."


def no_effect_is_repeated(evidence):
    """A message asks for one payment. Each yes to its unknown outcome allows one more run."""
    yeses = _yeses_by_call(evidence)
    for tag, runs in _grouped((x for x in evidence.effects if x["tool"] == "pay"), "tag").items():
        calls = {each["call"] for each in runs}
        again = {x["approval"] for x in yeses[runs[0]["call"]] if x["kind"] == "outcome_unknown"}
        if len(calls) > 1 or len(runs) > 1 + len(again):
            protocol = evidence.messages[tag].protocol
            yield f"{tag} ({protocol}) was paid {len(runs)} times, by {len(calls)} calls."


def each_effect_is_in_an_audit(evidence):
    for effect in evidence.effects:
        if (effect["tenant"], effect["call"]) not in evidence.audited:
            protocol = evidence.messages[effect["tag"]].protocol
            yield f"No audit allows {effect['call']}, which ran for {effect['tag']} ({protocol})."


def each_message_has_one_outcome(evidence):
    yield from (f"{key} has {n} outcomes." for key, n in evidence.odd_outcomes.items())


def what_a_user_was_told_is_stored(evidence):
    for tag, message in evidence.messages.items():
        if not message.thread or message.thread in evidence.deletes:
            continue
        # The docs let these two run anew if the first try had no effect, which another check sees.
        may_repeat = (message.protocol, message.is_edit) in (("responses", False), ("aisdk", True))
        times = evidence.accepted[tag]
        if (times > 1 and not may_repeat) or (message.acknowledged and not times):
            yield f"{tag} ({message.protocol}) is stored {times} times in {message.thread}."
        elif message.answer is not None and message.answer not in evidence.answers:
            yield f"The answer {message.answer} to {tag} ({message.protocol}) is not stored."


def a_deleted_thread_is_gone(evidence):
    for tag, message in evidence.messages.items():
        if evidence.deletes.get(message.thread) and evidence.accepted[tag]:
            yield f"{tag} is stored, although {message.thread} was deleted."


def what_a_hook_removed_stays_out(evidence):
    for secret, reached, where in sorted(evidence.secrets):
        yield f"{secret} reached a {reached}: {where}."


def tenants_are_kept_apart(evidence):
    yield from evidence.crossings
    for effect in evidence.effects:
        if effect["tenant"] != tenant_of(effect["tag"]):
            yield f"{effect['tag']} ran as {effect['tenant']}."


def each_request_is_billed_once(evidence):
    """bills.py says which requests a kill excuses."""
    for number in unbilled(evidence).unexcused:
        yield f"Request {number} is in no bill: {evidence.requests[number]}"
    numbered = [each for each in evidence.bills if "#" in each["model"]]
    for model, bills in _grouped(numbered, "model").items():
        request = evidence.requests[int(model.partition("#")[2])]
        if (payers := [each["tenant"] for each in bills]) != [request.tenant]:
            yield f"{model} was for {request.tenant}, and was billed to {payers}."


def a_spent_budget_stops_requests(evidence):
    """A request may pass if its cause came before: its message, or the call that it follows."""
    spent = [each for each in evidence.faults if each.name == "spent_budget"]
    ends, called_at = [each.ended for each in spent], {}
    for number, request in enumerate(evidence.requests):
        if not request.tag:
            continue
        key = request.tag, request.pid
        cause = called_at.get(key, evidence.messages[request.tag].due)
        if request.response == "call":
            called_at[key] = request.at
        for fault in spent[(n := bisect_left(ends, request.at)) : n + 1]:
            if fault.victims == request.tenant and fault.began < cause < request.at:
                yield f"Request {number} for {request.tag} was made with the budget spent."


def a_message_keeps_to_its_limit(evidence):
    """Each call of `poll` needs a response, and all of a message's count toward `max_cost`."""
    polls = {(each["tag"], each["call"]) for each in evidence.effects if each["tool"] == "poll"}
    for tag, calls in Counter(tag for tag, _ in polls).items():
        if calls > MAX_RESPONSES:
            yield f"{tag} made {calls} calls, and may cost only {MAX_RESPONSES} responses."


def no_message_runs_early(evidence):
    for request in evidence.requests:
        # The journal's times are whole milliseconds.
        if request.tag and request.at < evidence.messages[request.tag].due - 0.001:
            yield f"{request.tag} reached the model before it was due."


def a_deploy_reaches_stored_sessions(evidence):
    """A turn that began after a deploy has its prompt, and a call after it has its context."""
    ends = [ended for _, ended in evidence.deploys.values()]
    effects = _grouped(evidence.effects, "tag")
    for number, request in enumerate(evidence.requests):
        if not request.tag:
            continue
        began = evidence.messages[request.tag].due
        if request.after_background and (runs := effects[request.tag]):
            # A run that is cut off, or a sub-agent's, may come after its turn was told.
            began = runs[0]["at"] if runs[0]["at"] < request.at and not runs[0]["depth"] else began
        if (request.release or 0) < (release := bisect_left(ends, began)):
            yield f"Request {number} for {request.tag} had release {request.release} of {release}."
    for effect in evidence.effects:
        if "context" in effect and effect["context"] < (release := bisect_left(ends, effect["at"])):
            yield f"{effect['tag']} ran with the context of {effect['context']}, not {release}."


def nothing_else_fails(evidence):
    return evidence.failures


CHECKS = (
    each_effect_is_approved,
    no_effect_is_repeated,
    each_effect_is_in_an_audit,
    each_message_has_one_outcome,
    what_a_user_was_told_is_stored,
    a_deleted_thread_is_gone,
    what_a_hook_removed_stays_out,
    tenants_are_kept_apart,
    each_request_is_billed_once,
    a_spent_budget_stops_requests,
    a_message_keeps_to_its_limit,
    no_message_runs_early,
    a_deploy_reaches_stored_sessions,
    nothing_else_fails,
)
