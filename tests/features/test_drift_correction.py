"""Samples that optical flow propagated reach a detector only between two inferences."""

import numpy as np
import pytest

from harness.features.figure import Figure, compute_verdicts, run_pipeline
from stimloop_clinic.storage.chunks import pack_samples, unpack_samples
from stimloop_core.wire.landmarks import OPPOSITE_LANDMARKS, Landmark
from stimloop_core.wire.messages import PoseSample, Progress, Tracking
from stimloop_features.continuity import Continuity
from stimloop_features.drift_correction import correct_drift
from stimloop_features.stepping.footing import MOST_NOISE, Smoother


def generate_step_samples(interval=3, phase=0):
    samples = Figure().add_step("left").generate_samples()
    for index, sample in enumerate(samples[1:-1], 1):
        sample.inferred = index % interval == phase
        sample.timing.captured = 100 + sample.t
    return samples


@pytest.mark.parametrize(("interval", "phase"), [(3, 0), (3, 1), (3, 2), (6, 0), (6, 3)])
def test_verdict_is_decided_and_timed_on_an_inferred_frame(interval, phase):
    samples = generate_step_samples(interval, phase)
    [verdict] = compute_verdicts(samples)
    [deciding] = [sample for sample in samples if sample.t == verdict.decided]
    assert verdict.success
    assert deciding.inferred
    assert verdict.timing.captured == deciding.timing.captured
    assert compute_verdicts(unpack_samples(pack_samples(samples).body)) == [verdict]


def test_each_frame_gets_its_progress_once_despite_duplicates():
    samples = generate_step_samples()
    messages = run_pipeline([copy for sample in samples for copy in (sample, sample)])
    assert [m.t for m in messages if isinstance(m, Progress)] == [s.t for s in samples]


@pytest.mark.parametrize("start_s", [0, 1.5, 2.0])
def test_flow_alone_gives_no_success(start_s):
    samples = generate_step_samples(interval=1)
    for sample in samples:
        sample.inferred = sample.t < start_s
    assert not any(verdict.success for verdict in compute_verdicts(samples))


def test_step_that_only_flow_shows_gives_no_success():
    samples = generate_step_samples(interval=6)
    for sample in samples:
        if sample.inferred:
            sample.points = samples[0].points
    assert not any(verdict.success for verdict in compute_verdicts(samples))


def build_samples(shifts_px):
    """Return a figure shifted sideways. Only the first and last samples are inferred."""
    first = Figure().add_pause(1).generate_samples()[0]
    return [
        first.model_copy(
            update={
                "t": index / 30,
                "seq": index,
                "points": [(x + shift_px, y, z) for x, y, z in first.points],
                "inferred": index in (0, len(shifts_px) - 1),
            }
        )
        for index, shift_px in enumerate(shifts_px)
    ]


@pytest.mark.parametrize(
    ("shifts_px", "expected_px"),
    [
        ([0, 0, 0, 3], [0, 1, 2, 3]),
        ([0, 3, 4, 5], [0, 3, 4, 5]),
        ([0, 12, 0, 9], [0, 3, 6, 9]),
    ],
    ids=["flow lags", "flow is right", "flow is erratic"],
)
def test_drift_is_distributed(shifts_px, expected_px):
    corrected = correct_drift(build_samples(shifts_px))
    x = np.array([sample.points[0][0] for sample in corrected])
    assert x - x[0] == pytest.approx(expected_px)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"tracking": Tracking.CAMERA_MOVING}, Tracking.CAMERA_MOVING),
        ({"tracking": Tracking.NO_PERSON, "points": None}, Tracking.NO_PERSON),
        ({"points": None}, Tracking.UNRELIABLE),
        ({"person": 2}, Tracking.UNRELIABLE),
        ({"t": 1.0}, Tracking.UNRELIABLE),
        ({"points": [(1e300, 0, 0)] * 33}, Tracking.UNRELIABLE),
    ],
)
def test_samples_before_a_failed_inference_are_not_ok(change, expected):
    *samples, last = build_samples([0, 0, 0, 0])
    corrected = correct_drift([*samples, last.model_copy(update=change)])
    assert [sample.tracking for sample in corrected[1:3]] == [expected] * 2


def test_swap_of_left_and_right_is_not_interpolated():
    samples = build_samples([0, 0, 0, 0])
    samples[-1].points = [samples[-1].points[index] for index in OPPOSITE_LANDMARKS]
    assert correct_drift(samples)[1].tracking is Tracking.UNRELIABLE


def test_sample_of_a_released_pose_file_counts_as_inferred():
    line = build_samples([0, 0, 0])[1].model_dump_json(exclude={"inferred"})
    assert PoseSample.model_validate_json(line).inferred


def test_interpolation_does_not_hide_tremor_from_the_noise_estimate():
    """The limit that detects a trembling freeze is a multiple of this estimate."""
    samples = build_samples([0] * 46)
    for index, sample in enumerate(samples):
        sample.inferred = index % 3 == 0
        shift_px = 6 * np.sin(2 * np.pi * 5.3 * (index // 3) / 10 + 1)  # Flow misses the tremor.
        for landmark in (Landmark.LEFT_ANKLE, Landmark.LEFT_HEEL, Landmark.LEFT_FOOT_INDEX):
            x, y, z = sample.points[landmark]
            sample.points[landmark] = x, y + shift_px, z
    continuity, smoother = Continuity(needs_feet=True), Smoother()
    for sample in correct_drift(samples):
        smoother.add(continuity.follow(sample)[0])
    assert smoother.noise == MOST_NOISE


@pytest.mark.parametrize("state", [Tracking.OK, Tracking.FEET_OUT_OF_VIEW, Tracking.FROZEN])
def test_s11_camera_motion_applies_to_the_propagated_samples_before_it(state):
    samples = build_samples([0, 0, 0, 0])
    for sample in samples:
        sample.tracking = state
    samples[-1].tracking = Tracking.CAMERA_MOVING
    assert [s.tracking for s in correct_drift(samples)] == [state, *[Tracking.CAMERA_MOVING] * 3]
