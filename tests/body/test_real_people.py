"""Real people's poses, model-labelled, through the default judge."""

import pytest

import stimloop
from harness.clips import assert_person_tracked
from harness.features.figure import TANGO, WALK
from harness.needs import require_recording
from harness.programme import build_setup, compute_verdicts, get_easiest_level
from harness.real_recordings import list_real_recordings
from stimloop.poses.stream import read_poses

pytestmark = pytest.mark.system


def read_samples(name):
    return list(read_poses(require_recording(f"real_poses/{name}.jsonl.gz"), build_setup(TANGO)))


def count_successes(samples, exercise, level=None):
    return sum(verdict.success for verdict in compute_verdicts(samples, exercise, level))


@pytest.mark.parametrize("directory", ["real_poses", "parkinson"])
def test_nobody_earns_a_backward_step_without_taking_one(directory):
    require_recording(directory)
    recordings = [
        recording
        for split in ("tune", "test")
        for recording in list_real_recordings(split)
        if recording.path.parent.name == directory
    ]
    assert len(recordings) > 30
    for recording in recordings:
        samples = recording.load_samples()
        assert any(sample.points for sample in samples), recording.name
        for exercise in (TANGO, WALK):
            count = count_successes(samples, exercise, get_easiest_level(exercise))
            assert count == 0, (recording.name, exercise)


@pytest.mark.parametrize(
    ("name", "exercise", "other_exercise", "expected_count"),
    [
        ("squat_front_1", "squat", "sit-to-stand", 2),
        ("squat_side_2", "squat", "sit-to-stand", 1),
        ("sit_to_stand_oblique_1", "sit-to-stand", "squat", 1),
        ("sit_down_and_rise_front", "sit-to-stand", "squat", 1),
        ("head_turns_seated_front_1", "sitting-head-turns", "standing-turn", 5),
    ],
)
def test_good_repetitions_pass_only_as_their_own_exercise(
    name, exercise, other_exercise, expected_count
):
    samples = read_samples(name)
    assert count_successes(samples, exercise) == expected_count
    assert count_successes(samples, other_exercise, get_easiest_level(other_exercise)) == 0


def test_a_deep_bend_is_no_squat():
    samples = read_samples("standing_bend_side_1")
    assert_person_tracked(samples)
    assert count_successes(samples, "squat", get_easiest_level("squat")) == 0


def test_steps_pass_after_somebody_crosses_in_front():
    analysis = stimloop.analyze(require_recording("failing/helper_crossed_then_refused.mp4"))
    assert [step.success for step in analysis.repetitions if step.start > 3] == [True, True]


def test_brief_sits_seen_obliquely_are_no_squats():
    samples = read_samples("five_times_sit_to_stand_oblique_1")
    assert count_successes(samples, "sit-to-stand") >= 4
    assert count_successes(samples, "squat", get_easiest_level("squat")) == 0
