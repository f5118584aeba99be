"""Adverse events: recording, listing and amending them, for pages, API and command line alike."""

import hashlib
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from stimloop_clinic.context import copy_journal
from stimloop_clinic.kits.store import require_clinic_directory
from stimloop_clinic.lookup import NotFoundError, require_session
from stimloop_clinic.patients.store import UserInput
from stimloop_clinic.storage.audited_rows import audit_adverse_event, insert_adverse_event
from stimloop_clinic.storage.record import Record, Session
from stimloop_clinic.storage.schema import IS_CLINIC_SESSION
from stimloop_clinic.store_ownership import is_foreign_store
from stimloop_clinic.versions import require_version
from stimloop_core.errors import StimloopError
from stimloop_core.patient_code import PatientCode
from stimloop_core.state import Store, StoreUnavailable
from stimloop_core.state.setups import list_stations, read_setup
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import Model, Name

MAX_DESCRIPTION_LENGTH = 2000
NOT_RECORDED = "The adverse event is NOT recorded."

Description = Annotated[str, Field(min_length=1, max_length=MAX_DESCRIPTION_LENGTH)]
Severity = Literal["mild", "moderate", "severe", "life-threatening", "fatal"]
Relatedness = Literal["unrelated", "unlikely", "possible", "probable", "definite"]
EventOutcome = Literal["ongoing", "recovered", "recovered-with-sequelae", "fatal", "unknown"]
EventKind = Literal["other", "fall", "symptom"]
"""A fall or a symptom blocks the patient's stimulation until the clinic clears it."""
StopStation = Callable[[str], object]
"""Sends a Stop with `ADVERSE_EVENT_REASON` to the named station, or raises `StimloopError`."""


class StopFailedError(StoreUnavailable):
    """The change is committed, but the patient's station may still be armed."""


def generate_event_id() -> str:
    return secrets.token_hex(8)


class Grading(UserInput):
    """Each field is null until someone has judged it."""

    severity: Severity | None = None
    relatedness: Relatedness | None = None
    """To the stimulation or the exercise."""
    outcome: EventOutcome | None = None


class AdverseEventReport(Grading):
    id: Name = Field(default_factory=generate_event_id)
    """The idempotency key: the same report, sent again with the same id, is recorded once."""
    patient: Name
    session: Name
    description: Description
    kind: EventKind = "other"


class Amendment(Grading):
    """A field that is left out keeps its value."""

    description: Description | None = None
    session: Name | None = None
    """The event moves to this session, and so to its patient."""
    patient: Name | None = None
    """If given, the amendment is refused unless the session is this patient's."""
    retracted: bool | None = None
    cleared: bool | None = None
    """True ends the block that a fall or a symptom puts on stimulation."""


class AdverseEvent(Model):
    id: str
    """The idempotency key of the request that recorded it."""
    patient: str
    session: str
    """Empty for a symptom that was reported at home outside a session."""
    reported_at: float
    """Seconds since 1970."""
    reported_by: str
    description: str
    severity: Severity | None = None
    relatedness: Relatedness | None = None
    outcome: EventOutcome | None = None
    retracted: bool = False
    version: int = 1
    """Rises with each amendment."""
    kind: EventKind = "other"
    cleared: bool = False

    @property
    def is_blocking(self) -> bool:
        return self.kind != "other" and not (self.cleared or self.retracted)


def list_adverse_events(
    record: Record,
    *,
    patient: str | None = None,
    session: str | None = None,
    include_retracted: bool = False,
) -> list[AdverseEvent]:
    """Return the events that match each filter that is not None, oldest first."""
    retracted = None if include_retracted else False
    return _select_events(record, patient=patient, session=session, retracted=retracted)


def list_blocking_events(record: Record, patient: str | None = None) -> list[AdverseEvent]:
    """Return the falls and symptoms that block stimulation, oldest first."""
    return [event for event in list_adverse_events(record, patient=patient) if event.is_blocking]


