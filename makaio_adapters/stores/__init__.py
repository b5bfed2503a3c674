"""Places to keep sessions: memory, SQLite and JetStream, behind one protocol."""

from importlib import import_module
from typing import TYPE_CHECKING

from .base import ConflictError, Head, Store, StoreError
from .memory import MemoryStore

if TYPE_CHECKING:
    from .jetstream.store import JetStreamStore
    from .sqlite.store import SqliteStore
else:

    def __getattr__(name):
        # sqlite3 and nats are imported only by the programs that use them.
        module = {"SqliteStore": ".sqlite.store", "JetStreamStore": ".jetstream.store"}.get(name)
        if module is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(module, __name__), name)


__all__ = [
    "ConflictError",
    "Head",
    "JetStreamStore",
    "MemoryStore",
    "SqliteStore",
    "Store",
    "StoreError",
]


def make_store(store: Store | str | None) -> Store:
    """The store that a URL names, not yet opened. A store is returned as it is."""
    if store is None or store == "memory":
        return MemoryStore()
    if not isinstance(store, str):
        if not hasattr(store, "append"):
            raise TypeError(f"A store is a URL or a Store, not a {type(store).__name__}.")
        return store
    if path := store.startswith("sqlite:///") and store.removeprefix("sqlite:///"):
        from .sqlite.store import SqliteStore

        return SqliteStore(path)
    if store.startswith(("nats://", "tls://")):
        from .jetstream.store import JetStreamStore

        return JetStreamStore(store)
    # The URL is not repeated, because it may hold a password.
    raise ValueError(
        "A store's URL is memory, sqlite:///relative.db, sqlite:////absolute.db or nats://host:port."
    )
