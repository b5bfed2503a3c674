"""The checks that a transport must pass."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import ClassVar

import pytest
import pytest_asyncio

from makaio_adapters.bus import BusError, Gap, Transport
from makaio_contracts import Done, Interrupt, ToolProbe

from .checks import Broken, check, refusal
from .peers import Network

_INTERRUPT = Interrupt(adapter_id="suite", agent_id="a")
_SUBJECTS = ["a", "a.b", "a.bc", "a.B", "a.b.c", "a.x.c", "a.x.y.c", "ab.c", "a.k-_:9"]
_MATCHES = {
    "a.b": ["a.b"],
    "a.*": ["a.b", "a.bc", "a.B", "a.k-_:9"],
    "a.*.c": ["a.b.c", "a.x.c"],
    "a.>": ["a.b", "a.bc", "a.B", "a.b.c", "a.x.c", "a.x.y.c", "a.k-_:9"],
    "*.*.>": ["a.b.c", "a.x.c", "a.x.y.c"],
}


def _expect(actual: object, expected: object, fix: str) -> None:
    """As `checks.same`, but the advice comes first, and the values, which may be large, are cut."""
    if actual != expected:
        raise Broken(f"{fix}\nExpected: {expected!r:.600}\nGot: {actual!r:.600}")


async def _call(function: Callable[[], object]) -> None:
    if inspect.isawaitable(result := function()):
        await result


@pytest.mark.asyncio
class TransportSuite:
    """Subclass this as `Test...`, and define the fixtures `new_transport` and `cut`.

    `new_transport` returns a function that makes an unconnected transport to one broker. `cut`
    returns a function, plain or async, that ends every connection and leaves the broker running.
    """

    # How many seconds a case waits for what it expects.
    patience: ClassVar[float] = 10

    @pytest.fixture
    def new_transport(self) -> Callable[[], Transport]:
        raise NotImplementedError("Define the fixture `new_transport`: see TransportSuite.")

    @pytest.fixture
    def cut(self) -> Callable[[], object]:
        pytest.skip("Define the fixture `cut`, a function that ends every connection.")

    @pytest_asyncio.fixture
    async def network(self, new_transport: Callable[[], Transport]) -> AsyncIterator[Network]:
        async with AsyncExitStack() as stack:
            yield Network(new_transport, self.patience, stack)

    async def test_envelopes_arrive_unchanged(self, network: Network) -> None:
        here, there = await network.peer(), await network.peer()
        events, requests = await there.subscribe("event"), await there.subscribe("ask", shared=True)
        bodies = [b"", b"{}", bytes(range(256)), b"\r\n \x00"]
        sent = [here.event("event", data) for data in bodies]
        asked = [here.request("ask", data) for data in bodies]
        asked[0].headers = asked[1].headers = {"Makaio-Timeout-Ms": "5", "tracestate": "a=b,c=d:e"}
        await here.send(*sent, *asked)
        await here.reach(there)
        fix = "Deliver each envelope once, with its subject, data, reply and headers unchanged."
        _expect(events + requests, sent + asked, fix)

    async def test_an_envelope_of_max_payload_arrives(self, network: Network) -> None:
        here, there = await network.peer(), await network.peer()
        arrived = await there.subscribe("big")
        size = here.transport.max_payload
        fix = f"`max_payload` is {size:,}, but that much data did not arrive whole. Lower it."
        try:
            await here.send(big := here.event("big", b"\xff" * size))
        except Exception as error:
            raise Broken(fix) from error
        await network.until(lambda: arrived, fix)
        check(arrived == [big], fix)

    async def test_patterns_match_whole_words(self, network: Network) -> None:
        here, there = await network.peer(), await network.peer()
        arrived = {pattern: await there.subscribe(pattern) for pattern in _MATCHES}
        await here.send(*map(here.event, _SUBJECTS))
        await here.reach(there)
        for pattern, expected in _MATCHES.items():
            _expect(
                [each.subject.removeprefix(here.subject("")) for each in arrived[pattern]],
                expected,
                f"The pattern {pattern!r} got the wrong subjects. `*` is exactly one word, a final "
                "`>` is one or more, and each subscription that matches gets an envelope once.",
            )

    async def test_every_other_process_gets_an_event(self, network: Network) -> None:
        here, *others = [await network.peer() for _ in range(3)]
        own, *arrived = [await peer.subscribe("event") for peer in (here, *others)]
        await here.send(event := here.event("event"))
        await here.reach(*others)
        await others[0].reach(here)
        fix = "An envelope with no `reply` must reach every other process that subscribes."
        _expect(arrived, [[event], [event]], fix)
        _expect(own, [], "An envelope reached its own sender. Send an id with it, and skip yours.")

    async def test_order_holds_across_subscriptions(self, network: Network) -> None:
        here, there = await network.peer(), await network.peer()
        for pattern in ("one", "two.>", "ask"):
            await there.subscribe(pattern, shared=pattern == "ask")
        sent = [
            make(name, b"x" * (n % 7 * 3000))
            for n in range(100)
            for make, name in [(here.event, "one"), (here.request, "ask"), (here.event, "two.x")]
        ]
        await here.send(*sent[:100])
        for envelope in sent[100:]:
            await here.send(envelope)
        fix = "Envelopes were lost from a burst. Drop none, or else end `run`."
        await network.until(lambda: len(there.order) >= len(sent), fix)
        check(
            there.order == sent,
            "One sender's envelopes must arrive in the order sent, even at different "
            "subscriptions. Write them one after another, and read them from one connection.",
        )

    async def test_a_subscription_is_in_force_after_a_flush(self, network: Network) -> None:
        here, there = await network.peer(), await network.peer()
        for n in range(50):
            arrived = await there.subscribe(f"s{n}")
            await here.send(here.event(f"s{n}"))
            fix = "`flush` returned before a subscription was in force. Wait for the broker."
            await network.until(partial(len, arrived), fix)

    async def test_unsubscribing_ends_one_subscription(self, network: Network) -> None:
        here, there = await network.peer(), await network.peer()
        ended, kept = await there.subscribe("a.*"), await there.subscribe("a.>")
        await there.unsubscribe("a.*")
        await here.send(first := here.event("a.1"))
        await here.reach(there)
        again = await there.subscribe("a.*")
        await here.send(second := here.event("a.2"))
        await here.reach(there)
        fix = "`unsubscribe` must end that pattern's subscription, and no other or later one."
        _expect([ended, kept, again], [[], [first, second], [second]], fix)

    async def test_a_request_goes_to_one_other_process(self, network: Network) -> None:
        here, *others = [await network.peer() for _ in range(3)]
        own, one, two = [await peer.subscribe("ask", shared=True) for peer in (here, *others)]
        sent = [here.request("ask", b"%02d" % n) for n in range(60)]
        await here.send(*sent)
        await here.reach(*others)
        await others[0].reach(here)
        _expect(own, [], "A request reached its own sender. Choose among the other processes.")
        fix = "Each request must reach exactly one of the `shared` subscriptions."
        _expect(sorted(each.data for each in one + two), [each.data for each in sent], fix)
        check(one and two, "One process got all 60 requests. Spread them among the subscribers.")
        _expect(here.unserved_replies, [], "Report as `unserved` only a request that nobody got.")

    async def test_a_request_that_nobody_takes_is_reported(self, network: Network) -> None:
        here, there, gone = [await network.peer() for _ in range(3)]
        for peer, name in (here, "own"), (there, "unsubscribed"), (gone, "closed"):
            await peer.subscribe(name, shared=True)
        await there.unsubscribe("unsubscribed")
        await gone.close()
        await here.send(here.event("unheard"))
        for name, subscriber in [
            ("unknown", "nobody subscribes"),
            ("own", "only the sender subscribes"),
            ("unsubscribed", "the subscriber has unsubscribed"),
            ("closed", "the subscriber has closed"),
        ]:
            fix = f"Call `listener.unserved(envelope.reply)` for a request when {subscriber}."
            await network.within(here.ask_until_unserved(name), fix)
        check(all(here.unserved_replies), "Report only requests as `unserved`, and no event.")

    async def test_no_request_is_lost_while_its_subscriber_leaves(self, network: Network) -> None:
        here, there = await network.peer(), await network.peer()
        arrived = await there.subscribe("ask", shared=True)
        sent = [here.request("ask") for _ in range(200)]
        await here.send(*sent[:100])
        await asyncio.gather(there.unsubscribe("ask"), here.send(*sent[100:]))
        await network.until(
            lambda: len(arrived) + len(here.unserved_replies) >= len(sent),
            "A request was neither delivered nor reported as `unserved`. In `unsubscribe`, keep "
            "`receive` until the broker has confirmed that it sends no more.",
        )

    async def test_it_connects_again_with_no_subscriptions(self, network: Network) -> None:
        here, there = await network.peer(), await network.peer()
        old = await there.subscribe("old")
        await there.close()
        try:
            await there.connect()
        except Exception as error:
            raise Broken("`connect` must work again after `close`, on the same object.") from error
        await here.send(here.event("old"))
        await here.reach(there)
        await there.reach(here)
        _expect(old, [], "`connect` must start with no subscriptions. The bus makes them again.")

    async def test_closing_leaves_no_task(self, network: Network) -> None:
        before = asyncio.all_tasks()
        peer = await network.peer()
        await peer.subscribe("ask", shared=True)
        await peer.unsubscribe("ask")
        await peer.close()
        fix = "`close` must cancel the transport's own tasks, and wait for them."
        _expect(list(asyncio.all_tasks() - before), [], fix)

    async def test_run_ends_with_the_connection(
        self, network: Network, cut: Callable[[], object]
    ) -> None:
        peer = await network.peer()
        _expect(peer.ending, "", "`run` must go on until the connection is lost.")
        await _call(cut)
        await network.until(
            lambda: peer.ending,
            "`run` must return or raise when the connection is lost, or subscribers never learn "
            "what they missed. Turn off the client library's own reconnection.",
        )

    async def test_buses_answer_refuse_and_cancel(self, network: Network) -> None:
        here, there = await network.bus(), await network.bus()
        started, cancelled = asyncio.Event(), asyncio.Event()

        async def answer(request: Interrupt) -> Done:
            if request.agent_id == "a":
                return Done(True)
            started.set()
            try:
                return await asyncio.Future()
            finally:
                cancelled.set()

        fix = "A request between two buses failed. Fix the transport's other failures first."
        error = await network.within(refusal(fix, here.request(_INTERRUPT)), fix)
        _expect(error.code, "no_handler", fix)
        there.handle(Interrupt, answer, adapter_id="suite")
        await there.flush()
        _expect(await network.within(here.request(_INTERRUPT), fix), Done(True), fix)
        caller = asyncio.create_task(here.request(Interrupt(adapter_id="suite", agent_id="stuck")))
        try:
            await network.within(started.wait(), fix)
        finally:
            caller.cancel()
            await asyncio.gather(caller, return_exceptions=True)
        await network.within(cancelled.wait(), fix)

    async def test_buses_recover_from_a_lost_connection(
        self, network: Network, cut: Callable[[], object]
    ) -> None:
        here, there = await network.bus(), await network.bus()
        there.handle(Interrupt, lambda request: Done(True), adapter_id="suite")
        fix = "The buses did not recover. `run` must end, and `close` and `connect` must then work."
        async with here.subscribe(ToolProbe) as ours, there.subscribe(ToolProbe) as theirs:
            await _call(cut)
            for events in (ours, theirs):
                _expect(await network.within(anext(events), fix), Gap("reconnect"), fix)
            try:
                await there.flush()
                await network.within(here.request(_INTERRUPT), fix)
            except BusError as error:
                raise Broken(fix) from error
