"""A session as one row of a list."""

from dataclasses import dataclass

from stimloop_clinic.patients.store import get_visit_label
from stimloop_clinic.storage.record import Record, Session
from stimloop_core.indicators.summary import SessionSummary


@dataclass
class SessionRow:
    session: Session
    summary: SessionSummary
    visit: str
    raters: list[str]


def read_session_row(record: Record, session: Session) -> SessionRow:
    raters = record.fetch_rows("SELECT DISTINCT rater FROM labels WHERE session = ?", session.id)
    return SessionRow(
        session,
        record.get_summary(session.id),
        get_visit_label(record, session.id),
        sorted(rater for [rater] in raters),
    )
