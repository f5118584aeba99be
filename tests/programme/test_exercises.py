"""Each exercise file against the simulated patient's exact landmarks."""

from itertools import islice
from statistics import fmean, median

import pytest

from harness.dashboard import factories
from harness.programme import (
    PART_OF,
    DetectionCounts,
    build_setup,
    compute_verdicts,
    get_amplitude,
    get_easiest_level,
)
from stimloop.simulator.demo import create_demo_person, generate_exercise_cycles
from stimloop.simulator.exercise_motion import EXERCISE_PROFILES
from stimloop.training.metrics import match_intervals
from stimloop_classifier.scores import add_scores
from stimloop_core.exercises.exercise import Target
from stimloop_core.exercises.measures import TOTAL
from stimloop_core.wire.messages import Tracking
from tests.programme.scenes import CLEAN, FAULTY, simulate_samples

for_each_exercise = pytest.mark.parametrize("exercise", EXERCISE_PROFILES)


@for_each_exercise
@pytest.mark.parametrize("stride", [1, 3], ids=["30 fps", "10 fps"])
def test_good_repetitions_are_counted_measured_and_passed(exercise, stride):
    samples, truth = simulate_samples(exercise, **CLEAN)
    subsampled = [
        sample.model_copy(update={"seq": n}) for n, sample in enumerate(samples[::stride])
    ]
    pairs = match_intervals(compute_verdicts(subsampled, exercise), truth)
    assert DetectionCounts.from_pairs(pairs) == DetectionCounts(len(truth), 0, 0)
    assert [verdict.reasons for verdict, _ in pairs if not verdict.success] == []
    assert [verdict.side for verdict, _ in pairs] == [expected.side for _, expected in pairs]
    definition = build_setup(exercise).exercise
    assert (
        median(
            abs(get_amplitude(verdict, definition) / expected.amplitude - 1)
            for verdict, expected in pairs
        )
        < 0.2
    )


@pytest.mark.parametrize("exercise", [name for name in EXERCISE_PROFILES if "head" in name])
def test_small_head_movements_read_smaller_than_every_good_one(exercise):
    """Their limits allow for the network, which exact landmarks do not pass through."""
    definition = build_setup(exercise).exercise
    good, small = (
        [
            get_amplitude(verdict, definition)
            for verdict in compute_verdicts(simulate_samples(exercise, **options)[0], exercise)
        ]
        for options in (CLEAN, FAULTY)
    )
    assert max(small) < min(good)


@pytest.mark.parametrize(
    "exercise", [n for n in EXERCISE_PROFILES if EXERCISE_PROFILES[n].faults and "head" not in n]
)
def test_no_faulty_repetition_passes_and_each_has_a_reason(exercise):
    samples, truth = simulate_samples(exercise, **FAULTY)
    faulty_verdicts = [
        verdict
        for verdict, expected in match_intervals(compute_verdicts(samples, exercise), truth)
        if expected and verdict
    ]
    assert faulty_verdicts
    assert all(
        verdict.judged and verdict.reasons and not verdict.success for verdict in faulty_verdicts
    )


@pytest.mark.slow
@for_each_exercise
def test_scores_fall_as_impairment_grows(exercise):
    def compute_mean_total(impairment):
        samples, _ = simulate_samples(exercise, impairment=impairment, **CLEAN)
        return fmean(verdict.scores[TOTAL] for verdict in compute_verdicts(samples, exercise))

    none, some, severe = map(compute_mean_total, (0, 0.5, 1))
    assert none > some > severe
    assert none > 2.5 > severe


@pytest.mark.slow
@for_each_exercise
def test_no_other_exercise_succeeds_even_at_the_easiest_level(exercise):
    others = set(EXERCISE_PROFILES) - {exercise, *PART_OF.get(exercise, ())}
    passed = {
        other
        for other in (*others, "tango-backward-step")
        for verdict in compute_verdicts(
            simulate_samples(other, **CLEAN)[0], exercise, get_easiest_level(exercise)
        )
        if verdict.success
    }
    assert passed == set()


@for_each_exercise
def test_a_repetition_during_which_the_patient_is_lost_is_no_success(exercise):
    samples, truth = simulate_samples(exercise, **CLEAN)
    midpoints = [(expected.start + expected.end) / 2 for expected in truth]
    lost = {"tracking": Tracking.NO_PERSON, "points": None}
    interrupted = [
        sample.model_copy(update=lost)
        if any(abs(sample.t - t) < 0.1 for t in midpoints)
        else sample
        for sample in samples
    ]
    spans = [
        (verdict.start, verdict.end)
        for verdict in compute_verdicts(interrupted, exercise)
        if verdict.success
    ]
    assert [t for t in midpoints for start, end in spans if start < t < end] == []


@for_each_exercise
def test_a_file_has_levels_and_says_what_the_camera_misses(exercise):
    definition = build_setup(exercise).exercise
    assert len(definition.levels) >= 3
    assert all((definition.cues, definition.camera, definition.unseen))
    assert any(rule.easiest is not None for rule in definition.criteria.values())


@for_each_exercise
def test_the_demo_motion_is_continuous_between_cycles(exercise):
    person, last = create_demo_person(0), None
    for generator, times in islice(generate_exercise_cycles(exercise, person, 0), 4):
        first, final = person.kinematic_model.compute_motion(generator.controls, times[[0, -1]])
        assert last is None or abs(first - last).max() < 0.05
        last = final


def test_a_longer_level_requires_a_longer_hold():
    samples, _ = simulate_samples("standing-balance", **CLEAN)
    [verdict] = compute_verdicts(samples, "standing-balance", "twenty-seconds")
    assert verdict.reasons == ["The feet came apart early. Hold a little longer."]
    assert verdict.scores[TOTAL] == 0


def test_scores_equal_the_analytic_values():
    targets = {
        "amplitude": Target(measure="bow", minimum=30, tolerance=30),
        "velocity": Target(measure="duration", minimum=1, maximum=2, tolerance=2),
        "frequency": Target(measure="rate", minimum=10, tolerance=10),
        "posture": Target(measure="travel", maximum=0.1, tolerance=0.1),
    }
    measures = {"bow": 20, "duration": 2.5, "travel": 0.5}
    assert add_scores(factories.make_verdict(1), measures, targets).scores == {
        "amplitude": 2.0,
        "velocity": 2.25,
        "posture": 0.0,
        TOTAL: 2.12,
    }
    assert (
        add_scores(factories.make_verdict(1, judged=False, success=False), measures, targets).scores
        == {}
    )
