"""How much happened in a run. One in which little happened would pass every check."""

from collections import Counter

from tests.faults.gateways.protocols import PROTOCOLS

REPLIES = {name: f"{name} replies" for name in (*PROTOCOLS, "mcp")}
# A short run, or one on a busy machine, goes on until it has had each of these.
NEEDED = (
    *REPLIES.values(),
    "kills",
    "deploys",
    "deletes",
    "by sub-agents",
    "after two yeses",
    "fallbacks",
    "edits",
    "timers",
    "tries at another tenant",
)


def counts(evidence):
    answered = Counter(x.protocol for x in evidence.messages.values() if x.acknowledged)
    requests, effects = evidence.requests, evidence.effects
    return {
        "faults": len(evidence.faults),
        "kills": len(evidence.kills),
        "deploys": len(evidence.deploys),
        "messages": len(evidence.messages),
        **{label: answered[name] for name, label in REPLIES.items()},
        "deletes": sum(evidence.deletes.values()),
        "effects": len(effects),
        "by sub-agents": sum(each["depth"] > 0 for each in effects),
        "after two yeses": sum(each["rule"] == "pair" for each in effects),
        "polls": sum(each["tool"] == "poll" for each in effects),
        "model requests": len(requests),
        "fallbacks": sum(x.provider == "spare" and x.response != "refused" for x in requests),
        "estimated bills": sum(each["estimated"] for each in evidence.bills),
        **dict(sorted(evidence.used.items())),
    }


def enough_happened(evidence):
    return all(map(counts(evidence).get, NEEDED))
