"""What must be true of a run's evidence. A check yields a sentence for each anomaly.

Runs and yeses are counted from what the tools and the people noted, and not from the journals.
"""

from collections import defaultdict

from tests.faults.unattended.app import PERIOD

# These say that a yes was not taken. After any other refusal it may have been: if the session's
# owner stores a yes and dies, the other replica applies it again, and says that it is a repeat.
NOT_TAKEN = ("invalid_request", "no_handler")


def each_parked_call_is_noticed(evidence):
    delivered = {(each["approval"], each["reason"]) for each in evidence.delivered}
    for approval in evidence.parked:
        for reason in ("parked", "settled"):
            if (approval, reason) not in delivered:
                yield f"Nobody was told that {approval} is {reason}."


def a_notice_has_one_id(evidence):
    ids, notices = defaultdict(set), defaultdict(set)
    for each in evidence.tries:
        notice = f"{each['approval']} is {each['reason']}"
        ids[notice].add(each["id"])
        notices[each["id"]].add(notice)
    yield from (f"That {key} was told under {len(v)} ids." for key, v in ids.items() if len(v) > 1)
    yield from (f"{key} is the id of {len(v)} notices." for key, v in notices.items() if len(v) > 1)


def each_timed_message_runs_once(evidence):
    return _once(evidence.timers, evidence.work)


def each_firing_runs_once(evidence):
    """A start runs only the latest firing, so one is skipped if no replica lives to start it."""

    def both_were_killed(due):
        return len({name for at, name in evidence.kills if -1 < (at - due) / PERIOD < 3}) == 2

    firings = evidence.firings
    excused = {key for key in evidence.skipped & firings.keys() if both_were_killed(firings[key])}
    return _once(firings, evidence.work, excused)


def _once(wanted, work, excused=()):
    calls = defaultdict(set)
    for each in work:
        calls[each["of"]].add(each["call"])
        # The journal's times are whole milliseconds.
        if each["at"] < wanted.get(each["of"], 0) - 0.001:
            yield f"{each['of']} ran before it was due."
    for key in wanted:
        if (runs := len(calls[key])) > 1 or not (runs or key in excused):
            yield f"{key} ran {runs} times."


def no_call_runs_with_too_few_yeses(evidence):
    last_run = {}
    for run in evidence.deploys:
        since, last_run[run["call"]] = last_run.get(run["call"], 0), run["at"]
        people = {
            each["by"]
            for each in evidence.answers
            if (each["call"], each["version"]) == (run["call"], run["version"])
            and (each["kind"], each["action"]) == ("escalate", "allow")
            and since < each["at"] < run["at"]
            and each["by"]
            and each["came"] not in NOT_TAKEN
        }
        if len(people) < run["people"]:
            yield f"{run['call']} ran with {len(people)} of {run['people']} yeses."


def no_call_runs_after_a_denial(evidence):
    """If a second run is denied, the first is still unknown, and someone may ask for it again."""
    for denial in (each for each in evidence.answers if each["came"] == "denied"):
        later = [
            each
            for each in (*evidence.answers, *evidence.deploys)
            if each["call"] == denial["call"] and each["at"] > denial["at"]
        ]
        asked_again = any(each.get("kind") == "outcome_unknown" for each in later)
        if not asked_again and any(each in evidence.deploys for each in later):
            yield f"{denial['call']} ran after it was denied."


def nothing_else_fails(evidence):
    return evidence.failures


CHECKS = (
    each_parked_call_is_noticed,
    a_notice_has_one_id,
    each_timed_message_runs_once,
    each_firing_runs_once,
    no_call_runs_with_too_few_yeses,
    no_call_runs_after_a_denial,
    nothing_else_fails,
)
