"""A transport whose broker is a set in this process. Tests subclass it to give it faults."""

import asyncio
import random
import re

from makaio_adapters.bus import Transport


class Broker:
    def __init__(self):
        self.connected = []
        self.random = random.Random(1)

    def cut(self):
        for transport in self.connected:
            transport.arrived.put_nowait(None)


class Local(Transport):
    def __init__(self, broker):
        self.broker = broker

    async def connect(self, listener):
        self.listener, self.subscriptions, self.arrived = listener, {}, asyncio.Queue()
        self.broker.connected.append(self)

    async def run(self):
        while item := await self.arrived.get():
            self.deliver(*item)

    def deliver(self, pattern, receive, envelope):
        receive(envelope)

    async def subscribe(self, pattern, receive, shared):
        assert pattern not in self.subscriptions
        self.subscriptions[pattern] = receive

    async def unsubscribe(self, pattern):
        del self.subscriptions[pattern]

    async def send(self, envelopes):
        for envelope in envelopes:
            found = [
                (other, pattern, receive)
                for other in self.others(envelope)
                for pattern, receive in other.subscriptions.items()
                if self.matches(pattern, envelope.subject)
            ]
            for other, pattern, receive in self.choose(envelope, found):
                other.arrived.put_nowait((pattern, receive, envelope))

    def others(self, envelope):
        return [each for each in self.broker.connected if each is not self]

    def matches(self, pattern, subject):
        return re.fullmatch(re.escape(pattern).replace(r"\*", "[^.]+").replace(">", ".+"), subject)

    def choose(self, envelope, found):
        if envelope.reply and not found:
            self.listener.unserved(envelope.reply)
        return [self.broker.random.choice(found)] if envelope.reply and found else found

    async def close(self):
        if self in self.broker.connected:
            self.broker.connected.remove(self)
