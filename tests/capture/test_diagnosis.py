"""The tracking states that say why nothing can be judged."""

from functools import cache
from itertools import islice

import numpy as np
import pytest

import stimloop
from harness import clips
from harness.features.figure import Figure, compute_verdicts
from harness.needs import require_recording
from stimloop_capture.engines.pose import Pose
from stimloop_capture.tracking.detection import Detection
from stimloop_capture.tracking.orientation import OrientationDetector
from stimloop_clinic.storage.chunks import pack_samples, unpack_samples
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import Tracking
from tests.capture.synthetic_media import build_scene

IMAGE_FAULTS = [
    Tracking.CAMERA_MOVING,
    Tracking.SIDEWAYS,
    Tracking.SQUEEZED,
    Tracking.TOO_FAR,
    Tracking.TOO_DARK,
]
PX_PER_M = 200


@cache
def render_clip(**options):
    """Return 5 s at 3 frames a second."""
    scene = build_scene(1, **{"size": (640, 360), "distance_m": 3} | options)
    return list(islice(scene.render_frames(), 0, 150, 10))


@pytest.mark.parametrize("state", IMAGE_FAULTS)
def test_one_sample_in_a_fault_state_is_stored_and_voids_the_step(state):
    samples = Figure().add_step("left").generate_samples()
    assert compute_verdicts(samples)[0].success
    samples[50].tracking = state
    verdict = compute_verdicts(unpack_samples(pack_samples(samples).body))[0]
    assert not verdict.judged
    assert state.advice in verdict.reasons[0]


VARIANTS = {
    "dark": (lambda: ((t, rgb // 50) for t, rgb in render_clip()), Tracking.TOO_DARK),
    "dim": (lambda: render_clip(light=0.25), Tracking.OK),
    "squeezed": (lambda: clips.resize_clip(render_clip(), 240, 360), Tracking.SQUEEZED),
    "stretched": (lambda: clips.resize_clip(render_clip(), 1280, 360), Tracking.SQUEEZED),
    "far": (lambda: clips.resize_clip(render_clip(), 120, 68), Tracking.TOO_FAR),
    "legs hidden": (lambda: render_clip(occlusion="legs"), Tracking.FEET_OUT_OF_VIEW),
    "empty room": (lambda: ((t, rgb[:, :200]) for t, rgb in render_clip()), Tracking.NO_PERSON),
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_tracking_state_names_the_cause(track, variant):
    build_clip, expected_state = VARIANTS[variant]
    states = [sample.tracking for sample in track(clips.to_frames(build_clip()))]
    assert states[-1] is expected_state
    assert set(states).intersection(IMAGE_FAULTS) <= {expected_state}


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "state"),
    [("sideways_untagged", Tracking.SIDEWAYS), ("squeezed_tango", Tracking.SQUEEZED)],
)
def test_recording_is_diagnosed(name, state):
    analysis = stimloop.analyze(require_recording(f"failing/{name}.mp4"))
    assert analysis.tracking[state] > analysis.frames / 2
    assert not any(verdict.success for verdict in analysis.repetitions)


def build_detection(t, trunk_deg, legs_deg=None, x_m=0.0, y_m=0.0, size=1.0):
    """Return a stick figure. Angles are clockwise from upright; the legs follow the trunk."""
    px_per_m, points = PX_PER_M * size, np.zeros((len(Landmark), 3))
    for joint, length_m, angle_deg in (
        ("SHOULDER", 0.5, trunk_deg),
        ("ANKLE", -0.9, trunk_deg if legs_deg is None else legs_deg),
    ):
        direction = np.sin(np.radians(angle_deg)), -np.cos(np.radians(angle_deg)), 0
        for side in ("LEFT", "RIGHT"):
            points[Landmark[f"{side}_{joint}"]] = np.array(direction) * length_m * px_per_m
    points += np.array([x_m, y_m, 0]) * PX_PER_M
    pose = Pose(points, np.ones(len(points)), points, None)
    return Detection(t, pose, px_per_m, np.zeros((6, 3)), foot_contrast=100)


MOVEMENTS = {
    # The name, the figure's arguments at `t` seconds, and whether the image is sideways.
    "squats, image turned right": (lambda t: {"trunk_deg": 90, "x_m": -0.15 * t}, True),
    "recedes, image turned left": (lambda t: {"trunk_deg": -90, "size": 1 - 0.1 * t}, True),
    "squats, image upside down": (lambda t: {"trunk_deg": 180, "y_m": -0.15 * t}, True),
    "lies still": (lambda t: {"trunk_deg": 90}, False),
    "lies and raises the legs": (lambda t: {"trunk_deg": 90, "legs_deg": 90 + 20 * t}, False),
    "rolls off a bed": (lambda t: {"trunk_deg": 90, "y_m": t / 4, "size": 1 + t / 6}, False),
    "walks bent over": (lambda t: {"trunk_deg": 90, "legs_deg": 0, "x_m": 0.3 * t}, False),
    "lies down and slides": (lambda t: {"trunk_deg": 90 * (t > 1), "x_m": 0.3 * t}, False),
}


@pytest.mark.parametrize("movement", MOVEMENTS)
def test_sideways_image_is_told_from_lying_and_bending(movement):
    get_arguments, expected = MOVEMENTS[movement]
    detector = OrientationDetector()
    results = [
        detector.detect_sideways(build_detection(t, **get_arguments(t)), person_id=1)
        for t in np.arange(0, 4, 0.1)
    ]
    assert any(results) == results[-1] == expected
