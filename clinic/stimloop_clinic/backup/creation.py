"""Creating a recovery key and a backup. Both are safe while stimloop runs."""

import os
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZipFile

from pyrage.x25519 import Identity, Recipient

from stimloop_clinic.accounts import open_accounts
from stimloop_clinic.audit import write_audit_entry
from stimloop_clinic.backup import encryption, origins, state_snapshot
from stimloop_clinic.backup.archive import ZIP_ERRORS, ItemCounts, Manifest, write_archive
from stimloop_clinic.backup.rows import count_rows
from stimloop_clinic.backup.store_maintenance import read_verified_state
from stimloop_clinic.context import open_clinic
from stimloop_clinic.storage.record import Record, RecordUnavailable
from stimloop_clinic.storage.verification import (
    RecordDamagedError,
    find_corruption,
    require_record_file,
    salvage_record,
    snapshot_record,
)
from stimloop_clinic.storage.workspace import open_workspace, register_draft
from stimloop_core.errors import StimloopError
from stimloop_core.files import translate_write_errors
from stimloop_core.output_files import STANDARD_STREAM, open_output_file, sync_file
from stimloop_core.settings import Settings
from stimloop_core.sqlite_files import is_corruption
from stimloop_core.state import StoreUnavailable, open_store
from stimloop_core.station.session import get_software_version
from stimloop_core.store_binding import RECORD_FILE


class BackupResult(NamedTuple):
    counts: ItemCounts
    omissions: list[str]
    """What a salvage could not save."""


def create_recovery_key(
    settings: Settings, deliver: Callable[[str], None], actor: str, *, replace: bool = False
) -> None:
    """Backups use the new key only once `deliver` has handed it to the user."""
    path = settings.data_file(encryption.PUBLIC_KEY_FILE)
    if path.exists() and not replace:
        raise StimloopError(
            f"{settings.home} has a recovery key already, which cannot be shown again. "
            "--replace makes a new one. Earlier backups then still need the old one."
        )
    key = encryption.generate_key()
    deliver(encryption.format_key_file(key))
    encryption.write_public_key(settings.home, key)
    # A damaged record must not keep its salvage from being encrypted.
    with suppress(RecordDamagedError, RecordUnavailable):
        record_path = settings.home / RECORD_FILE
        if record_path.exists():
            require_record_file(record_path)
        with Record(record_path) as record:
            write_audit_entry(record, actor, "made a recovery key", detail=str(key.to_public()))


def create_backup(
    settings: Settings,
    output_path: Path,
    actor: str,
    *,
    encrypt: bool = True,
    salvage: bool = False,
) -> BackupResult:
    """Returns once the backup is synced and, if it is a file, read back."""
    home, record_path = settings.home, settings.home / RECORD_FILE
    if not (salvage and home.is_dir()):
        require_record_file(record_path)
    recipient = encryption.read_public_key(home) if encrypt else None
    with open_workspace(home) as workspace, open_output_file(output_path) as output:
        if output_path != STANDARD_STREAM:
            with translate_write_errors(
                home
            ):  # Else `open_output_file` would blame the destination.
                register_draft(workspace, Path(output.name).parent)
        journal_error = _copy_pending_entries(settings)
        copy = workspace / RECORD_FILE
        with translate_write_errors(home):
            is_intact, incomplete_tables = _copy_record(record_path, copy, salvage)
        if journal_error and not salvage:  # Only now: a damaged record has its own remedy.
            raise journal_error
        # After the record, so that no pulse in it is uncounted.
        saved_state = _read_state(settings, salvage)
        manifest = Manifest(
            format=1,
            made=time.time(),
            software=get_software_version(),
            state=saved_state
            or state_snapshot.StateSnapshot(
                doses={}, trials=[], scores={}, models={}, tombstones={}
            ),
            accounts=open_accounts(settings).list_credentials(),
        )
        records = [copy, record_path] if is_intact else [copy]
        row_counts = _record_origins(records, home, manifest, actor, incomplete_tables or [])
        _write_verified(
            partial(write_archive, manifest, copy, home), output, recipient, output_path
        )
    if is_intact:
        with suppress(RecordUnavailable), Record(record_path) as record:
            write_audit_entry(
                record,
                actor,
                origins.BACKUP_MADE_ACTION,
                detail="" if encrypt else "Not encrypted.",
            )
    omissions = [f"rows of the table {table}" for table in incomplete_tables or []]
    omissions += ["the whole record"] * (incomplete_tables is None)
    omissions += ["the state store's dose and allocations"] * (saved_state is None)
    file_count = len(origins.list_files(home))
    counts = ItemCounts(**row_counts, accounts=len(manifest.accounts), files=file_count)
    return BackupResult(counts, omissions)


