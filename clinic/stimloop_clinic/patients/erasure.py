"""Exporting and erasing all of a patient's data.

Every table with a column named `patient` or `session` is covered automatically.
"""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stimloop_clinic.audit import write_audit_entry
from stimloop_clinic.patients.redaction import redact_files, redact_rows
from stimloop_clinic.patients.tombstones import write_tombstone
from stimloop_clinic.storage.record import Record
from stimloop_clinic.storage.workspace import lock_data_directory
from stimloop_core.errors import StimloopError
from stimloop_core.patient_code import PatientCode
from stimloop_core.running import clock
from stimloop_core.sqlite_files import compact_database
from stimloop_core.state import Store, keys
from stimloop_core.state.setups import create_idle_setup, list_stations, read_setup, replace_setup
from stimloop_core.state.store import Change
from stimloop_core.station.commands import Arming, Stop
from stimloop_core.station.setup import Setup
from stimloop_core.station.trial import withdraw_patient
from stimloop_core.wire.events import TrialAct
from stimloop_core.wire.messages import Model

DOSE_RETENTION_S = 25 * 3600
"""Longer than the longest dose limit's period."""
ERASED_DOSES_KEY = "erased"
_RECORDER_TIMEOUT_S = 20
_JOURNAL_BATCH_SIZE = 500
_PATIENT_CONDITIONS = {
    "patient": "patient = ?1",
    "session": "session IN (SELECT value FROM json_each(?2))",
}


class _RetainedDose(Model):
    key: str
    ledger: str
    since: clock.Instant

    def is_expired(self, now: clock.Instant) -> bool:
        """Use the monotonic clock, so a date change has no effect. After a reboot, use uptime."""
        retained_at = self.since.monotonic if now.boot == self.since.boot else 0.0
        return now.monotonic - retained_at > DOSE_RETENTION_S


def read_patient_rows(record: Record, code: str) -> dict[str, list[dict[str, Any]]]:
    """Return the rows of the patient `code` by table, without the BLOB columns of sample chunks."""
    rows_by_table = {}
    sessions = json.dumps(_list_session_ids(record, code))
    for table, columns, condition in _iter_patient_tables(record):
        if table == "row_origins":  # Digests of the other rows.
            continue
        query = f"SELECT * FROM {table} WHERE ({condition}) AND ?2 NOT NULL"
        rows = (zip(columns, row, strict=True) for row in record.fetch_rows(query, code, sessions))
        rows_by_table[table] = [
            {k: _parse_json_body(k, v) for k, v in row if type(v) is not bytes} for row in rows
        ]
    return rows_by_table


def erase_patient_data(record: Record, store: Store, code: str, actor: str | None = None) -> None:
    """Erase the patient `code` from the record, the state store and the log files.

    The record's rows are deleted last and in one transaction, so a failed erasure can be retried.
    """
    home = _get_record_path(record).parent
    with lock_data_directory(home):  # Also removes the copies that a killed backup left.
        _clear_station_setups(store, code)
        _wait_until_recorded(store)
        trial_acts = _list_trial_acts(record, code)
        write_tombstone(record, store, code)
        withdraw_patient(store, code, {act.trial for act in trial_acts})
        store.commit(Change(put=dict.fromkeys(store.list_keys(keys.scores(code, "")))))
        retain_dose(store, code)
        _blank_adverse_stops(store)
        redact_files(home, code, _list_session_ids(record, code))
        with record.open_transaction():
            erase_rows(record, code)
            if actor:
                write_audit_entry(record, actor, "erased a patient")
        try:
            compact_files(record, store)
        except StimloopError as error:
            raise StimloopError(
                f"The patient is erased, but deleted values remain on the disk. {error} "
                "Then run `stimloop store compact`."
            ) from error


def compact_files(record: Record, store: Store) -> None:
    """Rewrites the record and the state store, whose free space and logs hold deleted values."""
    store.compact()
    try:
        compact_database(path := _get_record_path(record))
    except sqlite3.Error as error:
        raise StimloopError(
            f"Cannot rewrite {path}: {error}. Free twice its size on the disk."
        ) from error


def erase_rows(record: Record, code: str) -> None:
    sessions = _list_session_ids(record, code)
    tables = list(_iter_patient_tables(record))
    with record.open_transaction() as database:
        redact_rows(record, code, sessions)
        for table, _, condition in tables:
            query = f"DELETE FROM {table} WHERE ({condition}) AND ?2 NOT NULL"
            database.execute(query, (code, json.dumps(sessions)))
        for act in _list_trial_acts(record, code):
            act.patients = [other for other in act.patients if not PatientCode(code).matches(other)]
            act.why = act.why if act.patients else ""
            row = (act.model_dump_json(), act.id)
            database.execute("UPDATE trial_acts SET body = ? WHERE id = ?", row)
        for name in (code, *sessions):
            query = "DELETE FROM unreadable_entries WHERE instr(lower(body), lower(?))"
            database.execute(query, [f'"{name}"'])


