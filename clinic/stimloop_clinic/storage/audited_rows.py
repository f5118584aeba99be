"""Inserts audit entries and adverse events, in the caller's transaction."""

import sqlite3
import time
from collections.abc import Mapping
from typing import Any

SYSTEM_ACTOR = "stimloop"
"""The actor of what the software records by itself."""
_EVENT_DEFAULTS = {"request_hash": "", "severity": None, "relatedness": None, "outcome": None}


def insert_audit_entry(
    database: sqlite3.Connection,
    actor: str,
    action: str,
    patient: str | None,
    detail: str,
    at: float | None = None,
) -> None:
    database.execute(
        "INSERT INTO audit (at, by, act, patient, detail) VALUES (?, ?, ?, ?, ?)",
        (at or time.time(), actor, action, patient, detail),
    )


def audit_adverse_event(
    database: sqlite3.Connection, event: Mapping[str, Any], actor: str, action: str, detail: str
) -> None:
    """The SQL trigger `adverse_description_is_erased` finds the entry by the detail's prefix."""
    insert_audit_entry(database, actor, action, event["patient"], f"Event {event['id']}: {detail}")


def insert_adverse_event(
    database: sqlite3.Connection, event: Mapping[str, Any], actor: str
) -> bool:
    """Insert and audit the columns in `event`, unless its id exists. Return whether it was new."""
    cursor = database.execute(
        "INSERT OR IGNORE INTO adverse_events"
        " (id, patient, session, reported_at, reported_by, description, request_hash,"
        " severity, relatedness, outcome, kind) VALUES"
        " (:id, :patient, :session, :reported_at, :reported_by, :description, :request_hash,"
        " :severity, :relatedness, :outcome, :kind)",
        {**_EVENT_DEFAULTS, **event},
    )
    if cursor.rowcount:
        detail = f'session {event["session"] or "none"}, "{event["description"]}"'
        audit_adverse_event(database, event, actor, "recorded an adverse event", detail)
    return bool(cursor.rowcount)
