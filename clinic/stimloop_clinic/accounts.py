"""Accounts and sign-ins. They have a separate database, so the record holds no credentials."""

import hashlib
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import Field

from stimloop_core.errors import StimloopError
from stimloop_core.settings import Settings
from stimloop_core.wire.messages import Model, Name

if TYPE_CHECKING:
    from argon2 import PasswordHasher

ACCOUNTS_FILE = "accounts.sqlite"
SIGN_IN_LIFETIME_S = 12 * 3600
STOP_GRACE_PERIOD_S = 7 * 24 * 3600
"""How long after its expiry a sign-in can still stop a station."""
API_KEY_LIFETIME_S = 365 * 24 * 3600
MIN_PASSWORD_LENGTH = 12
_REFRESH_INTERVAL_S = 1.0
_HAS_REMOVED_ACCOUNT = 1
"""The file's `user_version`, which tells a file that was emptied from a new one."""
_SCHEMA = """
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS accounts (
    name TEXT PRIMARY KEY COLLATE NOCASE, role TEXT NOT NULL, password_hash TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS sign_ins (
    digest TEXT PRIMARY KEY,
    name TEXT NOT NULL COLLATE NOCASE REFERENCES accounts ON DELETE CASCADE,
    is_key INTEGER NOT NULL, until REAL NOT NULL);
"""

Role = Literal["operator", "viewer"]
Password = Annotated[str, Field(min_length=MIN_PASSWORD_LENGTH, max_length=200, repr=False)]


@dataclass(frozen=True)
class Principal:
    name: str
    role: Role
    has_account: bool = True

    @property
    def may_operate(self) -> bool:
        return self.role == "operator"


TOKEN_PRINCIPAL = Principal("dashboard", "operator", has_account=False)
"""The principal of a request that is authenticated by the dashboard's token."""


class Account(Model):
    name: Name
    role: Role


class NewAccount(Account):
    password: Password


class SignIn(NamedTuple):
    principal: Principal
    expires_at: float
    is_key: bool


@cache
def _get_hasher() -> "PasswordHasher":
    from argon2 import PasswordHasher

    # OWASP's minimum for Argon2id. More would take memory and CPU from the loop on a small host.
    return PasswordHasher(time_cost=2, memory_cost=19_456, parallelism=1)


