"""The tables of a Postgres store, and the steps from each format to the next."""

from ..base import StoreError
from ..codec import newer_format
from .database import Database, RefusedError


def start_of(session: str) -> str:
    """An index entry is at most 2,704 bytes, so the indexes hold only the start of a session id."""
    return f"substr({session}, 1, 512)"


# Step N makes format N. To change the tables, add a step: a released one never changes.
# Text is stored as UTF-8 bytes, which can hold NUL and sort by code point in any locale.
STEPS = [
    """
    CREATE TABLE {schema}.heads (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        key bytea NOT NULL UNIQUE,
        adapter bytea NOT NULL, session bytea NOT NULL, agent bytea NOT NULL,
        length bigint NOT NULL, wake_at bigint, parked boolean NOT NULL, stopped boolean NOT NULL,
        edits bigint NOT NULL, nonce bigint NOT NULL, written bigserial, data bytea NOT NULL,
        updated_at bigint NOT NULL, status bytea NOT NULL, principal bytea, journal bytea);
    CREATE INDEX by_session ON {schema}.heads (adapter, substr(session, 1, 512));
    CREATE INDEX by_parked ON {schema}.heads (adapter, substr(session, 1, 512)) WHERE parked;
    CREATE INDEX by_unstopped ON {schema}.heads (adapter, substr(session, 1, 512))
        WHERE NOT stopped;
    CREATE INDEX by_agent ON {schema}.heads (agent, adapter);
    CREATE INDEX by_wake_at ON {schema}.heads (adapter, wake_at) WHERE wake_at IS NOT NULL;
    CREATE INDEX by_time ON {schema}.heads (adapter, updated_at);
    CREATE INDEX by_status ON {schema}.heads (adapter, status, updated_at);
    CREATE INDEX by_principal ON {schema}.heads (adapter, principal, updated_at);
    CREATE TABLE {schema}.records (
        head bigint REFERENCES {schema}.heads ON DELETE CASCADE, position bigint,
        nonce bigint NOT NULL, data bytea NOT NULL, PRIMARY KEY (head, position));
    CREATE TABLE {schema}.edits (
        head bigint REFERENCES {schema}.heads ON DELETE CASCADE, position bigint,
        data bytea NOT NULL, PRIMARY KEY (head, position));
    CREATE TABLE {schema}.leases (owner bytea PRIMARY KEY, until bigint NOT NULL);
    """,
]

# Each step is one transaction that starts by adding its number to `makaio_format`. If replicas take
# a step at once, that makes all but one wait and then fail, having changed nothing.
_NO_SCHEMA, _EMPTY = -2, -1
_BEFORE_THE_STEPS = {
    _NO_SCHEMA: "CREATE SCHEMA {schema}",
    _EMPTY: "CREATE TABLE {schema}.makaio_format (version integer PRIMARY KEY)",
}


async def migrate(db: Database) -> None:
    """Bring the schema to this release's format. If it is there already, nothing is written."""
    version = await _version(db)
    while version < len(STEPS):
        script = _BEFORE_THE_STEPS.get(version) or (
            f"INSERT INTO {{schema}}.makaio_format VALUES ({version + 1}); {STEPS[version]}"
        )
        try:
            await db.run_script(script)
        except RefusedError:
            if await _version(db) == version:
                raise
        version = await _version(db)
    if version > len(STEPS):
        raise newer_format(f"The schema {db.schema} at {db.name}", version, len(STEPS))


async def _version(db: Database) -> int:
    rows = await db.fetch(
        "SELECT relname FROM pg_namespace LEFT JOIN pg_class ON relnamespace = pg_namespace.oid"
        " WHERE nspname = $1",
        db.schema,
    )
    tables = {name for (name,) in rows}
    if not any(tables):
        return _EMPTY if rows else _NO_SCHEMA
    if "makaio_format" not in tables:
        raise StoreError(
            f"The schema {db.schema} at {db.name} belongs to another program. Use another schema."
        )
    [(version,)] = await db.fetch("SELECT coalesce(max(version), 0) FROM {schema}.makaio_format")
    return int(version)
