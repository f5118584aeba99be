"""Builds training sequences: a varied motion, seen by a random camera, with tracking errors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stimloop.body_training import targets
from stimloop.body_training.corpus import BODY, Corpus
from stimloop.simulator.anatomy import (
    OUTWARD_SIGN,
    SIDES,
    UP,
    Array,
    build_rotation,
    compute_midpoint,
    get_landmark,
    normalize_vectors,
)
from stimloop.simulator.appearance import Clothes
from stimloop.simulator.camera import Camera
from stimloop.simulator.options import RenderOptions
from stimloop.simulator.renderer import Renderer, place_camera
from stimloop.simulator.retargeting import compute_facing_direction
from stimloop_capture.engines.pose import Engine
from stimloop_capture.tracker import Tracker
from stimloop_capture.video.frames import Frame
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.setup import Setup
from stimloop_core.wire.landmarks import OPPOSITE_LANDMARKS, Landmark
from stimloop_core.wire.messages import Tracking
from stimloop_features.body_state.encoding import (
    INPUT_LANDMARKS,
    OUTPUT_SCALES,
    Floats,
    build_pose,
    encode_frames,
)

FRAME_COUNT = 128
_FRAME_RATES = (6, 10, 15, 15, 20, 25, 30, 30, 30, 30, 60)
_RENDERED_FRAME_RATES = (6, 10, 10, 15, 30)
_IMAGE_SIZE = (640, 480)
_OPPOSITES = np.array(OPPOSITE_LANDMARKS)
_LEGS = slice(Landmark.LEFT_KNEE, None)
_ARMS = slice(Landmark.LEFT_ELBOW, Landmark.LEFT_HIP)
_HEAD = slice(Landmark.LEFT_SHOULDER)


class View(NamedTuple):
    """A motion and its landmarks in one camera's images."""

    times: Array
    motion: Array
    camera: Camera
    points: Array
    feet_hidden: NDArray[np.bool_]


def _vary_proportions(motion: Array, rng: np.random.Generator) -> Array:
    """The ranges include where the pose network puts the joints of clothed adults."""
    hips, shoulders = compute_midpoint(motion, "hip"), compute_midpoint(motion, "shoulder")
    varied = motion.copy()
    varied[:, : Landmark.LEFT_HIP] += ((shoulders - hips) * rng.uniform(-0.1, 0.4))[:, None]
    neck = compute_midpoint(motion, "ear") - shoulders
    varied[:, _HEAD] += (neck * rng.uniform(-0.2, 0.45))[:, None]
    left = np.cross(UP, compute_facing_direction(motion))
    shoulder_gain, hip_gain, knee_gain, foot_gain = rng.uniform(
        (-0.12, -0.1, -1, -1), (0.35, 0.45, 1, 0.5)
    )
    valgus_m = rng.normal(0.02, 0.1) * (1 - hips[:, 1:2] / hips[:, 1].max())
    for side in SIDES:
        shoulder, hip, knee = (get_landmark(side, name) for name in ("shoulder", "hip", "knee"))
        outward = OUTWARD_SIGN[side] * left
        arm = slice(shoulder, Landmark.LEFT_HIP, 2)
        varied[:, arm] += shoulder_gain * (motion[:, shoulder] - shoulders)[:, None]
        varied[:, hip] += hip_gain * (motion[:, hip] - hips)
        varied[:, knee] += (0.02 * knee_gain - valgus_m) * outward
        varied[:, knee::2] += (0.025 * foot_gain * outward)[:, None]
    return varied


def _add_side_lean(motion: Array, times: Array, rng: np.random.Generator) -> Array:
    """Tip the upper body sideways about the hips, which motion capture rarely shows."""
    angles = rng.uniform(0.05, 0.3) * _sample_drift(times / 3, rng, (1, 1))
    axes = compute_facing_direction(motion)[:, None]
    hips = compute_midpoint(motion, "hip")[:, None]
    offsets = motion[:, : Landmark.LEFT_HIP] - hips
    along = axes * (offsets * axes).sum(-1, keepdims=True)
    rotated = along + (offsets - along) * np.cos(angles) + np.cross(axes, offsets) * np.sin(angles)
    return np.concatenate([hips + rotated, motion[:, Landmark.LEFT_HIP :]], axis=1)


