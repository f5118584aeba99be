"""Studies of simulated patients in a real record."""

import datetime
import json

import pytest
from typer.testing import CliRunner

from harness.dashboard import stored_sessions
from stimloop.cli import app
from stimloop.studies.record_source import load_record_table
from stimloop_clinic.patients.store import Patient, Score, add_patient, add_score, write_visit_label
from stimloop_clinic.storage.record import Record
from stimloop_core.errors import StimloopError
from stimloop_core.tables import read_table

PATIENT_COUNT = 6


def populate_record(home, visits):
    """Everyone improves, and the clinical score follows the impairment."""
    with Record(home / "record.sqlite") as record:
        for n in range(PATIENT_COUNT):
            code = f"00{n}"
            add_patient(record, Patient(code=code, affected_side=("left", "right")[n % 2]))
            add_score(record, code, Score(scale="Age", value=60 + n % 3, day="2001-01-01"))
            for visit, days_ago, tenths in zip(visits, (40, 2), (5 + n, n), strict=True):
                performance = stored_sessions.simulate_recording(
                    stored_sessions.HEAD_TURNS, 0, 6, impairment=tenths / 10
                )
                stored_sessions.store_session(
                    record, performance, f"{code}-{days_ago}", code, days_ago, stored_s=0
                )
                write_visit_label(record, f"{code}-{days_ago}", code, visit)
                day = datetime.date.today() - datetime.timedelta(days_ago + 1)
                add_score(record, code, Score(scale="Our scale", value=50 - tenths, day=day))


def run_study(*arguments):
    result = CliRunner().invoke(app, ["study", *arguments, "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("visits", [("Pre", "post"), ("", "")], ids=["named", "by day"])
def test_improvement_of_every_patient_is_detected(home, visits):
    populate_record(home, visits)
    changes = {change["measure"]: change for change in run_study("before-after")["changes"]}
    for measure in ("score_total", "Our scale"):
        assert (changes[measure]["n"], changes[measure]["rank_biserial"]) == (PATIENT_COUNT, 1)
        assert changes[measure]["p"] == 2 / 2**PATIENT_COUNT
    assert not {"delivered", "repetitions"} & set(changes)


def test_custom_score_is_a_scale_and_age_is_the_baseline(home):
    populate_record(home, ("pre", "post"))
    result = run_study("correlate", "--where", "visit=pre")
    rho = {correlation["measure"]: correlation["rho"] for correlation in result["correlations"]}
    assert {correlation["scale"] for correlation in result["correlations"]} == {"Our scale"}
    assert (rho["score_total"], result["age_column"]) == (pytest.approx(1), "age")


def test_exported_table_gives_the_same_result_as_the_record(home, tmp_path):
    populate_record(home, ("pre", "post"))
    assert CliRunner().invoke(app, ["study", "table", "all.csv"]).exit_code == 0
    assert read_table(tmp_path / "all.csv").get_cells("patient")[:3] == ["000", "000", "001"]
    assert run_study("before-after", "all.csv")["changes"] == run_study("before-after")["changes"]


def test_errors_name_the_missing_record_or_exercise(home):
    with pytest.raises(StimloopError, match="no record in"):
        load_record_table(home / "record.sqlite")
    populate_record(home, ("pre", "post"))
    with Record(home / "record.sqlite") as record:
        stored_sessions.store_session(
            record, stored_sessions.simulate_recording("squat", 0, 4), "other", "000", stored_s=0
        )
    with pytest.raises(StimloopError, match="--exercise: sitting-head-turns, squat"):
        load_record_table(home / "record.sqlite")
    with pytest.raises(StimloopError, match="no session of walk"):
        load_record_table(home / "record.sqlite", "walk")
