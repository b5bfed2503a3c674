"""NATS passes TransportSuite, and a broken transport is told what to fix."""

import asyncio
import fnmatch
import inspect
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace

from makaio_adapters.bus.nats.transport import NatsTransport
from makaio_conformance import TransportSuite
from makaio_conformance.checks import Broken
from makaio_conformance.peers import Network
from tests.bus.local import Broker, Local

BROKEN = []


class TestNats(TransportSuite):
    @pytest.fixture
    def new_transport(self, nats_url):
        return lambda: NatsTransport(nats_url)

    @pytest.fixture
    def cut(self, nats_server):
        return nats_server.restart


class TestLocal(TransportSuite):
    """What the broken ones are made from."""

    @pytest.fixture
    def broker(self):
        return Broker()

    @pytest.fixture
    def new_transport(self, broker):
        return lambda: Local(broker)

    @pytest.fixture
    def cut(self, broker):
        return broker.cut


def fails(case, advice):
    return lambda cls: BROKEN.append(pytest.param(cls, case, advice, id=cls.__name__)) or cls


@fails("envelopes_arrive_unchanged", "headers unchanged")
class DropsHeaders(Local):
    def deliver(self, pattern, receive, envelope):
        receive(replace(envelope, headers=None))


@fails("envelopes_arrive_unchanged", "headers unchanged")
class CarriesOnlyText(Local):
    def deliver(self, pattern, receive, envelope):
        receive(replace(envelope, data=envelope.data.decode(errors="replace").encode()))


@fails("envelopes_arrive_unchanged", "each envelope once")
class SendsTwice(Local):
    def choose(self, envelope, found):
        return super().choose(envelope, found) * 2


@fails("envelopes_arrive_unchanged", r"`run` has raised KeyError\('bug'\)")
class ReaderCrashes(Local):
    def deliver(self, pattern, receive, envelope):
        raise KeyError("bug")


@fails("envelopes_arrive_unchanged", "`flush` did not return")
class FlushHangs(Local):
    async def flush(self):
        await asyncio.Future()


@fails("an_envelope_of_max_payload_arrives", "Lower it")
class OverstatesItsLimit(Local):
    def choose(self, envelope, found):
        return super().choose(envelope, found) if len(envelope.data) < 1_000_000 else []


@fails("patterns_match_whole_words", "exactly one word")
class UsesGlobs(Local):
    def matches(self, pattern, subject):
        return fnmatch.fnmatchcase(subject, pattern.replace(">", "*"))


@fails("patterns_match_whole_words", "'a.b' got the wrong subjects")
class IgnoresCase(Local):
    def matches(self, pattern, subject):
        return super().matches(pattern.lower(), subject.lower())


@fails("every_other_process_gets_an_event", "skip yours")
@fails("a_request_goes_to_one_other_process", "among the other processes")
class Echoes(Local):
    def others(self, envelope):
        return self.broker.connected


@fails("every_other_process_gets_an_event", "every other process")
class SharesEvents(Local):
    def choose(self, envelope, found):
        return super().choose(envelope, found)[:1]


@fails("order_holds_across_subscriptions", "in the order sent")
class SendsRequestsFirst(Local):
    async def send(self, envelopes):
        await super().send(sorted(envelopes, key=lambda envelope: not envelope.reply))


@fails("order_holds_across_subscriptions", "Drop none")
class DropsWhenBusy(Local):
    async def send(self, envelopes):
        await super().send(envelopes[:64])


@fails("a_subscription_is_in_force_after_a_flush", "Wait for the broker")
class SubscribesLate(Local):
    async def subscribe(self, pattern, receive, shared):
        asyncio.get_running_loop().call_later(1, self.subscriptions.update, {pattern: receive})


@fails("unsubscribing_ends_one_subscription", "and no other")
class UnsubscribesFromSimilarPatterns(Local):
    async def unsubscribe(self, pattern):
        await super().unsubscribe(pattern)
        self.subscriptions.pop(pattern.replace("*", ">"), None)


@fails("a_request_goes_to_one_other_process", "exactly one")
class BroadcastsRequests(Local):
    def choose(self, envelope, found):
        return found or super().choose(envelope, found)


@fails("a_request_goes_to_one_other_process", "Spread them")
class AlwaysAsksTheFirst(Local):
    def choose(self, envelope, found):
        return super().choose(envelope, found[:1] if envelope.reply else found)


@fails("a_request_that_nobody_takes_is_reported", "when nobody subscribes")
@fails("buses_answer_refuse_and_cancel", "between two buses failed")
class NeverReportsUnserved(Local):
    def choose(self, envelope, found):
        return found and super().choose(envelope, found)


@fails("a_request_that_nobody_takes_is_reported", "when the subscriber has closed")
class StaysSubscribedAfterClosing(Local):
    async def close(self):
        pass


@fails("no_request_is_lost_while_its_subscriber_leaves", "keep `receive`")
class DropsRequestsOnTheirWay(Local):
    async def run(self):
        while item := await self.arrived.get():
            await asyncio.sleep(0)
            if item[0] in self.subscriptions:
                self.deliver(*item)


@fails("it_connects_again_with_no_subscriptions", "on the same object")
class ConnectsOnce(Local):
    async def connect(self, listener):
        if hasattr(self, "listener"):
            raise RuntimeError("closed")
        await super().connect(listener)


@fails("closing_leaves_no_task", "cancel the transport's own tasks")
class LeavesATask(Local):
    async def connect(self, listener):
        await super().connect(listener)
        self.task = asyncio.create_task(asyncio.sleep(60))


@fails("run_ends_with_the_connection", "library's own reconnection")
@fails("buses_recover_from_a_lost_connection", "`run` must end")
class HidesALostConnection(Local):
    async def run(self):
        while True:
            await super().run()


@pytest.mark.parametrize(("cls", "name", "advice"), BROKEN)
async def test_a_broken_transport_is_told_what_to_fix(cls, name, advice):
    broker, case = Broker(), getattr(TransportSuite(), f"test_{name}")
    cut = [broker.cut] if "cut" in inspect.signature(case).parameters else []
    async with AsyncExitStack() as stack:
        with pytest.raises(Broken, match=advice):
            await case(Network(lambda: cls(broker), 0.5, stack), *cut)
