"""The migration runner: checks a record's version and applies the migrations that it lacks."""

import sqlite3
from pathlib import Path

from stimloop_clinic.storage.migrations import MIGRATIONS
from stimloop_core.errors import StimloopError

APPLICATION_ID = int.from_bytes(b"stim")
IS_CLINIC_SESSION = "NOT EXISTS (SELECT 1 FROM home_sessions home WHERE home.session = sessions.id)"
"""An SQL condition on `sessions`. A kit's station can have the name of one in the clinic."""


def apply_migrations(database: sqlite3.Connection, path: Path) -> None:
    """Apply the missing migrations atomically. Another program's database is left unchanged."""
    if _read_version(database, path) == len(MIGRATIONS):
        return
    database.execute("PRAGMA journal_mode = WAL")
    with database:
        database.execute("BEGIN IMMEDIATE")
        # Read again: another process may have migrated the file before the lock was acquired.
        for migration in MIGRATIONS[_read_version(database, path) :]:
            for statement in migration:
                database.execute(statement)
        database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _read_version(database: sqlite3.Connection, path: Path) -> int:
    application_id, version, table_count = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application_id != APPLICATION_ID and (application_id or version or table_count):
        raise StimloopError(f"{path} is another program's database. Move it out of the directory.")
    if version > len(MIGRATIONS):
        raise StimloopError(
            f"{path} was written by a newer stimloop (record version {version}; this one reads "
            f"up to {len(MIGRATIONS)}). Upgrade stimloop."
        )
    return int(version)
