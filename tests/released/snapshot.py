"""Reads everything that a clinic stores, through the HTTP API."""

import csv
import io
from zipfile import ZipFile

from tests.released.processes import wait_until

SESSION_RESOURCES = ("setups", "stimulations", "arming", "labels", "indicators")
AUDIT_FIELDS = ("at", "by", "act", "patient", "detail")


def read_patients(clinic):
    patients = clinic.get_json("/api/patients") + clinic.get_json("/api/patients?archived=true")
    return {patient["code"]: patient for patient in patients}


def read_sessions(clinic):
    """Returns each session by id, oldest first, with its resources and samples."""
    sessions = {}
    for session in reversed(clinic.get_json("/api/sessions")):
        path = f"/api/sessions/{session['id']}"
        sessions[session["id"]] = {
            "session": session,
            "samples": clinic.get_json(f"{path}/samples?start=0&seconds=60"),
            **{name: clinic.get_json(f"{path}/{name}") for name in SESSION_RESOURCES},
        }
    return sessions


def read_audit_trail(clinic):
    entries = page = clinic.get_json("/api/audit")
    while page:
        page = clinic.get_json(f"/api/audit?before={page[-1]['id']}")
        entries = entries + page
    return [{field: entry[field] for field in AUDIT_FIELDS} for entry in entries]


def read_export_tables(clinic):
    """Returns the rows of each top-level CSV table of the export, by table name."""
    with ZipFile(io.BytesIO(clinic.send_request("GET", "/api/export").content)) as archive:
        return {
            name.removesuffix(".csv"): list(
                csv.DictReader(io.StringIO(archive.read(name).decode("utf-8-sig"), newline=""))
            )
            for name in archive.namelist()
            if name.endswith(".csv") and "/" not in name
        }


def read_snapshot(clinic):
    """Waits for the journal, which holds all events of the newest session, then reads."""
    newest_session_id = clinic.get_json("/api/sessions")[0]["id"]
    wait_until(lambda: clinic.get_json(f"/api/sessions/{newest_session_id}/stimulations"))
    patients = read_patients(clinic)
    return {
        "patients": patients,
        "scores": {code: clinic.get_json(f"/api/patients/{code}/scores") for code in patients},
        "sessions": read_sessions(clinic),
        "audit": read_audit_trail(clinic),
        "export": read_export_tables(clinic),
    }
