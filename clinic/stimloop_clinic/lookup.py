"""Lookups that raise `NotFoundError` when the record lacks the requested object."""

from stimloop_clinic.patients.store import Patient, get_patient
from stimloop_clinic.storage.record import Record, Session
from stimloop_core.errors import StimloopError

NO_LIMIT = -1
"""The SQL `LIMIT` value that selects all rows."""


class NotFoundError(StimloopError):
    """The record does not hold the requested object."""


def require_patient(record: Record, code: str) -> Patient:
    if stored := get_patient(record, code):
        return stored
    raise NotFoundError(f"There is no patient {code}.")


def require_session(record: Record, id: str) -> Session:
    if session := record.get_session(id):
        return session
    raise NotFoundError(f"The record has no session {id}.")


def require_patient_code(record: Record, code: str) -> str:
    """Return `code` in its stored spelling. A patient with sessions but no row also matches."""
    if registered := get_patient(record, code):
        return registered.code
    if latest := record.list_patient_sessions(code, 1):
        return latest[0].patient
    raise NotFoundError(f"The record has no patient {code}.")
