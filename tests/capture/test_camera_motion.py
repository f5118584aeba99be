"""S11: a camera that moves voids the repetition, and a still one does not."""

from functools import cache
from itertools import islice

import cv2
import numpy as np
import pytest

import stimloop
from harness import clips
from harness.needs import require_recording
from stimloop_capture.engines.pose import Pose, Region
from stimloop_capture.tracking.camera_motion import CameraMotionDetector
from stimloop_capture.tracking.detection import Detection
from stimloop_capture.video.frames import Frame
from stimloop_core.wire.messages import Tracking
from tests.capture.synthetic_media import build_scene

SIZE = (640, 360)
START_S = 0.3
MOTIONS = {
    # The name, the transform's arguments at `s` seconds after START_S, and the maximum delay.
    "pan": (lambda s: {"pan": 0.1 * s}, 0.15),
    "slow tilt": (lambda s: {"tilt": 0.005 * s}, 1.0),
    "small knock": (lambda s: {"tilt": 0.01, "roll_deg": 0.5}, 0.05),
    "large knock": (lambda s: {"pan": 0.15, "tilt": 0.1, "roll_deg": 5}, 0.05),
    "zoom in": (lambda s: {"zoom": 1 + 0.1 * s}, 0.25),
    "zoom out": (lambda s: {"zoom": 1 - 0.1 * s}, 0.25),
    "slow zoom": (lambda s: {"zoom": 1 - 0.01 * s}, 1.5),
}


@cache
def render_room(seed):
    """Return a scene's first image, and a detection of its patient."""
    scene = build_scene(seed, size=SIZE)
    points = np.pad(scene.project_landmarks()[0][:, :2], ((0, 0), (0, 1)))
    pose = Pose(points, np.ones(len(points)), points, Region(points[0, :2], points[1, :2]))
    px_per_m = np.ptp(points[:, 1]) / 1.6
    return next(iter(scene.render_frames()))[1], Detection(0, pose, px_per_m, np.zeros((6, 3)), 0)


def get_moving_times(clip, person):
    detector = CameraMotionDetector()
    return [frame.t for frame in clips.to_frames(clip) if detector.detect_motion(frame, person)]


def repeat_image(image, duration_s=2):
    return ((n / 30, image) for n in range(round(30 * duration_s)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("motion", MOTIONS)
def test_camera_motion_is_detected_in_time(motion, seed):
    image, person = render_room(seed)
    get_transform, max_delay_s = MOTIONS[motion]
    clip = clips.move_camera(repeat_image(image), get_transform, START_S)
    assert START_S <= get_moving_times(clip, person)[0] <= START_S + max_delay_s


def test_tilt_is_detected_in_a_room_without_corners():
    image = np.full((360, 640, 3), 200, np.uint8)
    image[150:158], image[260:] = 150, 90
    clip = clips.move_camera(repeat_image(image), MOTIONS["slow tilt"][0], START_S)
    assert get_moving_times(clip, render_room(0)[1])


def test_camera_is_still_again_half_a_second_after_a_knock():
    image, person = render_room(0)
    clip = clips.move_camera(repeat_image(image), MOTIONS["small knock"][0], START_S)
    moving_times = get_moving_times(clip, person)
    assert moving_times[-1] - moving_times[0] == pytest.approx(0.5, abs=0.04)


def add_flicker(t, image, rng):
    bands = 0.1 * np.sin(np.linspace(0, 12, len(image)) + 25 * t)
    return image * (0.8 + 0.15 * np.sin(40 * t) + bands)[:, None, None].astype(np.float32)


def add_noise(t, image, rng):
    return image * np.float32(0.5) + 5 * rng.standard_normal((*image.shape[:2], 1), np.float32)


def add_passer_by(t, image, rng):
    texture = np.random.default_rng(0).integers(0, 256, (24, 6, 3), np.uint8)
    left = round(t * 270) - 100
    layer = np.pad(image, ((0, 0), (100, 100), (0, 0)))
    layer[:, left + 100 : left + 200] = cv2.resize(texture, (100, 360), interpolation=0)
    return layer[:, 100:-100]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("disturb", [add_flicker, add_noise, add_passer_by])
def test_disturbance_is_not_camera_motion(disturb, seed):
    (image, person), rng = render_room(seed), np.random.default_rng(seed)
    clip = (
        (t, np.clip(disturb(t, image, rng), 0, 255).astype(np.uint8))
        for t, _ in islice(repeat_image(image), 0, None, 2)
    )
    assert get_moving_times(clip, person) == []


@pytest.mark.parametrize("seed", range(10))
def test_any_image_size_and_content_is_accepted(seed):
    rng, detector = np.random.default_rng(seed), CameraMotionDetector()
    for n in range(6):
        shape = (*np.round(np.exp(rng.uniform(0, 6, 2))).astype(int), 3)
        frame = Frame(n, rng.integers(0, rng.choice([1, 256]), shape, np.uint8))
        assert not detector.detect_motion(frame, render_room(0)[1])


@pytest.mark.parametrize("linear", [[[0, 1], [-1, 0]], [[0, -1], [1, 0]], [[-1, 0], [0, 1]]])
def test_grey_image_is_upright(linear):
    frame = Frame(0, render_room(0)[0]).apply_transform(np.array(linear, float))
    grey = frame.to_grey(192)
    assert abs(grey - frame.to_rgb(grey.shape[::-1])[..., 1].astype(int)).mean() < 3


@pytest.mark.slow
def test_s11_knock_changes_the_tracking_state(track):
    clip = list(islice(build_scene(size=SIZE).render_frames(), 0, 18, 3))
    knocked = clips.move_camera(clip, MOTIONS["small knock"][0], START_S)
    states = [sample.tracking for sample in track(clips.to_frames(knocked))]
    assert states == [Tracking.OK] * 3 + [Tracking.CAMERA_MOVING] * 3


@pytest.mark.slow
def test_knock_during_a_good_step_voids_it(tmp_path):
    clip = list(islice(build_scene(size=SIZE, fault_rate=0).render_frames(), 0, 120, 2))
    step = stimloop.analyze(clips.save_clip(tmp_path / "still.mp4", clip)).repetitions[0]
    assert step.success
    knocked = clips.move_camera(clip, MOTIONS["small knock"][0], (step.start + step.end) / 2)
    verdicts = stimloop.analyze(clips.save_clip(tmp_path / "knocked.mp4", knocked)).repetitions
    assert not verdicts[0].judged
    assert Tracking.CAMERA_MOVING.advice in " ".join(verdicts[0].reasons)


@pytest.mark.system
def test_zoom_out_on_a_standing_person_is_no_step():
    analysis = stimloop.analyze(require_recording("failing/standing_zoom_out.mp4"))
    assert analysis.tracking[Tracking.CAMERA_MOVING] > 30
    assert not any(verdict.success for verdict in analysis.repetitions)