def _add_arm_pose(motion: Array, times: Array, rng: np.random.Generator) -> Array:
    """Blend the arms toward a random pose, so that no estimate of the legs relies on them."""
    forward = compute_facing_direction(motion)
    left, varied = np.cross(UP, forward), motion.copy()
    for side in SIDES:
        if side == SIDES[0] or rng.random() < 0.4:
            weight = (0.5 + 0.7 * _sample_drift(times / 3, rng, (1, 1))[:, 0]).clip(0, 1)
            upper_arm = normalize_vectors(rng.uniform((-0.2, -1.2, -0.3), (0.8, 1.2, 0.8)))
            forearm = upper_arm + rng.uniform(0, 2) * rng.normal((-0.4, 0.2, 0.4), 0.5)
        for parent, child, (outward, up, ahead) in (
            (get_landmark(side, "shoulder"), get_landmark(side, "elbow"), upper_arm),
            (get_landmark(side, "elbow"), get_landmark(side, "wrist"), normalize_vectors(forearm)),
        ):
            bone = varied[:, child] - varied[:, parent]
            length = np.linalg.norm(bone, axis=-1, keepdims=True)
            target = OUTWARD_SIGN[side] * outward * left + up * UP + ahead * forward
            blended = normalize_vectors((1 - weight) * bone + weight * length * target)
            varied[:, child : Landmark.LEFT_HIP : 2] += (length * blended - bone)[:, None]
    return varied


def _add_turn(motion: Array, times: Array, rng: np.random.Generator) -> Array:
    """Rotate the motion, and sometimes bend its path by up to 200° within 1 to 4 s."""
    progress = ((times - rng.uniform(0, times[-1])) / rng.uniform(1, 4)).clip(0, 1)
    turn = rng.uniform(-3.5, 3.5) * (rng.random() < 0.25) * progress**2 * (3 - 2 * progress)
    x, _, z = compute_facing_direction(motion[:1])[0]
    heading = rng.normal(0, 0.5) if rng.random() < 0.55 else rng.uniform(-np.pi, np.pi)
    rotations = build_rotation(1, turn + heading - np.arctan2(x, z)).swapaxes(1, 2)
    path = compute_midpoint(motion, "hip")[:, None] * (1, 0, 1)
    steps = np.diff(path, axis=0, prepend=path[:1])
    return np.asarray((motion - path) @ rotations + np.cumsum(steps @ rotations, axis=0))


def project_view(
    corpus: Corpus, rng: np.random.Generator, frame_rates: tuple[int, ...] = _FRAME_RATES
) -> View:
    """Return a random view with exact landmarks."""
    times = np.arange(FRAME_COUNT + 1) / rng.choice(frame_rates)
    motion = corpus.sample_motion(rng, times * np.exp(rng.uniform(-0.6, 0.25)))
    if rng.random() < 0.25:
        motion = motion[::-1]
    if rng.random() < 0.5:
        motion = motion[:, _OPPOSITES] * (-1, 1, 1)
    if rng.random() < 0.3:
        motion = _add_arm_pose(motion, times, rng)
    if rng.random() < 0.2:
        motion = _add_side_lean(motion, times, rng)
    motion = _add_turn(_vary_proportions(motion, rng), times, rng)
    height_m = rng.uniform(0.4, 1.7) if rng.random() < 0.9 else rng.uniform(1.7, 2.6)
    options = RenderOptions(
        camera_height_m=height_m, distance_m=2 * 3 ** rng.uniform(), size=_IMAGE_SIZE
    )
    camera = place_camera(motion[::8], options, rng)
    return View(times, motion, camera, camera.project_points(motion), np.zeros(len(times), bool))


def render_view(corpus: Corpus, rng: np.random.Generator, engine: Engine) -> View | None:
    """Return a random view with the pose network's landmarks, or None if it loses the person."""
    view = project_view(corpus, rng, _RENDERED_FRAME_RATES)
    options = RenderOptions(light=rng.uniform(0.4, 1))
    appearance = BODY, Clothes.create_random(rng)
    renderer = Renderer(view.camera, [appearance], view.motion, options, rng)
    setup = Setup(station="training", session="training", exercise=load_exercise("squat"))
    tracker, samples = Tracker(setup, engine, every_frame=True), []
    for t, pose in zip(view.times.tolist(), view.motion, strict=True):
        samples.append(tracker.process(Frame(t, renderer.render_image(t, [pose]))))
        if samples[-1].points is None:
            return None
    return view._replace(
        points=np.array([sample.points for sample in samples])[..., :2],
        feet_hidden=np.array([sample.tracking is Tracking.FEET_OUT_OF_VIEW for sample in samples]),
    )