def _copy_pending_entries(settings: Settings) -> StimloopError | None:
    """Copies the journal to the record. Returns the error that prevented it, if any."""
    try:
        require_record_file(settings.home / RECORD_FILE)
        with open_clinic(settings):
            return None
    except StimloopError as error:
        return error


def _copy_record(path: Path, copy: Path, salvage: bool) -> tuple[bool, list[str] | None]:
    """Returns whether the record can be written to, and the tables that lost rows (None: all)."""
    try:
        snapshot_record(path, copy)
        return True, []
    except StimloopError:
        if not salvage:
            raise
    try:
        require_record_file(path)
        copy.unlink(missing_ok=True)
        incomplete_tables = salvage_record(path, copy)
    except (StimloopError, sqlite3.Error, UnicodeDecodeError) as error:
        if isinstance(error, sqlite3.Error) and not is_corruption(error):
            raise
        copy.unlink(missing_ok=True)
        return False, None
    return find_corruption(path, check_bodies=False) is None, incomplete_tables


def _read_state(settings: Settings, salvage: bool) -> state_snapshot.StateSnapshot | None:
    with suppress(*[StoreUnavailable] * salvage), closing(open_store(settings)) as store:
        return read_verified_state(store, settings.home)
    return None


def _record_origins(
    records: list[Path], home: Path, manifest: Manifest, actor: str, incomplete_tables: list[str]
) -> dict[str, int]:
    """Enters the backup in the snapshot, `records[0]`, and in the record that it was taken from.

    This precedes the write, so no backup can exist that the record does not know of.
    """
    with Record(records[0]) as snapshot, snapshot.open_transaction() as database:
        for table in incomplete_tables:
            write_audit_entry(
                snapshot, actor, origins.SALVAGE_ACTION_PREFIX + table, at=manifest.made
            )
        inventory = origins.read_inventory(database, home, manifest.accounts)
        row_counts = count_rows(database)
    new_items = {d: item for d, item in inventory.items.items() if d not in inventory.origins}
    stale_digests = inventory.origins.keys() - inventory.items.keys()
    for path in records:
        with Record(path) as record, record.open_transaction() as database:
            write_audit_entry(record, actor, origins.BACKUP_BEGAN_ACTION, at=manifest.made)
            database.executemany("DELETE FROM row_origins WHERE digest = ?", zip(stale_digests))
            origins.add_origins(database, new_items, dict.fromkeys(new_items, manifest.made))
    return row_counts


def _write_verified(
    produce: Callable[[IO[bytes]], None],
    output: IO[bytes],
    recipient: Recipient | None,
    output_path: Path,
) -> None:
    # A second recipient, which lives only in this process, lets it decrypt what it wrote.
    verification_key = encryption.generate_key()
    if recipient:
        encryption.encrypt_stream(produce, output.write, [recipient, verification_key.to_public()])
    else:
        produce(output)
    sync_file(output)
    if output_path != STANDARD_STREAM and not _passes_read_back_check(
        Path(output.name), verification_key if recipient else None
    ):
        raise StimloopError(f"{output_path} did not read back as it was written. Check that disk.")


def _passes_read_back_check(path: Path, key: Identity | None) -> bool:
    """Checks every authentication tag of an encrypted file, or every CRC of a plain one."""
    with path.open("rb") as file:
        if sys.platform == "linux":  # Read from the disk, not from the page cache.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        try:
            if key:
                encryption.decrypt_stream(file.read, len, [key])
                return True
            with ZipFile(file) as archive:
                return archive.testzip() is None
        except (encryption.DecryptionError, *ZIP_ERRORS):
            return False
