"""Excursion and hold exercises, which are defined by an exercise file alone."""

import pytest

from harness.features.figure import Camera, Figure, compute_verdicts, get_failed_criteria
from stimloop_core.exercises.exercise import Exercise
from stimloop_core.wire.messages import Tracking


def build_exercise(repetition, needs_feet=True, **criteria):
    rules = {
        name: {"label": name, "failure": name, **rule}
        for name, rule in {"done": {"measure": "completed", "minimum": 1}, **criteria}.items()
    }
    return Exercise(
        name="x", title="X", needs_feet=needs_feet, repetition=repetition, criteria=rules
    )


HIPS = {"kind": "excursion", "signal": "hip_height", "leaves": 0.2}
SQUAT = build_exercise(
    HIPS | {"direction": "down", "ends": "back"},
    deep={"measure": "hip_height.range", "minimum": 0.6},
)
STAND_UP = build_exercise(HIPS | {"direction": "up", "ends": "still"})
ONE_LEG = build_exercise({"kind": "hold", "signal": "foot_gap", "minimum": 0.15, "hold_s": 3})


def add_excursion(figure, name, delta, hold_s=0.0):
    return (
        figure.add_move(name, delta, 1).add_pause(1 + hold_s).add_move(name, -delta, 1).add_pause(2)
    )


@pytest.mark.parametrize("fps", [5, 30])
def test_squats_are_counted_and_a_shallow_one_fails(fps):
    figure = Figure()
    for depth_m in (0.4, 0.2, 0.03, 0.4):
        add_excursion(figure, "sink", depth_m)
    verdicts = compute_verdicts(figure.generate_samples(Camera(fps=fps)), SQUAT)
    assert [get_failed_criteria(verdict) for verdict in verdicts] == [set(), {"deep"}, set()]
    assert (verdicts[0].start, verdicts[0].end) == pytest.approx((1.2, 2.9), abs=0.35)


def test_standing_up_counts_and_sitting_down_does_not():
    figure = Figure()
    for _ in range(2):
        add_excursion(figure, "sink", 0.4, hold_s=1)
    verdicts = compute_verdicts(figure.generate_samples(), STAND_UP)
    assert [verdict.success for verdict in verdicts] == [True, True]
    assert [verdict.end for verdict in verdicts] == pytest.approx([4, 8], abs=0.25)


def test_rising_and_falling_back_fails():
    figure = Figure().add_move("sink", 0.4, 1).add_pause(2)
    figure.add_move("sink", -0.25, 0.4).add_pause(0.4).add_move("sink", 0.25, 0.4).add_pause(2)
    assert [
        get_failed_criteria(verdict)
        for verdict in compute_verdicts(figure.generate_samples(), STAND_UP)
    ] == [{"done"}]


def test_a_movement_either_way_has_a_side_and_may_not_need_the_feet():
    rule = {"kind": "excursion", "signal": "nose_plumb", "direction": "either", "ends": "back"}
    samples = Figure().add_pause(5).generate_samples()
    for sample in samples:
        x, y, z = sample.points[0]
        sample.points[0] = x + 40 * ((1 < sample.t < 2) - (3 < sample.t < 4)), y, z
        sample.tracking = Tracking.FEET_OUT_OF_VIEW
    verdicts = compute_verdicts(samples, build_exercise(rule | {"leaves": 0.15}, needs_feet=False))
    assert [(verdict.side, verdict.success) for verdict in verdicts] == [
        ("left", True),
        ("right", True),
    ]
    assert compute_verdicts(samples, build_exercise(rule | {"leaves": 0.15})) == []


def test_a_hold_succeeds_when_its_time_is_up_and_fails_if_broken():
    figure = add_excursion(add_excursion(Figure(), "left.y", 0.15, 2.5), "left.y", 0.15, 0.5)
    held, broken = compute_verdicts(figure.generate_samples(), ONE_LEG)
    assert held.success
    assert held.decided == pytest.approx(4.5, abs=0.1)
    assert get_failed_criteria(broken) == {"done"}


def test_a_hold_during_frozen_video_is_not_judged():
    samples = add_excursion(Figure(), "left.y", 0.15, 9).generate_samples()
    for sample in samples[90:]:
        sample.tracking = Tracking.FROZEN
    assert [verdict.judged for verdict in compute_verdicts(samples, ONE_LEG)] == [False]
