"""A repetition is not judged if a landmark that it depends on is not observed."""

import random
from functools import cache

import pytest

from harness.features.figure import TANGO, Camera, Figure, compute_verdicts
from stimloop_core.exercises.exercise import LIBRARY_DIRECTORY, load_exercise
from stimloop_core.wire.landmarks import Landmark
from stimloop_features.landmark_dependencies import (
    FEET,
    HEAD,
    HIPS,
    SHOULDERS,
    get_required_landmarks,
    select_landmarks,
)
from tests.ball.stick_figure import StickFigure

ARMS = select_landmarks("elbow", "wrist")


@cache
def get_step_samples():
    return Figure().add_step("left").generate_samples(Camera(fps=15))


def hide(sample, landmarks):
    visibility = [0.02 if landmark in landmarks else 0.99 for landmark in Landmark]
    return sample.model_copy(update={"visibility": visibility})


def translate(sample, landmarks, dx, dy=0):
    points = [
        (x + dx, y + dy, z) if index in landmarks else (x, y, z)
        for index, (x, y, z) in enumerate(sample.points)
    ]
    return sample.model_copy(update={"points": points})


def assert_not_judged(samples, expected_reason, exercise=TANGO):
    (verdict,) = compute_verdicts(samples, exercise)
    assert (verdict.judged, verdict.success) == (False, False)
    assert expected_reason in verdict.reasons[0]


def assert_success(samples, exercise=TANGO):
    assert [verdict.success for verdict in compute_verdicts(samples, exercise)] == [True]


@pytest.mark.parametrize(
    ("landmarks", "expected_reason"),
    [
        (ARMS, "The arms were not visible"),
        ({Landmark.RIGHT_WRIST}, "The right arm was not visible"),
        ({Landmark.LEFT_HEEL, Landmark.RIGHT_FOOT_INDEX}, "The feet were not visible"),
        ({Landmark.NOSE}, "The head was not visible"),
        (HIPS, "The hips were not visible"),
    ],
)
def test_hidden_body_part_is_named(landmarks, expected_reason):
    assert_not_judged([hide(s, landmarks) for s in get_step_samples()], expected_reason)


def test_hidden_landmark_that_no_criterion_reads_is_ignored():
    assert_success([hide(s, select_landmarks("thumb", "eye")) for s in get_step_samples()])


@pytest.mark.parametrize("seed", range(5))
def test_occlusion_voids_only_if_it_lasts_and_overlaps_the_repetition(seed):
    def hide_during(start, duration_s):
        return [hide(s, ARMS) if 0 <= s.t - start < duration_s else s for s in get_step_samples()]

    start = random.Random(seed).uniform(1.1, 2.0)
    assert_not_judged(hide_during(start, 0.25), "arms")
    assert_success(hide_during(start, 0.06))
    assert_success(hide_during(0, 0.5))


@pytest.mark.parametrize(
    ("landmarks", "dx", "expected_part"),
    [
        (FEET, 300, "legs were"),
        (FEET | select_landmarks("knee"), -300, "legs were"),
        (select_landmarks("heel"), 120, "feet were"),
        ({Landmark.LEFT_WRIST}, 250, "left arm was"),
        (HEAD, 250, "head was"),
    ],
)
def test_overlong_bone_is_impossible(landmarks, dx, expected_part):
    samples = [translate(sample, landmarks, dx) for sample in get_step_samples()]
    assert_not_judged(samples, f"{expected_part} tracked in an anatomically impossible")


def test_overlong_bone_in_the_world_landmarks_is_impossible():
    def add_world(sample, foot_depth_m):
        world = [
            (x / 300, y / 300, foot_depth_m * (index in FEET))
            for index, (x, y, _) in enumerate(sample.points)
        ]
        return sample.model_copy(update={"world": world})

    assert_success([add_world(sample, 0) for sample in get_step_samples()])
    assert_not_judged([add_world(sample, 1) for sample in get_step_samples()], "impossible")


def test_head_above_the_image_is_named_without_visibility_scores():
    samples = [translate(sample, set(Landmark), 0, -270) for sample in get_step_samples()]
    assert_not_judged(samples, "The head was outside the image")


def test_custom_criterion_adds_its_landmarks(tmp_path):
    path = tmp_path / "custom.toml"
    path.write_text(
        (LIBRARY_DIRECTORY / f"{TANGO}.toml").read_text("utf-8")
        + '\n[criteria.knee]\nlabel = "Knee"\nmeasure = "left_knee_angle.min"\nminimum = 0\n'
        + 'failure = "The knee bent."\n',
        "utf-8",
    )
    samples = [hide(sample, {Landmark.LEFT_KNEE}) for sample in get_step_samples()]
    assert_not_judged(samples, "The left leg was not visible", load_exercise(path))


def test_only_a_head_exercise_may_be_filmed_without_the_hips():
    assert get_required_landmarks("head_turn", ["trunk_bend.range"]) == HEAD | SHOULDERS
    assert get_required_landmarks("head_turn", ["foot_gap.range"]) >= HIPS
    assert get_required_landmarks("body_turn", ["trunk_bend.range"]) >= HIPS


def test_catch_with_the_other_hand_hidden_is_not_counted():
    figure = StickFigure(fps=15)
    figure.run_until(lambda: figure.phase == "flying")
    figure.inject_fault = lambda sample: hide(sample, {Landmark.LEFT_WRIST})
    (verdict,) = figure.play_throws(1)
    assert (verdict.judged, figure.game.score.catches) == (False, 0)
    assert "The left arm was not visible" in verdict.reasons[0]
