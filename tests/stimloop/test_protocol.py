"""A patient's stored protocol also restricts sessions started from the command line."""

import pytest

from harness.dashboard import factories
from harness.research.constant_model import build_constant_model
from harness.research.record_fixtures import invoke_cli, open_record_and_store
from stimloop.cli import live
from stimloop_clinic.context import open_clinic
from stimloop_clinic.patients.store import (
    Assignment,
    Baseline,
    Patient,
    add_patient,
    change_patient,
    set_locked,
)
from stimloop_clinic.session_start import admit_session
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import list_builtin_exercises

TANGO = "tango-backward-step"
STORED_PRESCRIPTION = """patient = "p1"
screening = { implants = false, arrhythmia = false, ear_skin_damage = false }
electrode = { ear = "left", site = "tragus", kind = "gel" }
"""


def update_patient(**fields):
    with open_record_and_store() as (record, _):
        set_locked(record, "pilot", False)
        change_patient(record, "P1", lambda patient: Patient(**dict(patient) | fields))
        set_locked(record, "pilot", True)


@pytest.fixture
def start_session(tmp_path, monkeypatch):
    """Returns a function that gives the setup that `run` would start, for P1 of a locked trial."""
    programme = [
        Assignment(exercise=TANGO, level="standard"),
        Assignment(exercise="ball-task", level="middle-slow"),
        Assignment(exercise="squat", level="half", model="clinic-1"),
    ]
    with open_record_and_store() as (record, _):
        add_patient(record, Patient(code="P1", trial="pilot", programme=programme))
    update_patient(prescription=factories.make_prescription(patient="P1"))
    setups = []

    def admit_plan(settings, plan, *_):
        with open_clinic(settings) as context:
            setups.append(admit_session(context, plan.setup, plan.model, False))

    monkeypatch.setattr(live, "_run_and_summarize", admit_plan)

    def start_session(*flags, prescription=STORED_PRESCRIPTION):
        (file := tmp_path / "p1.toml").write_text(prescription)
        invoke_cli("run", "--prescription", file, *flags)
        return setups.pop()

    return start_session


def test_a_locked_protocol_allows_its_programme_with_the_patients_own_limits(start_session):
    assert start_session("--exercise", "ball-task", "--game", "affected=left").patient == "P1"
    name, rule = next((n, r) for n, r in start_session().exercise.criteria.items() if r.easiest)
    update_patient(
        baselines=[Baseline(exercise=TANGO, level="standard", limits={name: rule.easiest})]
    )
    eased = start_session().exercise.criteria[name]
    assert rule.easiest in (eased.minimum, eased.maximum)


def test_a_locked_protocol_refuses_each_deviation_until_it_is_unlocked(
    start_session, tmp_path, monkeypatch
):
    text = list_builtin_exercises()[TANGO].read_text(encoding="utf-8")
    (modified_copy := tmp_path / "tango.toml").write_text(text.replace("veto = true", ""), "utf-8")
    deviations = [
        (["--exercise", "sit-to-stand"], "programme"),
        (["--level", "small-steps"], "programme"),
        (["--exercise", "squat"], "model"),
        (["--exercise", modified_copy], "no other file"),
        (["--exercise", "ball-task", "--game", "ring=0.25"], "or setting"),
    ]
    for flags, cause in deviations:
        with pytest.raises(StimloopError, match=f"pilot is locked.*{cause}"):
            start_session(*flags)
    (classifier_path := tmp_path / "mine.py").write_text("def judge(window): return True")
    monkeypatch.setenv("STIMLOOP_CLASSIFIER", str(classifier_path))
    with pytest.raises(StimloopError, match=r"mine\.py may not judge"):
        start_session()
    with open_record_and_store() as (record, _):
        set_locked(record, "pilot", False)
    for flags, _ in deviations:
        assert start_session(*flags).source


def test_a_locked_protocol_identifies_its_model_by_content(start_session, home, tmp_path):
    (home / "models").mkdir()
    (home / "models" / "constant.json").write_text(build_constant_model(0.1).model_dump_json())
    (modified_copy := tmp_path / "constant.json").write_text(
        build_constant_model(0.9).model_dump_json()
    )
    update_patient(programme=[Assignment(exercise=TANGO, level="standard", model="constant")])
    assert start_session("--model", "constant").source
    with pytest.raises(StimloopError, match="that is in the data directory"):
        start_session("--model", modified_copy)


def test_a_prescription_file_cannot_overrule_the_screening_on_the_patients_page(start_session):
    prescription_fields = factories.make_prescription()
    prescription_fields["screening"]["implants"] = True
    update_patient(prescription=prescription_fields, trial=None)
    with pytest.raises(StimloopError, match="forbids stimulation"):
        start_session()


def test_a_prescription_file_cannot_replace_the_stored_prescription(start_session):
    update_patient(trial=None)
    with pytest.raises(StimloopError, match="as on the page of P1: see mode, dose"):
        start_session(prescription=STORED_PRESCRIPTION + 'mode = "manual"\ndose.per_day = 2000')


def test_an_archived_patient_begins_no_session(start_session):
    update_patient(archived=True, trial=None)
    with pytest.raises(StimloopError, match="is archived"):
        start_session()
