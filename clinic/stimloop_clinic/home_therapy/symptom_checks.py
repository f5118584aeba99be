"""The daily symptom check. A reported symptom is an adverse event that blocks stimulation."""

import time
from typing import Annotated, Literal

from pydantic import Field

from stimloop_clinic.adverse_events import AdverseEvent, add_adverse_event, generate_event_id
from stimloop_clinic.clearance import apply_record_changes
from stimloop_clinic.context import ClinicContext
from stimloop_clinic.lookup import require_patient
from stimloop_clinic.storage.audited_rows import SYSTEM_ACTOR
from stimloop_clinic.storage.record import Record
from stimloop_core.errors import StimloopError, validate_user_input
from stimloop_core.wire.messages import Model, Name

CHECK_VALIDITY_S = 12 * 3600

Symptom = Literal[
    "ear_skin", "dizziness", "palpitations", "headache", "nausea", "recent_fall", "fall_injury"
]
SYMPTOM_LABELS: dict[Symptom, str] = {
    "ear_skin": "sore or damaged skin at the ear",
    "dizziness": "dizziness",
    "palpitations": "palpitations",
    "headache": "headache",
    "nausea": "nausea",
    "recent_fall": "a recent fall",
    "fall_injury": "not being all right after a fall",
}
DAILY_SYMPTOMS: tuple[Symptom, ...] = tuple(s for s in SYMPTOM_LABELS if s != "fall_injury")

MAX_TIMESTAMP = 3e10
"""In seconds since 1970: every platform can format a time up to this one."""
Timestamp = Annotated[float, Field(ge=0, le=MAX_TIMESTAMP)]


class SymptomCheck(Model):
    id: Name
    patient: Name
    at: Timestamp
    answers: dict[Symptom, bool] = Field(min_length=1)
    """True if the symptom is present. A symptom that was not asked is absent from the keys."""

    @property
    def symptoms(self) -> list[Symptom]:
        return [symptom for symptom, is_present in self.answers.items() if is_present]


def record_symptom_check(
    context: ClinicContext, patient: str, answers: dict[Symptom, bool], check_id: str | None = None
) -> SymptomCheck:
    """Commit `answers` and, if a symptom is present, its adverse event. Then disarm the patient.

    `check_id` is an idempotency key.
    """
    record = context.record
    with record.open_transaction():
        check = validate_user_input(
            SymptomCheck,
            id=check_id or generate_event_id(),
            patient=require_patient(record, patient).code,
            at=time.time(),
            answers=answers,
        )
        stored = add_symptom_check(record, check)
        if (stored.patient, stored.answers) != (check.patient, check.answers):
            raise StimloopError(f"The symptom check {check.id} is recorded with other answers.")
    if stored.symptoms:
        apply_record_changes(context)
    return stored


def add_symptom_check(record: Record, check: SymptomCheck) -> SymptomCheck:
    """Insert `check` and its adverse event, unless its id exists. Return the stored check."""
    with record.open_transaction() as database:
        for [body] in record.fetch_rows("SELECT body FROM symptom_checks WHERE id = ?", check.id):
            return SymptomCheck.model_validate_json(body)
        row = (check.id, check.patient, check.at, check.model_dump_json())
        database.execute("INSERT INTO symptom_checks VALUES (?, ?, ?, ?)", row)
        if check.symptoms:
            labels = ", ".join(SYMPTOM_LABELS[symptom] for symptom in check.symptoms)
            event = AdverseEvent(
                id=check.id,
                patient=check.patient,
                session="",
                reported_at=check.at,
                reported_by="",
                description=f"At home, the patient reported {labels}.",
                kind="symptom",
            )
            add_adverse_event(record, event, SYSTEM_ACTOR)
    return check


def list_symptom_checks(record: Record, patient: str, since: float = 0) -> list[SymptomCheck]:
    """Return the checks of `patient` from the time `since`, oldest first."""
    query = "SELECT body FROM symptom_checks WHERE patient = ? AND at >= ? ORDER BY at"
    return [
        SymptomCheck.model_validate_json(body)
        for [body] in record.fetch_rows(query, patient, since)
    ]


def is_symptom_check_due(record: Record, patient: str) -> bool:
    """Return whether no check within `CHECK_VALIDITY_S` answers all of `DAILY_SYMPTOMS`."""
    now = time.time()
    return not any(
        check.at < now + CHECK_VALIDITY_S and check.answers.keys() >= {*DAILY_SYMPTOMS}
        for check in list_symptom_checks(record, patient, now - CHECK_VALIDITY_S)
    )