def require_adverse_event(record: Record, event_id: str) -> AdverseEvent:
    if events := _select_events(record, id=event_id):
        return events[0]
    raise NotFoundError(f"The record has no adverse event {event_id}.")


def list_active_setups(store: Store, stations: Iterable[str] | None = None) -> list[Setup]:
    """Return the setups of the sessions in progress at `stations`, or at any if that is None."""
    names = list_stations(store) if stations is None else stations
    return [setup for name in names if (setup := read_setup(store, name)) and setup.source]


def require_single_session(active_setups: list[Setup]) -> Setup:
    """Return the session that a report without a patient refers to. It is never guessed."""
    if len(active_setups) == 1:
        return active_setups[0]
    problem = "Several patients are" if active_setups else "No patient is"
    raise StimloopError(f"{problem} in a session, so the patient and session must be named.")


def report_adverse_event(
    store: Store,
    get_record: Callable[[], Record],
    report: AdverseEventReport,
    actor: str,
    stop_station: StopStation,
) -> AdverseEvent:
    """Disarm the patient's station (S1), then commit the event. Return only if both succeeded.

    Each step runs even if the other fails, and the error states the outcome of both. `get_record`
    is called after the Stop, so that opening the record cannot delay it.
    """
    stop_failed, stop_outcome = _stop_patient(store, get_record, report.patient, stop_station)
    try:
        event = _insert_event(get_record(), store, report, actor)
    except StimloopError as error:
        error.args = (f"{stop_outcome} {NOT_RECORDED} {error}".lstrip(),)
        raise
    if stop_failed:
        raise StopFailedError(f"{stop_outcome} The adverse event is recorded.")
    return event


def add_adverse_event(
    record: Record, event: AdverseEvent, actor: str, request_hash: str = ""
) -> bool:
    """Insert and audit `event`, unless its id exists. Return whether it was inserted.

    The caller must disarm the patient.
    """
    with record.open_transaction() as database:
        columns = event.model_dump() | {"request_hash": request_hash}
        return insert_adverse_event(database, columns, actor)


def amend_adverse_event(
    store: Store,
    record: Record,
    event_id: str,
    expected_version: str,
    amendment: Amendment,
    actor: str,
    stop_station: StopStation,
) -> AdverseEvent:
    """Change the event if it is still at `expected_version`, and audit old and new values.

    An event that moves to a patient, or is reinstated, disarms that patient as a report does.
    """
    require_clinic_directory(record)
    _require_clinic_record(record, store)
    previous = require_adverse_event(record, event_id)
    require_version("The adverse event", str(previous.version), expected_version)
    changes = amendment.model_dump(exclude_none=True)
    if amendment.session not in (None, previous.session) or amendment.patient:
        session_id = amendment.session or previous.session
        changes["patient"] = _require_session(record, store, session_id, amendment.patient).patient
    event = previous.model_copy(update=changes)
    if event == previous:
        return event
    event.version += 1
    is_moved = not PatientCode(previous.patient).matches(event.patient)
    stop_failed, stop_outcome = False, ""
    is_blocking_again = event.is_blocking and not previous.is_blocking
    if not event.retracted and (is_moved or previous.retracted or is_blocking_again):
        stop_failed, stop_outcome = _stop_patient(
            store, lambda: record, event.patient, stop_station
        )
    with record.open_transaction() as database:
        query = "SELECT max(version) FROM adverse_events WHERE id = ?"
        [stored_version] = database.execute(query, [event_id]).fetchone()
        require_version("The adverse event", str(stored_version), expected_version)
        database.execute(
            "UPDATE adverse_events SET patient = :patient, session = :session, version = :version,"
            " severity = :severity, relatedness = :relatedness, outcome = :outcome,"
            " description = :description, retracted = :retracted, cleared = :cleared"
            " WHERE id = :id",
            event.model_dump(),
        )
        detail = _describe_changes(previous, event)
        audit_adverse_event(database, event.model_dump(), actor, "amended an adverse event", detail)
        if is_moved:
            action = "moved an adverse event to another patient"
            detail = f"was in session {previous.session}"
            audit_adverse_event(database, previous.model_dump(), actor, action, detail)
    if stop_failed:
        raise StopFailedError(f"{stop_outcome} The amendment is recorded.")
    return event


