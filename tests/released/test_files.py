"""Released prescription, exercise and pose files. tests/replay applies the released models."""

import gzip
import json

import stimloop
from tests.released.archive import FIXTURE_DIRECTORY, extract_archive, read_json
from tests.released.comparison import assert_contains
from tests.released.processes import run_json_command
from tests.replay.cases import STREAM_DIRECTORY

POSE_FILE = STREAM_DIRECTORY / "squat.jsonl.gz"


def read_pose_lines(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def test_prescription_file_loads(tmp_path):
    prescription_file = FIXTURE_DIRECTORY / "prescription.toml"
    expected = {
        "patient": "P010",
        "mode": "adaptive",
        "relay": "stimloop",
        "screening": {"implants": False, "arrhythmia": False, "ear_skin_damage": False},
        "electrode": {"ear": "left", "site": "tragus", "kind": "gel"},
        "stimulator": {
            "frequency_hz": 25,
            "pulse_width_ms": 0.1,
            "train_s": 0.5,
            "delay_s": 0.74,
            "trigger_length_s": 1,
        },
        "dose": {"min_interval_s": 1.5, "per_minute": 30, "per_session": 400, "per_day": 120},
        "adaptive": {"percentile": 60, "recent": 20},
    }
    actual = run_json_command(tmp_path, "prescription", "check", prescription_file)
    assert_contains(actual, expected)


def test_custom_exercise_file_loads(tmp_path):
    expected = read_json(extract_archive(tmp_path) / "expected" / "exercise.json")
    report = run_json_command(tmp_path, "exercises", "check", FIXTURE_DIRECTORY / "knee-bend.toml")
    assert_contains(report["exercise"], expected)
    assert report["exercise"]["criteria"]["deep"]["minimum"] == 0.2


def test_custom_exercise_judges_by_level():
    exercise_file = str(FIXTURE_DIRECTORY / "knee-bend.toml")
    failure = ["Bend a little further."]
    for level, reasons in [("shallow", [[], failure] * 2), ("deep", [failure] * 4)]:
        verdicts = stimloop.analyze(POSE_FILE, exercise_file, level=level).repetitions
        assert [verdict.reasons for verdict in verdicts] == reasons


def test_pose_file_round_trips(tmp_path):
    output_file = tmp_path / "poses.jsonl.gz"
    assert stimloop.analyze(POSE_FILE, "squat", poses=output_file).frames == 225
    assert_contains(read_pose_lines(output_file), read_pose_lines(POSE_FILE))
