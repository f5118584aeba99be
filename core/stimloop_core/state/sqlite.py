"""The embedded state store: one SQLite file, shared by the processes of one host."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stimloop_core.running import clock
from stimloop_core.sqlite_files import compact_database, is_corruption, passes_integrity_check
from stimloop_core.state.store import TIMEOUT_S, Change, StoreCorrupt, StoreUnavailable

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, value TEXT NOT NULL, boot TEXT, until REAL)
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS journal (cursor INTEGER PRIMARY KEY AUTOINCREMENT, entry TEXT NOT NULL);
"""


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def _use_connection(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._connection is None:
                    self._connection = self._connect()
                with self._connection:
                    yield self._connection
            except UnicodeDecodeError as error:  # SQLite's message quotes a damaged schema.
                raise StoreCorrupt(self._path) from error
            except sqlite3.Error as error:
                if is_corruption(error):
                    raise StoreCorrupt(self._path) from error
                raise StoreUnavailable(f"The state store {self._path} failed: {error}.") from error

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        try:
            connection.executescript(_SCHEMA)
        except BaseException:
            connection.close()
            raise
        # A commit is synced to disk before it returns (S5). On macOS that requires `fullfsync`.
        # Leases are synced too, or their pages would lengthen the sync that a pulse waits for.
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        return connection

    @staticmethod
    def _select_values(database: sqlite3.Connection, keys: tuple[str, ...]) -> list[str | None]:
        now = clock.now()
        values = dict(
            database.execute(
                f"SELECT key, value FROM state WHERE key IN ({','.join('?' * len(keys))})"
                " AND (until IS NULL OR (boot = ? AND until > ?))",
                (*keys, now.boot, now.monotonic),
            )
        )
        return [values.get(key) for key in keys]

    def get(self, *keys: str) -> list[str | None]:
        with self._use_connection() as database:
            return self._select_values(database, keys)

    def list_keys(self, prefix: str) -> list[str]:
        with self._use_connection() as database:
            rows = database.execute("SELECT key FROM state WHERE instr(key, ?) = 1", [prefix])
            return [key for [key] in rows]

    def commit(self, change: Change) -> bool:
        with self._use_connection() as database:
            database.execute("BEGIN IMMEDIATE")
            if self._select_values(database, tuple(change.expect)) != list(change.expect.values()):
                return False
            now = clock.now()
            until = None if change.ttl_s is None else now.monotonic + change.ttl_s
            for key, value in change.put.items():
                if value is None:
                    database.execute("DELETE FROM state WHERE key = ?", (key,))
                else:
                    row = (key, value, now.boot, until)
                    database.execute("REPLACE INTO state VALUES (?, ?, ?, ?)", row)
            database.executemany("INSERT INTO journal (entry) VALUES (?)", zip(change.journal))
            return True

    def read_journal(self, limit: int) -> list[tuple[str, str]]:
        with self._use_connection() as database:
            rows = database.execute("SELECT * FROM journal ORDER BY cursor LIMIT ?", (limit,))
            return [(str(cursor), entry) for cursor, entry in rows]

    def trim_journal(self, cursor: str) -> None:
        with self._use_connection() as database:
            database.execute("DELETE FROM journal WHERE cursor <= ?", (int(cursor),))

    def check_integrity(self) -> None:
        with self._use_connection() as database:
            if not passes_integrity_check(database):
                raise StoreCorrupt(self._path)

    def compact(self) -> None:
        with self._use_connection():
            compact_database(self._path)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None
