"""Operations on a whole SQLite file, shared by the record and the state store."""

import sqlite3
from contextlib import closing
from pathlib import Path

from stimloop_core.errors import StimloopError

LOCK_TIMEOUT_S = 30


def is_corruption(error: sqlite3.Error) -> bool:
    """Distinguishes damaged content from a full disk, a lock or an I/O error.

    A damaged schema gives the generic SQLITE_ERROR, and text that is not UTF-8 gives no code.
    """
    if isinstance(error, sqlite3.OperationalError):
        return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR
    return type(error) is sqlite3.DatabaseError


def passes_integrity_check(database: sqlite3.Connection) -> bool:
    try:
        return database.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
    except UnicodeDecodeError:  # The message quotes a damaged schema.
        return False
    except sqlite3.Error as error:
        if is_corruption(error):
            return False
        raise


def compact_database(path: Path) -> None:
    """Rewrites the file and empties its write-ahead log, so that neither holds a deleted value.

    `secure_delete` is not enough: rebalancing a B-tree leaves stale cells in the unused part of
    live pages.
    """
    with closing(sqlite3.connect(path, LOCK_TIMEOUT_S, isolation_level=None)) as database:
        database.execute("VACUUM")
        is_busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise StimloopError(f"Another program keeps a transaction open on {path}. End it.")
