"""Exercises judged through the real pose network, on rendered patients and real clips."""

import json
from functools import cache

import pytest
from typer.testing import CliRunner

from harness import clips
from harness.needs import require_recording
from harness.programme import DetectionCounts, build_setup, compute_verdicts, get_easiest_level
from stimloop.cli import app
from stimloop.simulator.exercise_motion import EXERCISE_PROFILES
from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop.training.metrics import match_intervals
from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker

pytestmark = pytest.mark.slow

get_engine = cache(open_engine)


def track_clip(clip):
    tracker = Tracker(build_setup("squat"), get_engine())
    return [tracker.process(frame) for frame in clips.to_frames(clip)]


@pytest.mark.parametrize("exercise", EXERCISE_PROFILES)
def test_a_rendered_patient_succeeds_in_each_repetition_and_nowhere_else(exercise):
    scene = build_patient_scene(exercise, 0, Options(seconds=4, fault_rate=0))
    verdicts = compute_verdicts(
        track_clip(clips.resample_clip(scene.render_frames(), 15)), exercise
    )
    truth = scene.truth.repetitions
    successes = [verdict for verdict in verdicts if verdict.success]
    assert DetectionCounts.from_pairs(match_intervals(successes, truth)) == DetectionCounts(
        len(truth), 0, 0
    )


@pytest.mark.parametrize(
    ("clip", "successes"),
    [
        ("squats.mp4", {"squat": [3.8, 8.4]}),
        ("sit_to_stand.mp4", {"sit-to-stand": [5.5, 8.6]}),
        ("tango_backward_steps.webm", {}),
        ("synthetic_one_leg_arm_raise.mp4", {}),
    ],
)
def test_a_clip_succeeds_in_its_own_exercise_and_no_other(clip, successes):
    samples = track_clip(clips.read_clip(require_recording(f"video/{clip}")))
    clips.assert_person_tracked(samples)
    for exercise in EXERCISE_PROFILES:
        verdicts = compute_verdicts(
            samples, exercise, None if exercise in successes else get_easiest_level(exercise)
        )
        ends = [verdict.end for verdict in verdicts if verdict.success or exercise in successes]
        assert ends == pytest.approx(successes.get(exercise, []), abs=0.5), exercise
        assert exercise not in successes or all(verdict.success for verdict in verdicts)


def test_analyze_detects_the_repetitions_that_simulate_renders(tmp_path):
    def run_command(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--exercise", "sit-to-stand", "--json"])
        assert result.exit_code == 0, result.output
        return [repetition["success"] for repetition in json.loads(result.stdout)["repetitions"]]

    video = str(tmp_path / "rising.mp4")
    assert (
        run_command("simulate", video, "--seconds", "2") == run_command("analyze", video) == [True]
    )
