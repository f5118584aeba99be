"""Writes the journal's entries to the record's tables, in the caller's transaction."""

import hashlib
import logging
import sqlite3
import time

from pydantic import ValidationError

from stimloop_clinic.storage.audited_rows import SYSTEM_ACTOR, insert_adverse_event
from stimloop_clinic.storage.schema import IS_CLINIC_SESSION
from stimloop_core.state.journal import ENTRY, Entry
from stimloop_core.station.setup import Setup
from stimloop_core.wire.events import ArmingChange, Refusal, Stimulation, TrialAct

log = logging.getLogger(__name__)

_INVALIDATE_SUMMARY = "REPLACE INTO summaries SELECT id, NULL FROM sessions WHERE id = ?"


def should_replace(later: Stimulation, earlier: Stimulation) -> bool:
    """Return whether `later` replaces `earlier`, which has the same id.

    A duplicate entry must never hide a pulse.
    """
    same_attempt = later.at == earlier.at
    match earlier.stimulation, later.stimulation:
        case "unconfirmed", "withheld":
            return same_attempt or later.refusal is Refusal.RELAY_REFUSED
        case "withheld", "unconfirmed":
            return not same_attempt  # The same attempt is the intent, replayed after its outcome.
        case "delivered", _:
            return False
    return later.stimulation != "withheld"


def add_entry(database: sqlite3.Connection, text: str) -> Entry | None:
    """Store the entry with the JSON `text`. Return it, or None if it cannot be parsed."""
    try:
        entry = ENTRY.validate_json(text)
    except ValidationError:
        log.error("A journal entry cannot be read. It is kept in `unreadable_entries`.")
        database.execute("INSERT OR IGNORE INTO unreadable_entries VALUES (?)", (text,))
        return None
    match entry:
        case Setup():
            _add_setup(database, entry, text)
            database.execute(_INVALIDATE_SUMMARY, (entry.session,))
        case Stimulation():
            _add_stimulation(database, entry, text)
            database.execute(_INVALIDATE_SUMMARY, (entry.session,))
        case ArmingChange():
            row = (entry.id, entry.session, text)
            database.execute("INSERT OR IGNORE INTO arming_changes VALUES (?, ?, ?)", row)
            if entry.fall_at is not None:
                _add_fall(database, entry)
        case TrialAct():
            row = (entry.id, entry.trial, text)
            database.execute("INSERT OR IGNORE INTO trial_acts VALUES (?, ?, ?)", row)
    return entry


def _add_setup(database: sqlite3.Connection, setup: Setup, text: str) -> None:
    row = (setup.session, setup.epoch, text)
    if not database.execute("INSERT OR IGNORE INTO setups VALUES (?, ?, ?)", row).rowcount:
        return
    database.execute(
        f"UPDATE sessions SET closed = 1 WHERE station = ? AND NOT closed AND {IS_CLINIC_SESSION}",
        (setup.station,),
    )
    if setup.source:
        digest = hashlib.sha256(setup.exercise.model_dump_json().encode()).hexdigest()
        names = (setup.session, setup.station, setup.patient, setup.exercise.name)
        database.execute(
            "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0)"
            " ON CONFLICT (id) DO UPDATE SET closed = 0",
            (*names, digest, setup.software, setup.started or time.time(), time.time()),
        )


def _add_fall(database: sqlite3.Connection, change: ArmingChange) -> None:
    """Add an adverse event, unless a recording or the simulator ran for no stored patient."""
    query = "SELECT body FROM setups WHERE session = ? AND epoch = ?"
    if not (row := database.execute(query, (change.session, change.epoch)).fetchone()):
        return
    setup = Setup.model_validate_json(row[0])
    is_live = setup.source and setup.source.capabilities.is_live
    query = "SELECT 1 FROM patients WHERE patient = ?"
    if is_live or database.execute(query, (setup.patient,)).fetchone():
        event = {
            "id": change.id,
            "patient": setup.patient,
            "session": change.session,
            "reported_at": change.at,
            "reported_by": "",
            "description": f"The camera detected a fall {change.fall_at:.0f} s into the session.",
            "kind": "fall",
        }
        insert_adverse_event(database, event, SYSTEM_ACTOR)


def _add_stimulation(database: sqlite3.Connection, event: Stimulation, text: str) -> None:
    stored_row = database.execute(
        "SELECT body FROM stimulations WHERE id = ?", (event.id,)
    ).fetchone()
    if stored_row is None or should_replace(event, Stimulation.model_validate_json(stored_row[0])):
        database.execute(
            "INSERT INTO stimulations VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
            " SET at = excluded.at, outcome = excluded.outcome, body = excluded.body",
            (event.id, event.session, event.patient, event.at, event.stimulation, text),
        )