def _stop_patient(
    store: Store, get_record: Callable[[], Record], patient: str, stop_station: StopStation
) -> tuple[bool, str]:
    """Return whether the Stop failed, and a message: empty if no session is active."""
    try:
        try:
            setups = list_active_setups(store)
            stations = [s.station for s in setups if PatientCode(patient).matches(s.patient)]
        except StoreUnavailable:
            query = (
                "SELECT station FROM sessions"
                f" WHERE patient = ? AND NOT closed AND {IS_CLINIC_SESSION}"
            )
            stations = [station for [station] in get_record().fetch_rows(query, patient)]
        for station in stations:
            stop_station(station)
    except StimloopError as error:
        return True, f"STOP FAILED for patient {patient}. {error}"
    return False, " ".join(f"Station {station} is stopped." for station in stations)


def _insert_event(
    record: Record, store: Store, report: AdverseEventReport, actor: str
) -> AdverseEvent:
    _require_clinic_record(record, store)
    session = _require_session(record, store, report.session, report.patient)
    event = AdverseEvent(
        id=report.id,
        patient=session.patient,
        session=session.id,
        reported_at=time.time(),
        reported_by=actor,
        description=report.description,
        kind=report.kind,
        **report.model_dump(include=set(Grading.model_fields)),
    )
    # The hash outlives amendments, so a late retry is still recognised as the same request.
    request_hash = hashlib.sha256(f"{session.id} {report.description}".encode()).hexdigest()
    if add_adverse_event(record, event, actor, request_hash):
        return event
    query = "SELECT 1 FROM adverse_events WHERE id = ? AND request_hash = ?"
    if not record.fetch_rows(query, event.id, request_hash):
        raise StimloopError(
            f"An earlier report with the id {event.id} is recorded, with another description or "
            "session. Amend that one, or begin a new report."
        )
    return require_adverse_event(record, event.id)


def _require_clinic_record(record: Record, store: Store) -> None:
    """With the store down, only a session that `record` already holds can be named."""
    with suppress(StoreUnavailable):
        if is_foreign_store(record, store):
            raise StimloopError("This Redis belongs to the record in another data directory.")


def _require_session(record: Record, store: Store, session_id: str, patient: str | None) -> Session:
    """Return the session, which must be `patient`'s unless that is None."""
    # A session that has just begun is only in the journal. A stored one needs no state store.
    with suppress(StoreUnavailable):
        if record.get_session(session_id) is None:
            copy_journal(record, store)
    session = require_session(record, session_id)
    if patient is not None and not PatientCode(patient).matches(session.patient):
        raise StimloopError(
            f"Session {session_id} belongs to patient {session.patient}, not {patient}. "
            f"`stimloop session list --patient {patient}` lists their sessions."
        )
    return session


def _describe_changes(previous: AdverseEvent, event: AdverseEvent) -> str:
    fields = ("patient", "session", "description", "retracted", "cleared", *Grading.model_fields)
    return "; ".join(
        f'{field} from "{getattr(previous, field)}" to "{getattr(event, field)}"'
        for field in fields
        if getattr(previous, field) != getattr(event, field)
    )


def _select_events(record: Record, **filters: str | bool | None) -> list[AdverseEvent]:
    columns = AdverseEvent.model_fields
    values = {column: value for column, value in filters.items() if value is not None}
    condition = " AND ".join(f"{column} = ?" for column in values) or "1"
    rows = record.fetch_rows(
        f"SELECT {', '.join(columns)} FROM adverse_events WHERE {condition}"
        " ORDER BY reported_at, rowid",
        *values.values(),
    )
    return [AdverseEvent(**dict(zip(columns, row, strict=True))) for row in rows]
