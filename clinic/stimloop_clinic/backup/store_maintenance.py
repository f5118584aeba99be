"""Checking, repairing and moving the state store."""

import json
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from stimloop_clinic.audit import write_audit_entry
from stimloop_clinic.backup import state_snapshot
from stimloop_clinic.context import open_clinic
from stimloop_clinic.patients.erasure import ERASED_DOSES_KEY
from stimloop_clinic.patients.tombstones import TOMBSTONE_PREFIX
from stimloop_clinic.storage.verification import scan_rows
from stimloop_clinic.storage.workspace import lock_data_directory, open_workspace
from stimloop_clinic.store_ownership import ForeignStoreError, is_foreign_store
from stimloop_core.errors import StimloopError
from stimloop_core.output_files import create_output_path, require_outside, sync_file
from stimloop_core.settings import Settings
from stimloop_core.sqlite_files import is_corruption
from stimloop_core.state import Store, StoreUnavailable, keys, open_store
from stimloop_core.state.journal import ENTRY
from stimloop_core.state.sqlite import SqliteStore
from stimloop_core.state.store import Change, StoreCorrupt
from stimloop_core.station.dose import Ledger
from stimloop_core.station.trial import Allocation, Trial
from stimloop_core.store_binding import (
    REDIS_URL_FILE,
    STATE_FILE,
    get_redis_address,
    read_bound_url,
    write_bound_url,
)

_PARSERS: dict[str, Callable[[str], object]] = {
    "dose/": Ledger.model_validate_json,
    "trial/": Trial.model_validate_json,
    "allocation/": Allocation.model_validate_json,
    "scores/": json.loads,
    keys.model(""): json.loads,
    TOMBSTONE_PREFIX: json.loads,
    ERASED_DOSES_KEY: json.loads,
}
"""By prefix, the keys that a repair keeps. No setup or command is among them, so nothing arms."""


def read_verified_state(store: Store, home: Path) -> state_snapshot.StateSnapshot:
    if isinstance(store, SqliteStore):
        store.check_integrity()
        store.read_journal(1)
    try:
        return state_snapshot.read_snapshot(store)
    except ValueError:  # Its message could reveal a trial arm.
        if isinstance(store, SqliteStore):
            raise StoreCorrupt(home / STATE_FILE) from None
        raise StoreUnavailable(
            "Redis holds a value that cannot be parsed. `stimloop backup --salvage` saves the rest."
        ) from None


def repair_store(settings: Settings, directory: Path, actor: str) -> state_snapshot.StateSnapshot:
    """Moves a damaged SQLite store to `directory`, and starts a new one with what is readable.

    `directory` is outside the data directory, where erasing a patient cannot reach the old file.
    """
    home, path = settings.home, settings.home / STATE_FILE
    if settings.redis or not path.exists():
        raise StimloopError(f"{home} has no {STATE_FILE}. Repair a Redis with redis-check-aof.")
    require_outside(home, directory)
    with open_workspace(home) as workspace:
        # Before SQLite opens the file, which may discard a damaged write-ahead log.
        with create_output_path(directory) as draft:
            draft.mkdir()
            for source in _list_store_files(home):
                with source.open("rb") as original, (draft / source.name).open("wb") as copy:
                    shutil.copyfileobj(original, copy)
                    sync_file(copy)
        with closing(SqliteStore(workspace / STATE_FILE)) as store:
            store.commit(_read_intact_values(path))
            recovered = read_verified_state(store, home)
        for log_file in _list_store_files(home)[1:]:
            log_file.unlink()
        (workspace / STATE_FILE).replace(path)
    with open_clinic(settings, may_be_new=True) as context:
        write_audit_entry(context.record, actor, "repaired the state store")
    return recovered


def move_store(settings: Settings, url: str | None, actor: str, *, abandon: bool = False) -> None:
    """Binds the data directory to the Redis at `url`, or to SQLite if it is None.

    Dose, allocations and models are merged into the new store. With `abandon`, the old Redis is not
    read. A Redis is never emptied, since another data directory may use it.
    """
    home = settings.home
    uses_sqlite = (home / STATE_FILE).exists()
    old_url = read_bound_url(home) or (None if uses_sqlite else settings.redis)
    if not (url or old_url):
        raise StimloopError(f"{home} uses {STATE_FILE} already.")
    if abandon and not old_url:
        raise StimloopError(f"--abandon is for a lost Redis, and {home} uses {STATE_FILE}.")
    old_settings = settings.model_copy(update={"redis": old_url})
    new_settings = settings.model_copy(update={"redis": url})
    with lock_data_directory(home):
        with closing(open_store(new_settings, check_binding=False)) as target:
            target.get(keys.STATIONS)  # Fails if it cannot be reached.
            if not abandon:
                _copy_state(old_settings, target)
        if url:
            write_bound_url(home, url)
            for path in _list_store_files(home):
                path.unlink()
        else:
            (home / REDIS_URL_FILE).unlink(missing_ok=True)
    with open_clinic(new_settings, may_be_new=True) as context:
        destination = f"Redis at {get_redis_address(url)}" if url else STATE_FILE
        detail = f"To {destination}." + " The old one was abandoned." * abandon
        write_audit_entry(context.record, actor, "moved the state store", detail=detail)


def _copy_state(settings: Settings, target: Store) -> None:
    with open_clinic(settings, may_be_new=True) as context:  # Copies the journal to the record.
        source = context.store
        if any(is_foreign_store(context.record, store) for store in (source, target)):
            raise ForeignStoreError
        _require_no_leases(source)
        saved = read_verified_state(source, settings.home)
        state_snapshot.require_same_arms(target, saved)
        state_snapshot.merge_snapshot(target, saved)
        [erased_doses] = source.get(ERASED_DOSES_KEY)
        target.commit(Change(expect={ERASED_DOSES_KEY: None}, put={ERASED_DOSES_KEY: erased_doses}))


def _require_no_leases(store: Store) -> None:
    if any(store.get(*store.list_keys("lease/"))):
        raise StimloopError("A service is using the state store. End stimloop first.")


def _read_intact_values(path: Path) -> Change:
    values: dict[str, str | None] = {}
    entries: list[str] = []
    with closing(sqlite3.connect(path)) as database:
        database.text_factory = bytes
        # From both ends, so that one damaged page costs only the keys on it.
        for direction in ("ASC", "DESC"):
            query = f"SELECT key, value FROM state ORDER BY key {direction}"
            with _suppress_corruption():
                for key, value in database.execute(query):
                    with suppress(ValueError, AttributeError, StopIteration):
                        name, text = key.decode(), value.decode()
                        next(parse for p, parse in _PARSERS.items() if name.startswith(p))(text)
                        values[name] = text
        with _suppress_corruption():
            for row in filter(None, scan_rows(database, "journal", "entry")):
                with suppress(ValueError, AttributeError):
                    ENTRY.validate_json(row[0])
                    entries.append(row[0].decode())
    return Change(put=values, journal=entries)


@contextmanager
def _suppress_corruption() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        pass
    except sqlite3.Error as error:
        if not is_corruption(error):
            raise


def _list_store_files(home: Path) -> list[Path]:
    """The database first, then its log and index."""
    paths = (home / f"{STATE_FILE}{suffix}" for suffix in ("", "-wal", "-shm"))
    return [path for path in paths if path.exists()]
