"""The measures, notices and CSV tables of `analyze`."""

import csv

import pytest

import stimloop
from harness.features.figure import HEADER, TANGO, Camera, Figure
from harness.stack import run_expecting_error, run_stimloop_json
from stimloop.cli.output import format_notices
from stimloop.notices import NO_FRAMES, Notice, NoticeCollector
from stimloop.poses.stream import open_pose_writer
from stimloop.summary import format_measure_name
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import PoseSample, Tracking


def write_poses(path, samples):
    with open_pose_writer(path) as write_sample:
        for sample in samples:
            write_sample(sample)
    return path


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def collect_notices(states, exercise_name=TANGO):
    """`states` holds one tracking state every 0.125 s, or None for a missing frame."""
    collector, exercise = NoticeCollector(), load_exercise(exercise_name)
    for seq, state in enumerate(states):
        if state:
            collector.add_sample(PoseSample(**HEADER, seq=seq, t=seq / 8, tracking=state), exercise)
    return collector.notices


@pytest.mark.parametrize("state", sorted(set(Tracking) - {Tracking.OK, Tracking.ENDED}))
def test_each_tracking_state_gives_a_notice_with_its_advice(state):
    assert collect_notices(["ok"] * 8 + [state] * 8 + ["ok"]) == [Notice(1, 2, state.advice)]


def test_flicker_is_merged_and_a_single_frame_is_ignored():
    states = ["no_person", "ok"] * 4 + ["ok"] * 8 + ["no_person", "ok"]
    assert collect_notices(states) == [Notice(0, 0.875, Tracking.NO_PERSON.advice)]


def test_feet_out_of_view_is_no_notice_for_a_seated_exercise():
    assert collect_notices(["feet_out_of_view"] * 9, "sitting-head-turns") == []


def test_gap_in_time_is_a_notice():
    assert collect_notices(["ok", *[None] * 7, "ok"]) == [Notice(0, 1, NO_FRAMES)]


def test_text_has_one_line_per_reason():
    notices = [{"start": t, "end": t + 1, "reason": "Too dark."} for t in (0, 2, 4)]
    assert list(format_notices(notices, max_intervals=2)) == [
        "Nothing could be judged from 0.0 to 1.0 s, 2.0 to 3.0 s and 1 more: Too dark."
    ]


@pytest.mark.parametrize(
    ("name", "unit", "expected"),
    [
        ("head_turn.speed", "degrees/s", "head_turn_speed_deg_per_s"),
        ("step_length", "m", "step_length_m"),
        ("step_length_m", "m", "step_length_m"),
        ("cadence", "a minute", "cadence_per_min"),
        ("step_time_asymmetry", "%", "step_time_asymmetry_pct"),
        ("completed", "", "completed"),
    ],
)
def test_measure_name_ends_with_its_unit(name, unit, expected):
    assert format_measure_name(name, unit) == expected


@pytest.mark.slow
def test_json_and_csv_hold_the_same_repetitions(tmp_path):
    samples = [
        sample if sample.t >= 0.4 else sample.model_copy(update={"tracking": Tracking.UNRELIABLE})
        for sample in Figure().add_steps(2).generate_samples(Camera(fps=15))
    ]
    poses, table = write_poses(tmp_path / "p.jsonl", samples), tmp_path / "repetitions.csv"
    document = run_stimloop_json("analyze", poses, "--repetitions", table)
    assert document["notices"] == [{"start": 0, "end": 0.4, "reason": Tracking.UNRELIABLE.advice}]
    rows = read_rows(table)
    assert [(row["side"], row["success"]) for row in rows] == [("left", "True"), ("right", "True")]
    for row, repetition in zip(rows, document["repetitions"], strict=True):
        measures = repetition["measures"]
        assert measures["duration_s"] == pytest.approx(1.4, abs=0.3)
        assert measures["veer_deg"] == pytest.approx(0, abs=5)
        assert {name: float(row[name]) for name in measures} == measures
    assert "two outputs" in run_expecting_error(
        "analyze", poses, "--repetitions", table, "--angles", table
    )


def test_angle_is_empty_while_its_landmark_is_hidden(tmp_path):
    visibility = [float(landmark != Landmark.LEFT_KNEE) for landmark in Landmark]
    samples = [
        sample.model_copy(update={"visibility": visibility}) if sample.t >= 1 else sample
        for sample in Figure().generate_samples(Camera(fps=10))
    ]
    stimloop.analyze(write_poses(tmp_path / "p.jsonl", samples), angles=tmp_path / "angles.csv")
    rows = read_rows(tmp_path / "angles.csv")
    assert [float(row["t_s"]) for row in rows] == [sample.t for sample in samples]
    assert [row["left_knee_angle_deg"] == "" for row in rows] == [s.t >= 1 for s in samples]
    assert float(rows[-1]["right_knee_angle_deg"]) == pytest.approx(180, abs=15)


def test_output_does_not_overwrite_the_recording(tmp_path):
    path = tmp_path / "landmarks.csv"
    path.write_text("0,1\n")
    with pytest.raises(stimloop.StimloopError, match="recording itself"):
        stimloop.analyze(path, angles=path)
    assert path.read_text() == "0,1\n"
