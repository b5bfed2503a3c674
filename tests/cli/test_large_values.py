"""What the commands show of parked calls that do not fit in a message on the bus."""

import makaio_contracts as c
from makaio_adapters.testing import Answer, Call
from tests.client.test_whole import LIMIT, SCRIPTS, run
from tests.core.rig import rig
from tests.nats import NatsServer


def test_arguments_are_whole_or_marked(home, portal, child, makaio):
    # The last call is larger than a page, with its prompt.
    scripts = [*SCRIPTS, "s" * 40_000]
    calls = Answer(*(Call("run", {"script": each}) for each in scripts))
    with NatsServer(home, f"max_payload: {LIMIT}") as server:
        watcher = child("watch", "agent.paused", "--bus", server.url)
        assert "Watching" in watcher.stderr.readline()
        serving = rig(calls, tools=[run], approve=lambda _: c.Confirm("p" * 30_000), url=server.url)
        with portal.wrap_async_context_manager(serving) as r:
            start = c.StartAgent(adapter_id=r.id, session_id="s", initial_message="Go.")
            portal.call(r.bus.request, start)
            shown = watcher.stdout.readline()
            assert "[clipped: not all is shown]" in shown and "more characters]" in shown
            flags = "--bus", server.url, "--adapter-id", r.id, "--json"
            listed = makaio("approvals", "list", *flags).json
            assert [each["args"]["script"] for each in listed] == scripts
            assert makaio("sessions", "show", "s", *flags).json["approvals"] == listed
