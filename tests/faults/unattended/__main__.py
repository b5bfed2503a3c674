"""Runs seeds of the fault run for unattended work."""

from tests.faults.seeds import main
from tests.faults.unattended.checks import CHECKS
from tests.faults.unattended.run import run


def summary(evidence):
    yeses = [each for each in evidence.answers if each["action"] == "allow"]
    counts = {
        "kills": len(evidence.kills),
        "parked calls": len(evidence.parked),
        "tries of notices": len(evidence.tries),
        "timed messages": len(evidence.timers),
        "firings": len(evidence.firings),
        "skipped while down": len(evidence.skipped & evidence.firings.keys()),
        "deleted sessions": len(evidence.deleted),
        "yeses": len(yeses),
        "repeated or nameless": sum(
            each["came"] in ("already_confirmed", "invalid_request") for each in yeses
        ),
        "deploys": len(evidence.deploys),
    }
    return ", ".join(f"{count} {name}" for name, count in counts.items())


if __name__ == "__main__":
    main("tests.faults.unattended", run, CHECKS, summary)