def _sample_span(times: Array, mean_s: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    start = rng.uniform(-mean_s / 2, times[-1])
    return np.asarray((times >= start) & (times < start + rng.exponential(mean_s)))


def _sample_drift(times: Array, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Return smooth noise of unit variance, with the shape (frames, *shape)."""
    knots = rng.standard_normal((int(times[-1] / 0.4) + 2, *shape))
    before, fraction = np.divmod(times / 0.4, 1)
    index, weight = before.astype(int), fraction[:, None, None]
    return np.asarray(1.2 * (knots[index] * (1 - weight) + knots[index + 1] * weight))


def compute_pixels_per_metre(view: View) -> Array:
    """Return the image's scale at the hips, with the shape (frames, 1, 1)."""
    depths_m = view.camera.to_camera_space(compute_midpoint(view.motion, "hip"))[:, 2, None, None]
    return np.asarray(view.camera.focal_px / depths_m)


def add_tracking_errors(view: View, rng: np.random.Generator, strength: float = 1.0) -> View:
    """Add bias, drift, jitter, exchanged sides and hidden feet. `strength` scales the noise."""
    times, motion, camera = view.times, view.motion, view.camera
    bias_m, drift_m, jitter_m = strength * rng.uniform(0, (0.016, 0.02, 0.01))
    errors_m = bias_m * rng.standard_normal(view.points.shape[1:])
    errors_m = errors_m + jitter_m * rng.standard_normal(view.points.shape)
    drift = _sample_drift(times, rng, view.points.shape[1:])
    errors_m += drift_m * drift
    errors_m[:, _HEAD] *= 0.4
    errors_m[:, _ARMS] *= 2
    feet_hidden = view.feet_hidden
    if rng.random() < 0.2:
        span = _sample_span(times, 2, rng)
        errors_m[span, _LEGS] += rng.uniform(0, 0.15) * drift[span, _LEGS]
        feet_hidden = feet_hidden | span
    if rng.random() < 0.1:  # A hand-held camera.
        errors_m += 0.03 * _sample_drift(times / 3, rng, (1, 2))
    points = view.points + errors_m * compute_pixels_per_metre(view)
    points[..., 0] *= np.exp(rng.normal(0, 0.04))

    # The pose network takes a back for a front for seconds, and the reverse for a few frames.
    heading = targets.compute_heading(motion, np.array(camera.position_m))
    is_away = np.cos(heading) < 0
    flipped = _sample_span(times, 0.15, rng) & (rng.random() < 0.15)
    if rng.random() < (0.08 if is_away[0] else 0.4):
        flipped |= is_away & ~(_sample_span(times, 2, rng) & (rng.random() < 0.5))
    points[flipped] = points[flipped][:, _OPPOSITES]
    if rng.random() < 0.15:
        span = _sample_span(times, 0.15, rng)
        points[span, _LEGS] = points[span][:, _OPPOSITES[_LEGS]]
    return view._replace(points=points, feet_hidden=feet_hidden)


def encode_view(view: View) -> tuple[Floats, Floats]:
    """Return the inputs, and the targets: the scaled signals, then the posture's index."""
    coordinates = view.points[:, INPUT_LANDMARKS].reshape(len(view.points), -1).T
    poses = build_pose(coordinates[:, :-1]), build_pose(coordinates[:, 1:])
    inputs = encode_frames(*poses, np.diff(view.times), view.feet_hidden[1:]).T
    signals = targets.compute_signals(view.motion, view.times)
    heading = targets.compute_heading(view.motion, np.array(view.camera.position_m))
    signals |= {"heading_cosine": np.cos(heading), "heading_sine": np.sin(heading)}
    columns = [
        *(signals[name] / scale for name, scale in OUTPUT_SCALES.items()),
        targets.classify_posture(view.motion, signals),
    ]
    return inputs, np.stack(columns, axis=1)[1:].astype(np.float32)
