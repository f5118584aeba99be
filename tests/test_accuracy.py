"""Real video, and rendered people, through the real pose network to verdicts."""

import numpy as np
import pytest

from harness import clips
from harness.features.figure import HEADER, TANGO, WALK, compute_verdicts
from harness.needs import require_recording
from stimloop.simulator.mocap import build_bvh_scene
from stimloop.simulator.options import Options, RenderOptions
from stimloop.simulator.patient import build_patient_scene
from stimloop.training.metrics import match_intervals
from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.setup import Setup, Source
from stimloop_core.wire.messages import Tracking

pytestmark = pytest.mark.system

LAST_FOUR_STEPS = [
    ("right", 2.85, 4.2),
    ("left", 5.1, 6.35),
    ("right", 7.3, 8.9),
    ("left", 10.2, 11.55),
]
"""From the recording's index, good to about 0.3 s."""


@pytest.fixture(scope="module")
def track():
    engine = open_engine()

    def track_clip(clip, mirrored=False):
        source = Source(kind="file", location="clip", mirrored=mirrored)
        tracker = Tracker(Setup(**HEADER, source=source, exercise=load_exercise(TANGO)), engine)
        return [tracker.process(frame) for frame in clips.to_frames(clip)]

    return track_clip


def read_tango_clip():
    return clips.read_clip(require_recording(clips.TANGO))


def get_successes(samples):
    return [
        verdict
        for name in (TANGO, WALK)
        for verdict in compute_verdicts(samples, name)
        if verdict.success
    ]


VARIANTS = {
    "as filmed": lambda directory: read_tango_clip(),
    "15 fps": lambda directory: clips.resample_clip(read_tango_clip(), 15),
    "640x360": lambda directory: clips.read_clip(
        clips.save_clip(directory / "small.mp4", clips.resize_clip(read_tango_clip(), 640, 360))
    ),
    "portrait": lambda directory: clips.crop_to_portrait(read_tango_clip()),
    "stored rotated": lambda directory: clips.read_clip(
        clips.save_rotated_clip(directory / "phone.mp4", read_tango_clip())
    ),
    "mirrored": lambda directory: clips.mirror_clip(read_tango_clip()),
    "mirrored, undeclared": lambda directory: clips.mirror_clip(read_tango_clip()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_last_four_tango_steps_are_each_detected_once(variant, track, tmp_path):
    samples = track(VARIANTS[variant](tmp_path), mirrored=variant == "mirrored")
    detected = [verdict for verdict in compute_verdicts(samples) if verdict.end > 2.5]
    sides, starts, ends = zip(*LAST_FOUR_STEPS, strict=True)
    if variant == "mirrored, undeclared":
        sides = sides[::-1]
    assert tuple(verdict.side for verdict in detected) == sides
    assert [verdict.start for verdict in detected] == pytest.approx(starts, abs=0.6)
    assert [verdict.end for verdict in detected] == pytest.approx(ends, abs=0.5)
    assert sum(verdict.success for verdict in detected) >= 3


def add_still_patient(clip):
    """Put the person's frame at 4.7 s in the middle, and the stepping `clip` to one side."""
    _, still = next(clips.read_clip(require_recording(clips.TANGO), 4.7))
    rng = np.random.default_rng(0)
    for t, rgb in clip:
        noise = rng.integers(0, 2, (720, 800, 1), dtype=np.uint8)
        yield t, np.hstack([still[:, :800] | noise, rgb[:, 380:700]])


NEGATIVE_VARIANTS = {
    "reversed": lambda: clips.reverse_clip(read_tango_clip()),
    "frozen": lambda: clips.freeze_clip(clips.read_clip(require_recording(clips.TANGO), 2, 8), 1.3),
    "legs hidden": lambda: clips.hide_legs(clips.resample_clip(read_tango_clip(), 15), 0.72),
    "helper": lambda: add_still_patient(clips.read_clip(require_recording(clips.TANGO), 4.5)),
}


@pytest.mark.parametrize("variant", NEGATIVE_VARIANTS)
def test_the_tango_video_has_no_success_when(variant, track):
    samples = track(NEGATIVE_VARIANTS[variant]())
    expected_state = Tracking.FEET_OUT_OF_VIEW if variant == "legs hidden" else Tracking.OK
    clips.assert_person_tracked(samples, expected_state)
    assert get_successes(samples) == []


@pytest.mark.parametrize(
    "name",
    [
        "squats",
        "sit_to_stand",
        "people_walk_up_one_by_one",
        "two_people_balance",
        "one_person_balance",
        "synthetic_one_leg_arm_raise",
    ],
)
def test_a_clip_without_a_backward_step_has_no_success(name, track):
    samples = track(clips.read_clip(require_recording(f"video/{name}.mp4")))
    clips.assert_person_tracked(samples)
    assert get_successes(samples) == []


def test_a_clip_without_a_person_has_no_track_and_no_success(track):
    samples = track(clips.read_clip(require_recording("video/no_person_bottles.mp4")))
    assert {sample.tracking for sample in samples} == {Tracking.NO_PERSON}
    assert get_successes(samples) == []


def assert_agrees_with_the_truth(scene, samples):
    pairs = match_intervals(
        compute_verdicts(samples, scene.truth.exercise), scene.truth.repetitions
    )
    scored = [
        (verdict, expected) for verdict, expected in pairs if not (expected and expected.unscored)
    ]
    expected_successes = [bool(expected and expected.success) for _, expected in scored]
    assert sum(expected_successes) >= 3
    assert [bool(verdict and verdict.success) for verdict, _ in scored] == expected_successes
    delays = [
        verdict.decided - expected.end
        for verdict, expected in scored
        if expected and expected.success
    ]
    assert np.median(delays) <= 0.15


def test_a_simulated_patient_is_judged_as_in_the_ground_truth(track):
    scene = build_patient_scene(TANGO, 7, Options(seconds=24, fault_rate=1))
    assert any(step.fault for step in scene.truth.repetitions)
    assert_agrees_with_the_truth(scene, track(scene.render_frames()))


def test_a_rendered_backward_walk_is_judged_as_in_the_ground_truth(track):
    path = require_recording("mocap_accad/Female1_B04_StandToWalkBack.bvh")
    scene = build_bvh_scene(path, WALK, 7, RenderOptions())
    assert_agrees_with_the_truth(scene, track(scene.render_frames()))


@pytest.mark.parametrize("code", ["B15", "B22"], ids=["walk and turn round", "side steps"])
def test_other_rendered_walking_has_no_success(code, track):
    (path,) = require_recording("mocap_accad").glob(f"*_{code}_*.bvh")
    samples = track(build_bvh_scene(path, WALK, 7, RenderOptions()).render_frames())
    clips.assert_person_tracked(samples)
    assert get_successes(samples) == []
