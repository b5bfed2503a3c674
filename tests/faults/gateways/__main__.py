"""Runs seeds of the fault run through the gateways."""

from tests.faults.gateways.bills import unbilled
from tests.faults.gateways.checks import CHECKS
from tests.faults.gateways.counts import counts
from tests.faults.gateways.run import run
from tests.faults.seeds import main
from tests.forks import forks


def summary(evidence):
    counted = counts(evidence) | {"bills lost in kills": len(unbilled(evidence).lost_in_kills)}
    return ", ".join(f"{count} {name}" for name, count in counted.items())


if __name__ == "__main__":
    # Without these, a gateway would take seconds to start again.
    slow = [f"makaio_adapters.{x}" for x in ("openai.adapter", "anthropic", "mcp.serving.endpoint")]
    forks.set_forkserver_preload(["tests.faults.gateways.app", *slow])
    main("tests.faults.gateways", run, CHECKS, summary)
