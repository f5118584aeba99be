"""Merging a backup into the data directory. It is safe while stimloop runs, and repeatable."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pyrage.x25519 import Identity

from stimloop_clinic.accounts import open_accounts
from stimloop_clinic.audit import write_audit_entry
from stimloop_clinic.backup import encryption, rows, state_snapshot
from stimloop_clinic.backup.archive import ItemCounts, Manifest, unpack_backup
from stimloop_clinic.backup.origins import (
    ACCOUNTS,
    DIRECTORIES,
    FILES,
    MergePlan,
    list_files,
    plan_merge,
    read_inventory,
)
from stimloop_clinic.backup.store_maintenance import read_verified_state
from stimloop_clinic.context import ClinicContext, open_clinic
from stimloop_clinic.patients.erasure import erase_rows, retain_dose
from stimloop_clinic.patients.tombstones import (
    find_erased_patients,
    find_patients_redacted_from_audit,
)
from stimloop_clinic.storage.record import Record
from stimloop_clinic.storage.verification import RecordDamagedError, find_corruption
from stimloop_clinic.storage.workspace import open_workspace
from stimloop_core.errors import StimloopError
from stimloop_core.files import write_atomically
from stimloop_core.settings import Settings
from stimloop_core.sqlite_files import LOCK_TIMEOUT_S
from stimloop_core.store_binding import RECORD_FILE

_ACCOUNT_WAS_CHANGED = """SELECT 1 FROM main.audit AS entry
    WHERE (lower(act) IN ('removed the account ' || ?1, 'set the password of ' || ?1)
        OR instr(lower(act), 'gave ' || ?1 || ' the role of ') = 1
        OR (lower(by) = ?1 AND act = 'changed their password'))
    AND NOT EXISTS (SELECT 1 FROM saved.audit WHERE at = entry.at AND act = entry.act)"""


class RestoreResult(NamedTuple):
    added: ItemCounts
    erased_count: int
    """The backup's patients who were left out, because they were erased since."""
    skipped_count: int
    """Its rows, files and accounts that were left out, as corrected or removed since."""


def check_backup(
    settings: Settings, backup: Path, get_keys: Callable[[], list[Identity]]
) -> ItemCounts:
    """Decrypts and verifies `backup`, and returns what it holds. Changes nothing."""
    with open_workspace(settings.home) as workspace:
        manifest, _ = unpack_backup(backup, workspace, get_keys)
        if corruption := find_corruption(workspace / RECORD_FILE):
            raise StimloopError(f"The record in the backup is damaged: {corruption}.")
        with closing(sqlite3.connect(workspace / RECORD_FILE)) as database:
            row_counts = rows.count_rows(database)
        return ItemCounts(
            **row_counts, accounts=len(manifest.accounts), files=len(list_files(workspace))
        )


def restore_backup(
    settings: Settings,
    backup: Path,
    actor: str,
    get_keys: Callable[[], list[Identity]],
    stop_stations: Callable[[], object],
    *,
    with_erased: bool = False,
) -> RestoreResult:
    """`get_keys` is called only for an encrypted backup."""
    record_path = settings.home / RECORD_FILE
    with open_workspace(settings.home) as workspace:
        manifest, keys = unpack_backup(backup, workspace, get_keys)
        if record_path.exists() and (
            corruption := find_corruption(record_path, check_bodies=False)
        ):
            raise RecordDamagedError(record_path, corruption)
        with open_clinic(settings, may_be_new=True) as context:
            record, store = context.record, context.store
            read_verified_state(store, settings.home)
            erased = set() if with_erased else _apply_erasures(context, workspace, manifest)
            saved = manifest.state.exclude_patients(erased)
            state_snapshot.require_same_arms(store, saved)
            state_snapshot.add_recorded_unblindings(saved, record)
            stop_stations()  # S1
            # Dose first: if the rest is cut short, no pulse is in the record and uncounted.
            state_snapshot.merge_snapshot(store, saved)
            for code in erased & saved.doses.keys():
                retain_dose(store, code)
            added, skipped_count = _merge_backup(settings, workspace, manifest)
            created_at = time.strftime("%d %b %Y, %H:%M", time.localtime(manifest.made))
            erasure_note = (
                "With any erased patients." if with_erased else f"Left erased: {len(erased)}."
            )
            write_audit_entry(
                record,
                actor,
                "restored a backup",
                detail=f"Made {created_at}. {added} {erasure_note}",
            )
        # The user has just shown that they hold this key, so scheduled backups can go on under it.
        if len(keys) == 1 and not (settings.home / encryption.PUBLIC_KEY_FILE).exists():
            encryption.write_public_key(settings.home, keys[0])
    return RestoreResult(added, len(erased), skipped_count)


