"""Selects the patients and sessions of an export."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from stimloop_clinic.lookup import NO_LIMIT
from stimloop_clinic.patients.store import Patient, get_visit_label, list_patients
from stimloop_clinic.storage.record import Record, Session
from stimloop_core.errors import StimloopError
from stimloop_core.patient_code import PatientCode
from stimloop_core.state import Store
from stimloop_core.station.trial import read_unblinded_arms
from stimloop_core.wire.messages import Model, Name


class ExportFilter(Model):
    """Each field that is not None restricts the selection."""

    patient: Name | None = None
    session: Name | None = None
    trial: Name | None = None
    exercise: Name | None = None


class TrialArm(NamedTuple):
    """A patient's trial and arm. The arm is None until an unblinding has been recorded."""

    trial: str | None = None
    arm: str | None = None


class SelectedSession(NamedTuple):
    session: Session
    patient: str
    """The patient's code, in one spelling throughout the export."""
    visit: str
    trial_arm: TrialArm


@dataclass(frozen=True)
class Selection:
    record: Record
    patients: list[tuple[Patient, TrialArm]]
    sessions: list[SelectedSession]
    """Oldest first."""
    trial: str | None
    """The trial of the filter, if any."""
    get_trial_arm_at: Callable[[Patient, float], TrialArm]
    """Returns a patient's trial and arm at a time, in seconds since 1970."""


class _Allocation(NamedTuple):
    trial: str
    at: float


class _AllocationIndex:
    def __init__(self, record: Record, store: Store) -> None:
        self._get_revealed_arms = cache(lambda trial: read_unblinded_arms(store, trial))
        self.allocations: dict[PatientCode, list[_Allocation]] = {}
        for code, *row in record.fetch_rows(
            "SELECT patient, trial, at FROM allocations WHERE listed"
        ):
            self.allocations.setdefault(PatientCode(code), []).append(_Allocation(*row))

    def get_trial_arm(self, code: str, at: float = math.inf, trial: str | None = None) -> TrialArm:
        """Use the latest allocation up to `at`: a crossover moves a patient to another trial."""
        allocations = [
            allocation
            for allocation in self.allocations.get(PatientCode(code), ())
            if allocation.at <= at and _matches_filter(trial, allocation.trial)
        ]
        if not allocations:
            return TrialArm()
        name = max(allocations, key=lambda allocation: allocation.at).trial
        return TrialArm(name, self._get_revealed_arms(name).get(PatientCode(code)))

    def get_trial_arm_at(self, patient: Patient, at: float) -> TrialArm:
        """As `get_trial_arm`, but a time before any allocation belongs to the first trial."""
        trial_arm = self.get_trial_arm(patient.code, at)
        if trial_arm.trial or not patient.trial:
            return trial_arm
        allocation_times = [
            allocation.at for allocation in self.allocations.get(patient.normalized_code, ())
        ]
        return (
            self.get_trial_arm(patient.code, min(allocation_times))
            if allocation_times
            else TrialArm(patient.trial)
        )


def select_for_export(record: Record, store: Store, export_filter: ExportFilter) -> Selection:
    allocation_index = _AllocationIndex(record, store)
    patients_by_code = {
        patient.normalized_code: patient
        for archived in (False, True)
        for patient in list_patients(record, archived=archived, limit=NO_LIMIT)
    }
    sessions = []
    for session in _list_matching_sessions(record, export_filter):
        patient = patients_by_code.setdefault(
            PatientCode(session.patient), Patient(code=session.patient)
        )
        trial_arm = allocation_index.get_trial_arm_at(patient, session.ended or math.inf)
        if _matches_filter(export_filter.trial, trial_arm.trial):
            visit = get_visit_label(record, session.id)
            sessions.append(SelectedSession(session, patient.code, visit, trial_arm))
    codes_with_sessions = {selected.patient for selected in sessions}
    selected_patients = []
    for _, patient in sorted(patients_by_code.items()):
        trial_arm = allocation_index.get_trial_arm(patient.code, trial=export_filter.trial)
        trial_arm = trial_arm if trial_arm.trial else TrialArm(patient.trial)
        is_match = _matches_filter(export_filter.patient, patient.code) and _matches_filter(
            export_filter.trial, trial_arm.trial
        )
        if patient.code in codes_with_sessions or (
            is_match and not (export_filter.session or export_filter.exercise)
        ):
            selected_patients.append((patient, trial_arm))
    if not selected_patients:
        description = " and ".join(f"the {name} {value}" for name, value in export_filter if value)
        raise StimloopError(
            f"The record has nothing {f'for {description}' if description else 'yet'}."
        )
    return Selection(
        record, selected_patients, sessions, export_filter.trial, allocation_index.get_trial_arm_at
    )


def list_blind_trials(selection: Selection) -> list[str]:
    """Return the trials in which a selected session ran blinded and its arm is still hidden."""
    trials = set()
    for session, _, _, (trial, arm) in selection.sessions:
        if trial and not arm and trial not in trials:
            groups = selection.record.get_summary(session.id).pulse_groups
            trials |= {trial for group in groups if group.mode == "blinded"}
    return sorted(trials)


def _list_matching_sessions(record: Record, export_filter: ExportFilter) -> list[Session]:
    if export_filter.session:
        sessions = list(filter(None, [record.get_session(export_filter.session)]))
    elif export_filter.patient:
        sessions = record.list_patient_sessions(export_filter.patient, NO_LIMIT)
    else:
        sessions = record.list_sessions(NO_LIMIT)
    return [
        session
        for session in reversed(sessions)
        if _matches_filter(export_filter.patient, session.patient)
        and _matches_filter(export_filter.exercise, session.exercise)
    ]


def _matches_filter(expected: str | None, name: str | None) -> bool:
    return expected is None or expected.lower() == (name or "").lower()


def list_trials(record: Record) -> list[str]:
    rows = record.fetch_rows("SELECT DISTINCT trial FROM allocations ORDER BY 1")
    return [name for [name] in rows if name]


def list_recorded_exercises(record: Record) -> list[str]:
    return [
        name for [name] in record.fetch_rows("SELECT DISTINCT exercise FROM sessions ORDER BY 1")
    ]
