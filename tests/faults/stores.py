"""The stores to run on. Each yields a function that makes a store in any process."""

from contextlib import contextmanager
from functools import partial

from makaio_adapters.stores import JetStreamStore, SqliteStore


@contextmanager
def sqlite(directory, nats_url):
    yield partial(SqliteStore, directory / "sessions.db", timeout=1)


@contextmanager
def jetstream(directory, nats_url):
    """On the bus's server, so that a restart of NATS is also an outage of the store."""
    yield partial(JetStreamStore, nats_url, timeout=1)


STORES = {"sqlite": sqlite, "jetstream": jetstream}
