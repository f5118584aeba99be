"""Detects which of a backup's patients were erased later, without storing their codes.

There are two sources: the audit entries that erasure blanked in the record, and a tombstone in the
state store. A tombstone holds digests of the patient's session ids and audit entries, which are
meaningless without the backup. Either source suffices, and neither matches a later patient who has
the same code.
"""

import hashlib
import json
import secrets
from collections.abc import Collection

from stimloop_clinic.storage.record import Record
from stimloop_core.state import Store
from stimloop_core.state.store import Change

TOMBSTONE_PREFIX = "tombstone/"
_SELECT_AUDIT_ENTRIES = "SELECT lower(patient), at, by, act FROM audit WHERE patient NOT NULL"
_SELECT_SESSIONS = "SELECT lower(patient), id FROM sessions"


def write_tombstone(record: Record, store: Store, code: str) -> None:
    # An allocation audits many patients at one time, and its digest must not match the others.
    single_patient_condition = (
        " AND patient = ?1 AND NOT EXISTS"
        " (SELECT 1 FROM audit other WHERE other.at = audit.at AND other.patient != ?1)"
    )
    rows = record.fetch_rows(
        _SELECT_AUDIT_ENTRIES + single_patient_condition, code
    ) + record.fetch_rows(f"{_SELECT_SESSIONS} WHERE patient = ?", code)
    digests = sorted(_compute_digest(values) for _, *values in rows)
    store.commit(Change(put={TOMBSTONE_PREFIX + secrets.token_hex(8): json.dumps(digests)}))


def find_erased_patients(
    saved: Record, saved_tombstones: Collection[str], record: Record, store: Store
) -> set[str]:
    """Return the lower-case codes of the patients in the backup `saved` who were erased later.

    `saved_tombstones` names the backup's own tombstones. They are ignored: a patient who is in the
    backup despite one was restored deliberately.
    """
    new_keys = [
        key
        for key in store.list_keys(TOMBSTONE_PREFIX)
        if key.removeprefix(TOMBSTONE_PREFIX) not in saved_tombstones
    ]
    digests = {digest for key in new_keys for digest in json.loads(store.get(key)[0] or "[]")}
    entries = saved.fetch_rows(_SELECT_AUDIT_ENTRIES)
    tombstoned_codes = {
        code
        for code, *values in entries + saved.fetch_rows(_SELECT_SESSIONS)
        if _compute_digest(values) in digests
    }
    return tombstoned_codes | find_patients_redacted_from_audit(saved, record)


def find_patients_redacted_from_audit(original: Record, blanked: Record) -> set[str]:
    """Return the lower-case codes of the audit entries in `original` that `blanked` has blank."""
    blanked_entries = set(blanked.fetch_rows("SELECT at, by, act FROM audit WHERE patient IS NULL"))
    entries = set(original.fetch_rows(_SELECT_AUDIT_ENTRIES)) - set(
        blanked.fetch_rows(_SELECT_AUDIT_ENTRIES)
    )
    return {entry[0] for entry in entries if entry[1:] in blanked_entries}


def _compute_digest(values: list[object]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]
