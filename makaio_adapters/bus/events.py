"""Getting events from publishers to subscribers.

Every streamed token is an event, so publishing must be cheap. An `Outlet` looks up the subscribers
of one class of event in advance, and again only when a pattern gets its first or loses its last.

Plain subscribers run inline, and may publish in turn. If one hears A and publishes B, the other
subscribers must still hear A first. So an event that is published during a delivery waits in a
backlog until that delivery has ended.
"""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from makaio_contracts import SUBJECTS, Event

from ..log import logger
from . import codec
from .errors import InvalidPayloadError
from .index import Index
from .outbox import Stop
from .remote import RemoteLink
from .subjects import NO_KEY, Topic, key_of, patterns_of
from .subscription import Gap, Subscriber

E = TypeVar("E", bound=Event)

# How many events plain subscribers may publish, between them, on hearing one event.
_MAX_CASCADE = 100_000


class Outlet(Generic[E]):
    """Publishes one class of event with no lookup. Skip building it unless `heard`."""

    __slots__ = ("_audience", "_cls", "_link", "_name", "events", "heard")

    def __init__(self, events: "Events", topic: Topic) -> None:
        self.events = events
        self._name = topic.name
        self._cls = topic.classes[0]
        self._link = None if self._cls.local else events.link
        self.refresh()

    def refresh(self) -> None:
        """Look up the subscribers again, after a pattern has got its first or lost its last."""
        indexes = self.events.indexes
        self._audience = [indexes[p] for p in patterns_of(self._name) if p in indexes]
        self.heard: bool = bool(self._audience or self._link)

    def send(self, event: E) -> None:
        """Publish the event, as `Bus.publish` does."""
        cls, events, body = self._cls, self.events, None
        if not cls.delta:
            event, body = codec.pack_event(cls, event, events.max_payload())
        if self._link is not None:
            self._export(self._link, event, body)
        found: list[Subscriber] = []
        for index in self._audience:
            index.match(event, found)
        if found:
            events.deliver(found, event, body)

    def _export(self, link: RemoteLink, event: E, body: bytes | None) -> None:
        cls = self._cls
        if body is None:
            body = codec.pack_delta(cls, event, link.max_payload)
        key = key_of(getattr(event, cls.address)) if cls.address else None
        link.publish(key or NO_KEY, self._name, body, not cls.delta)


class Audience:
    """True while any of some outlets of one bus is `heard`. It is quick to ask."""

    __slots__ = ("_changes", "_events", "_heard", "_outlets")

    def __init__(self, *outlets: Outlet[Any]) -> None:
        self._outlets = outlets
        self._events = outlets[0].events
        self._changes, self._heard = -1, False

    def __bool__(self) -> bool:
        if self._changes != self._events.changes:
            self._changes = self._events.changes
            self._heard = any(outlet.heard for outlet in self._outlets)
        return self._heard


class Events:
    """One bus's subscribers."""

    def __init__(self, link: RemoteLink | None, max_payload: Callable[[], int]) -> None:
        self.link = link
        self.max_payload = max_payload
        self.indexes: dict[str, Index[Subscriber]] = {}
        # How often a pattern has got its first subscriber or lost its last.
        self.changes = 0
        self._outlets: dict[str, list[Outlet[Any]]] = {}
        self._subscribers: dict[Subscriber, Topic] = {}
        # A transport subscription feeds only its own subscribers, so overlaps double nothing.
        self._feeds: dict[tuple[str | None, str], tuple[Index[Subscriber], Stop]] = {}
        self._delivering = False
        self._backlog: deque[tuple[list[Subscriber], Any, bytes | None]] = deque()

    def outlet(self, topic: Topic) -> Outlet[Any]:
        outlet: Outlet[Any] = Outlet(self, topic)
        for pattern in patterns_of(topic.name):
            self._outlets.setdefault(pattern, []).append(outlet)
        return outlet

    def add(self, subscriber: Subscriber, topic: Topic, where: Mapping[str, object]) -> None:
        if topic.name not in self.indexes:
            self.indexes[topic.name] = Index()
            self._refresh(topic.name)
        self._subscribers[subscriber] = topic
        self.indexes[topic.name].add(subscriber, where)
        subscriber.on_close(partial(self._remove, subscriber))
        if self.link is not None and not topic.classes[0].local:
            feed = (topic.key(where), topic.name)
            if feed not in self._feeds:
                index: Index[Subscriber] = Index()
                self._feeds[feed] = index, self.link.listen(*feed, partial(self._take, index))
            self._feeds[feed][0].add(subscriber, where)
            subscriber.on_close(partial(self._release, feed, subscriber))

    def _remove(self, subscriber: Subscriber) -> None:
        pattern = self._subscribers.pop(subscriber).name
        self.indexes[pattern].remove(subscriber)
        if not self.indexes[pattern]:
            del self.indexes[pattern]
            self._refresh(pattern)

    def _release(self, feed: tuple[str | None, str], subscriber: Subscriber) -> None:
        index, stop = self._feeds[feed]
        index.remove(subscriber)
        if not index:
            del self._feeds[feed]
            stop()

    def _refresh(self, pattern: str) -> None:
        self.changes += 1
        for outlet in self._outlets.get(pattern, ()):
            outlet.refresh()

    def _take(self, index: Index[Subscriber], subject: str, body: bytes) -> None:
        """An event from another process."""
        cls = SUBJECTS.get(subject)
        if cls is None or cls.local or not issubclass(cls, Event):
            logger(subject=subject).warning("Ignored an event with an unknown subject")
            return
        try:
            event = codec.read_event(cls, body)
        except InvalidPayloadError as fault:
            logger(fault=fault.message).warning("Ignored an invalid event")
        else:
            self.deliver(index.match(event, []), event, None if cls.delta else body)

    def gap(self, reason: str, namespace: str | None) -> None:
        """Tell those who listen to other processes that they may have missed something."""
        found = [
            subscriber
            for subscriber, topic in self._subscribers.items()
            if not topic.classes[0].local
            and (namespace is None or topic.name.partition(".")[0] in (namespace, "*"))
        ]
        self.deliver(found, Gap(reason), None)

    def deliver(self, found: list[Subscriber], event: Any, body: bytes | None) -> None:
        """Hand out an event. With a `body`, each subscriber gets a copy of its own."""
        if self._delivering:
            # A subscriber is publishing: the others must first hear the event that it heard.
            self._backlog.append((found, event, body))
            return
        self._delivering, cascade = True, 0
        try:
            while True:
                used = False
                for subscriber in found:
                    if not subscriber.closed:
                        if used and body is not None:
                            event = codec.read_event(type(event), body)
                        used = True
                        subscriber.deliver(event)
                if not self._backlog:
                    return
                found, event, body = self._backlog.popleft()
                if (cascade := cascade + 1) > _MAX_CASCADE:
                    self._backlog.clear()
                    logger(subject=event.subject).error("Stopped subscribers publishing in a loop")
                    return
        finally:
            self._delivering = False

    def finish(self) -> None:
        """Detach every subscriber, leaving each what it has queued."""
        for subscriber in list(self._subscribers):
            subscriber.finish()
