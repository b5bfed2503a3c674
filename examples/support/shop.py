"""The desk's own data, in ./shop.db. It knows nothing of agents."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Any

TABLES = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, tenant, customer, item, status);
CREATE TABLE IF NOT EXISTS facts (user, fact, UNIQUE (user, fact));
CREATE TABLE IF NOT EXISTS costs (tenant, dollars);
INSERT OR IGNORE INTO orders VALUES (1, 'acme', 'ann', 'sofa', 'shipped'),
    (2, 'acme', 'bob', 'lamp', 'packed'), (3, 'globex', 'eve', 'desk', 'shipped');
"""


@dataclass(frozen=True)
class User:
    name: str
    tenant: str
    role: str = "customer"


USERS = {
    "ann": User("ann", "acme"),
    "max": User("max", "acme", "manager"),
    "eve": User("eve", "globex"),
    "gil": User("gil", "globex", "manager"),
}


def sql(query: str, *values: object) -> list[dict[str, Any]]:
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(query, values)]


for statement in TABLES.split(";"):
    sql(statement)
