"""`sessions` and `audit` give the same through a bus as from the store."""

from makaio_adapters.testing import Call
from tests.core.rig import recorder, rig


def test_sessions_and_audit_on_a_store_and_through_a_bus(makaio, portal, nats_url, monkeypatch):
    store = "sqlite:///sessions.db"
    steps = Call("pay", {"amount": 1}), "Paid.", "Hi."
    running = rig(*steps, tools=[recorder([])], url=nats_url, store=store, adapter_id="desk")

    async def chat(r, session_id, principal):
        async with r.agent(session_id=session_id, principal=principal) as agent:
            await agent.ask(f"I am {session_id}.")

    with portal.wrap_async_context_manager(running) as r:
        portal.call(chat, r, "a", "ann")
        portal.call(chat, r, "b", {"user": "bo"})
        stored, live = ("--store", store), ("--bus", nats_url, "--adapter-id", "desk")
        commands = "sessions list", "sessions show a", "sessions export a", "audit", "audit a"
        for command in "sessions list --json", "sessions show a --json", *commands:
            direct, asked = makaio(*command.split(), *stored), makaio(*command.split(), *live)
            assert (direct.status, asked.status, asked.out) == (0, 0, direct.out), asked.err
        assert "allow" in asked.out
        for where in stored, live:
            for who, title in ("ann", "I am a."), ('{"user": "bo"}', "I am b."):
                found = makaio("sessions", "list", "--principal", who, "--json", *where).json
                assert [each["title"] for each in found] == [title]
        assert makaio("sessions", "list", "--principal", "{", *stored).status == 2
        with monkeypatch.context() as patch:
            patch.setenv("MAKAIO_BUS", nats_url)
            for command in "sessions export a", "audit a", "sessions delete a":
                assert makaio(*command.split(), "--adapter-id", "desk").status == 0
        assert makaio("sessions", "delete", "a", *live).status == 1
    assert makaio("sessions", "delete", "b", *stored).status == 0
    assert makaio("sessions", "list", "--json", *stored).json == []
