"""A criterion passes only if it holds allowing for its expected error."""

import pytest

from harness.features.figure import HEADER, get_failed_criteria
from stimloop_classifier.rubric import judge_window
from stimloop_clinic.patients.baseline import ease_exercise, propose_limits
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.wire.messages import Window

SQUAT = load_exercise("squat")


def judge_depth(depth, error, exercise=SQUAT):
    measure = "pelvis_height.amplitude"
    span = {"start": 0, "end": 2, "decided": 2, "side": None, "person": 1}
    window = Window(**HEADER, **span, measures={measure: depth}, errors={measure: error})
    return judge_window(window, {"amplitude": exercise.criteria["amplitude"]})


@pytest.mark.parametrize(("error", "expected"), [(0.01, set()), (0.03, {"amplitude"})])
def test_a_value_within_its_error_of_the_limit_fails(error, expected):
    verdict = judge_depth(0.27, error)
    assert get_failed_criteria(verdict) == expected
    assert verdict.criteria[0].error == error


def test_a_patients_own_limit_passes_the_attempts_that_it_came_from():
    eased = ease_exercise(SQUAT, propose_limits(SQUAT, [judge_depth(0.23, 0.03)] * 3))
    assert judge_depth(0.23, 0.03, eased).success
