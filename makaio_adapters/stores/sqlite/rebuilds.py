"""When to rebuild the file, so that no trace of a deleted session stays in it.

`secure_delete` zeroes a row, but not the copy that it left in a page's unused space when it once
moved in its tree. Only a rebuild clears those, and it costs what the whole file holds.

So a delete only notes its time, in its own transaction, and one rebuild serves all that are noted.
The note is in the file, so another process does the rebuild if this one dies first.
"""

import sqlite3
import time

from ...log import logger

REBUILD_AFTER_SECONDS = 60
# A file this small is rebuilt at once, which costs about as much as the delete.
_SMALL_BYTES = 256 * 2**10
# Writes wait for a rebuild, and for a larger file they would wait too long.
_MAX_BYTES = 32 * 2**20


def note_delete(db: sqlite3.Connection) -> None:
    """Note, in a delete's transaction, that the file needs a rebuild."""
    db.execute("REPLACE INTO deletes VALUES (?)", (time.time(),))


def is_due(db: sqlite3.Connection) -> bool:
    """Whether a noted delete should wait no longer."""
    [first] = db.execute("SELECT min(at) FROM deletes").fetchone()
    if first is None:
        return False
    return first + REBUILD_AFTER_SECONDS <= time.time() or _size(db) <= _SMALL_BYTES


def rebuild(db: sqlite3.Connection) -> None:
    """Write the file anew, if any delete is noted. Call it outside a transaction."""
    [last] = db.execute("SELECT max(at) FROM deletes").fetchone()
    if last is None:
        return
    try:
        if _size(db) <= _MAX_BYTES:
            db.execute("VACUUM")
    except sqlite3.Error as error:
        logger().warning("The database could not be rebuilt after a delete", error=str(error))
        note_delete(db)  # For another try, as if it had been deleted now.
    db.execute("DELETE FROM deletes WHERE at <= ?", (last,))


def _size(db: sqlite3.Connection) -> int:
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return int(db.execute(query).fetchone()[0])