def _apply_erasures(context: ClinicContext, workspace: Path, manifest: Manifest) -> set[str]:
    """Erases in the unpacked copy, since a code may be another patient's here by now."""
    with Record(workspace / RECORD_FILE) as saved:
        if codes := find_patients_redacted_from_audit(context.record, saved):
            raise StimloopError(
                f"These patients were erased before the backup was made: {', '.join(sorted(codes))}"
                ". Nothing was changed. Erase them here too, or keep them with --with-erased."
            )
        erased = find_erased_patients(
            saved, manifest.state.tombstones, context.record, context.store
        )
        for code in erased:
            erase_rows(saved, code)
    return erased


def _merge_backup(
    settings: Settings, workspace: Path, manifest: Manifest
) -> tuple[ItemCounts, int]:
    """The record commits last: from then on, whatever is missing counts as removed."""
    with closing(sqlite3.connect(workspace / RECORD_FILE)) as database:
        saved = read_inventory(database, workspace, manifest.accounts)
    home = settings.home
    with closing(sqlite3.connect(home / RECORD_FILE, LOCK_TIMEOUT_S)) as database:
        database.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        database.execute("ATTACH ? AS saved", [str(workspace / RECORD_FILE)])
        with database:
            database.execute("BEGIN IMMEDIATE")
            local = read_inventory(database, home, open_accounts(settings).list_credentials())
            plan = plan_merge(local, saved)
            account_count = _merge_accounts(settings, database, manifest, plan)
            file_count = _merge_files(workspace, home, plan)
            row_counts = rows.merge_rows(database, plan, local, saved)
    return ItemCounts(**row_counts, accounts=account_count, files=file_count), plan.skipped_count


def _merge_accounts(
    settings: Settings, database: sqlite3.Connection, manifest: Manifest, plan: MergePlan
) -> int:
    accounts = open_accounts(settings)
    superseded = {item.key for item in plan.removals.values() if item.table == ACCOUNTS}
    if superseded:
        successors = {(account[0].lower(),): account for account in manifest.accounts}
        for key in filter(None, superseded):
            accounts.replace_account(key[0], successors.get(key))
    # If only the accounts file was lost, the audit trail tells which accounts are out of date.
    return accounts.restore_accounts(
        [
            account
            for account in manifest.accounts
            if not database.execute(_ACCOUNT_WAS_CHANGED, [account[0].lower()]).fetchone()
        ]
    )


def _merge_files(workspace: Path, home: Path, plan: MergePlan) -> int:
    for item in plan.removals.values():
        if item.table == FILES:
            home.joinpath(*item.locator).unlink()
    paths = [Path(*item.locator) for item in plan.additions.values() if item.table == FILES]
    missing = [path for path in paths if not (home / path).exists()]
    for directory in DIRECTORIES:
        # In one step: after an interruption, a missing file would count as removed.
        if (workspace / directory).is_dir() and not (home / directory).exists():
            (workspace / directory).rename(home / directory)
    for path in missing:
        if (workspace / path).exists():
            write_atomically(home / path, (workspace / path).read_bytes())
    return len(missing)