def _hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class Accounts:
    """Safe across threads and processes. `get_sign_in` and `has_accounts` do no disk I/O."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._sign_ins: dict[str, SignIn] = {}
        self.has_accounts = False

    def get_sign_in(self, secret: str) -> SignIn | None:
        return self._sign_ins.get(_hash_secret(secret))

    def watch_changes(self, stopping: threading.Event) -> None:
        """Poll for changes made by `stimloop accounts`, until `stopping` is set."""
        while not stopping.wait(_REFRESH_INTERVAL_S):
            self.refresh_cache()

    def refresh_cache(self) -> None:
        """Reload the cache. After a read error the cached sign-ins stay valid, so Stop works."""
        with suppress(StimloopError):
            self.list_accounts()

    def list_accounts(self) -> list[Account]:
        if not self._path.exists():
            return []
        with self._open_transaction() as database:
            rows = database.execute("SELECT name, role FROM accounts ORDER BY name")
            return [Account(name=name, role=role) for name, role in rows]

    def add_account(self, account: NewAccount) -> None:
        row = (account.name, account.role, _get_hasher().hash(account.password))
        with self._open_transaction() as database:
            cursor = database.execute("INSERT OR IGNORE INTO accounts VALUES (?, ?, ?)", row)
            if not cursor.rowcount or account.name.lower() == TOKEN_PRINCIPAL.name:
                raise StimloopError(f"The name {account.name} is taken. Choose another.")

    def set_password(self, name: str, password: str) -> None:
        """Set the password of `name`, and revoke all of its sign-ins and its API key."""
        password_hash = _get_hasher().hash(password)
        with self._open_transaction() as database:
            _execute_for_account(
                database,
                "UPDATE accounts SET password_hash = ? WHERE name = ?",
                password_hash,
                name,
            )
            database.execute("DELETE FROM sign_ins WHERE name = ?", [name])

    def set_role(self, name: str, role: Role) -> None:
        with self._open_transaction() as database:
            _execute_for_account(
                database, "UPDATE accounts SET role = ? WHERE name = ?", role, name
            )

    def remove_account(self, name: str) -> None:
        with self._open_transaction() as database:
            _execute_for_account(database, "DELETE FROM accounts WHERE name = ?", name)
            database.execute(f"PRAGMA user_version = {_HAS_REMOVED_ACCOUNT}")

    def replace_account(self, name: str, successor: tuple[str, Role, str] | None) -> None:
        """Applies a change or removal that a newer backup holds, and signs the account out."""
        self.remove_account(name)
        if successor:
            with self._open_transaction() as database:
                database.execute("INSERT INTO accounts VALUES (?, ?, ?)", successor)

    def list_credentials(self) -> list[tuple[str, str, str]]:
        """Return each account's name, role and password hash, for a backup."""
        with self._open_transaction() as database:
            return database.execute("SELECT * FROM accounts").fetchall()

    def restore_accounts(self, credentials: Sequence[tuple[str, Role, str]]) -> int:
        """Insert `credentials` and return their count, if the file has never held an account.

        Otherwise insert nothing, so that a removed account is not recreated.
        """
        with self._open_transaction() as database:
            query = (
                "SELECT 1 FROM accounts UNION SELECT 1 FROM pragma_user_version WHERE user_version"
            )
            if database.execute(query).fetchone():
                return 0
            database.executemany("INSERT INTO accounts VALUES (?, ?, ?)", credentials)
            return len(credentials)

    def verify_password(self, name: str, password: str) -> str | None:
        """Return the account's name in its stored spelling, or None if the login is wrong."""
        from argon2.exceptions import VerificationError

        with self._open_transaction() as database:
            query = "SELECT name, password_hash FROM accounts WHERE name = ?"
            row = database.execute(query, [name]).fetchone()
        if row is None:
            # Take as long as for a wrong password, so timing reveals no account name.
            _get_hasher().hash(password)
            return None
        try:
            _get_hasher().verify(row[1], password)
        except VerificationError:
            return None
        return str(row[0])

    def sign_in(self, name: str, *, as_key: bool = False) -> str:
        """Return a new secret, and store only its digest.

        With `as_key` it is a read-only API key, which replaces the account's previous key.
        """
        secret, now = secrets.token_urlsafe(32), time.time()
        expires_at = now + (API_KEY_LIFETIME_S if as_key else SIGN_IN_LIFETIME_S)
        with self._open_transaction() as database:
            database.execute(
                "DELETE FROM sign_ins WHERE until < ? OR (? AND is_key AND name = ?)",
                (now - STOP_GRACE_PERIOD_S, as_key, name),
            )
            statement = "INSERT INTO sign_ins SELECT ?, name, ?, ? FROM accounts WHERE name = ?"
            _execute_for_account(
                database, statement, _hash_secret(secret), as_key, expires_at, name
            )
        return secret

    def sign_out(self, secret: str) -> None:
        with self._open_transaction() as database:
            database.execute("DELETE FROM sign_ins WHERE digest = ?", [_hash_secret(secret)])

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction, and reload the in-memory cache after its commit."""
        try:
            if not self._path.exists():
                self._path.touch(mode=0o600)
            with self._lock, closing(sqlite3.connect(self._path)) as database:
                database.executescript(_SCHEMA)
                with database:
                    yield database
                self.has_accounts = bool(database.execute("SELECT 1 FROM accounts").fetchone())
                self._sign_ins = {
                    digest: SignIn(
                        Principal(name, "viewer" if is_key else role), expires_at, is_key
                    )
                    for digest, name, role, is_key, expires_at in database.execute(
                        "SELECT digest, name, role, is_key, until"
                        " FROM accounts JOIN sign_ins USING (name)"
                    )
                }
        except (sqlite3.Error, OSError) as error:
            raise StimloopError(f"The accounts in {self._path} failed: {error}.") from error


def open_accounts(settings: Settings) -> Accounts:
    accounts = Accounts(settings.data_file(ACCOUNTS_FILE))
    accounts.refresh_cache()
    return accounts


def _execute_for_account(database: sqlite3.Connection, statement: str, *values: object) -> None:
    """Execute `statement`, or raise if it matches no row. `values[-1]` is the account's name."""
    if not database.execute(statement, values).rowcount:
        raise StimloopError(f"There is no account named {values[-1]}.")