def drop_expired_doses(store: Store) -> None:
    """Remove the pulse counts of erased patients once they can limit nothing."""
    stored_json, retained = _read_retained_doses(store)
    now = clock.now()
    if expired := [dose for dose in retained if dose.is_expired(now)]:
        for dose in expired:  # A changed ledger belongs to a re-registered patient, and stays.
            store.commit(Change(expect={dose.key: dose.ledger}, put={dose.key: None}))
        _write_retained_doses(
            store, stored_json, [dose for dose in retained if dose not in expired]
        )
        with suppress(StimloopError):  # The next erasure compacts it too.
            store.compact()


def retain_dose(store: Store, code: str) -> None:
    """Retain the ledger of `code` for `DOSE_RETENTION_S`: re-registering must not reset it (S4)."""
    [ledger] = store.get(keys.dose(code))
    while ledger:
        stored_json, retained = _read_retained_doses(store)
        dose = _RetainedDose(key=keys.dose(code), ledger=ledger, since=clock.now())
        if _write_retained_doses(
            store, stored_json, [*(item for item in retained if item.key != dose.key), dose]
        ):
            return


def _read_retained_doses(store: Store) -> tuple[str | None, list[_RetainedDose]]:
    [stored_json] = store.get(ERASED_DOSES_KEY)
    return stored_json, [
        _RetainedDose.model_validate(item) for item in json.loads(stored_json or "[]")
    ]


def _write_retained_doses(
    store: Store, stored_json: str | None, retained: list[_RetainedDose]
) -> bool:
    text = json.dumps([dose.model_dump() for dose in retained]) if retained else None
    return store.commit(
        Change(expect={ERASED_DOSES_KEY: stored_json}, put={ERASED_DOSES_KEY: text})
    )


def _blank_adverse_stops(store: Store) -> None:
    """A version 1 Stop may describe an adverse event. Its id must stay, for the trigger."""
    for key in map(keys.stop, list_stations(store)):
        [stored_json] = store.get(key)
        if stored_json and (stop := Stop.model_validate_json(stored_json)).adverse:
            blank = Stop(id=stop.id, by=stop.by).model_dump_json()
            store.commit(Change(expect={key: stored_json}, put={key: blank}))
    for key in map(keys.arming, list_stations(store)):  # A version 1 trigger repeated it here.
        [stored_json] = store.get(key)
        if stored_json and Arming.model_validate_json(stored_json).why.startswith(
            "Adverse event: "
        ):
            store.commit(Change(expect={key: stored_json}, put={key: None}))


def _clear_station_setups(store: Store, code: str) -> None:
    """Reset each idle setup that still holds the prescription of `code`."""

    def require_idle(current: Setup) -> None:
        if current.source:
            raise StimloopError(f"End the session at station {current.station} first.")

    for station in list_stations(store):
        if (setup := read_setup(store, station)) and PatientCode(code).matches(setup.patient):
            replace_setup(store, create_idle_setup(station, setup.exercise), require_idle)


def _wait_until_recorded(store: Store) -> None:
    """Wait until the journal's current entries are trimmed: they would recreate erased rows."""
    deadline = time.monotonic() + _RECORDER_TIMEOUT_S
    initial_entries = pending_entries = store.read_journal(_JOURNAL_BATCH_SIZE)
    while set(initial_entries) & set(pending_entries):
        if time.monotonic() > deadline:
            raise StimloopError("The record is still being written. Nothing was erased. Try again.")
        time.sleep(0.1)
        pending_entries = store.read_journal(_JOURNAL_BATCH_SIZE)
        initial_entries = (
            pending_entries if len(initial_entries) == _JOURNAL_BATCH_SIZE else initial_entries
        )


def _get_record_path(record: Record) -> Path:
    return Path(
        record.fetch_rows("SELECT file FROM pragma_database_list WHERE name = 'main'")[0][0]
    )


def _list_session_ids(record: Record, code: str) -> list[str]:
    return [id for [id] in record.fetch_rows("SELECT id FROM sessions WHERE patient = ?", code)]


def _list_trial_acts(record: Record, code: str) -> list[TrialAct]:
    query = (
        "SELECT body FROM trial_acts, json_each(body, '$.patients') WHERE lower(value) = lower(?)"
    )
    return [TrialAct.model_validate_json(body) for [body] in record.fetch_rows(query, code)]


def _iter_patient_tables(record: Record) -> Iterator[tuple[str, list[str], str]]:
    """Yield each table that can hold a patient's rows, its columns, and the WHERE condition."""
    for [table] in record.fetch_rows("SELECT name FROM sqlite_master WHERE type = 'table'"):
        columns = [
            name for [name] in record.fetch_rows("SELECT name FROM pragma_table_info(?)", table)
        ]
        if conditions := [
            condition for column, condition in _PATIENT_CONDITIONS.items() if column in columns
        ]:
            yield table, columns, " OR ".join(conditions).replace("?1", "?1 COLLATE NOCASE")


def _parse_json_body(column: str, value: Any) -> Any:
    if column == "body" and value:
        with suppress(ValueError):
            return json.loads(value)
    return value
