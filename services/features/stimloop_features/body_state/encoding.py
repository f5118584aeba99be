"""The body network's inputs and outputs. Training and inference share these definitions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stimloop_features.body import ANKLE, EAR, ELBOW, HEEL, HIP, KNEE, NOSE, SHOULDER, TOE, WRIST

Floats = NDArray[np.float32]

_PAIRED_JOINTS = (EAR, SHOULDER, HIP, KNEE, ANKLE, ELBOW, WRIST, HEEL, TOE)
INPUT_LANDMARKS = [*(joint + side for joint in _PAIRED_JOINTS for side in (0, 1)), NOSE]
_SCALE_LANDMARK_COUNT = 10
"""The ears, shoulders, hips, knees and ankles define the origin and the scale."""
_SCALE_WEIGHTS = np.repeat(
    [1 / _SCALE_LANDMARK_COUNT, 0],
    [2 * _SCALE_LANDMARK_COUNT, 2 * (len(INPUT_LANDMARKS) - _SCALE_LANDMARK_COUNT)],
)
_CENTERING = np.kron(np.eye(len(INPUT_LANDMARKS)) - _SCALE_WEIGHTS[::2], np.eye(2))
"""The matrix that subtracts the origin from `Pose.coordinates`."""
INPUT_SIZE = 4 * len(INPUT_LANDMARKS) + 3
MIN_INTERVAL_S, MAX_INTERVAL_S = 1 / 60, 0.25

OUTPUT_SCALES = {
    "heading_cosine": 0.25,
    "heading_sine": 0.25,
    "left_knee_flexion": 30.0,
    "right_knee_flexion": 30.0,
    "trunk_flexion": 12.0,
    "trunk_side_lean": 6.0,
    "knee_valgus": 8.0,
    "pelvis_height": 0.1,
    "mass_behind_feet": 0.1,
    "foot_stagger": 0.25,
    "forward_speed": 0.4,
    "sideways_speed": 0.4,
    "foot_speed": 0.8,
    "stance_width": 0.2,
    "pelvis_shift": 0.12,
    "left_wrist_height": 0.4,
    "right_wrist_height": 0.4,
    "wrist_offset": 0.25,
}
"""Each regressed signal's typical size in its own unit. The network outputs multiples of it."""
POSTURES = ("standing_probability", "seated_probability", "floor_probability")

MEANS = slice(0, len(OUTPUT_SCALES))
LOG_DEVIATIONS = slice(MEANS.stop, 2 * MEANS.stop)
"""Of a Laplace distribution, whose scale is the expected absolute error."""
POSTURE_LOGITS = slice(LOG_DEVIATIONS.stop, LOG_DEVIATIONS.stop + len(POSTURES))
OUTPUT_SIZE = POSTURE_LOGITS.stop


class Pose(NamedTuple):
    """One frame, or several along a last axis of each field."""

    coordinates: NDArray[np.float64]
    """x and y of each of `INPUT_LANDMARKS` in turn, in pixels."""
    offsets: NDArray[np.float64]
    scale: Any


def build_pose(coordinates: NDArray[np.float64]) -> Pose:
    offsets = _CENTERING.dot(coordinates)
    return Pose(coordinates, offsets, (_SCALE_WEIGHTS.dot(offsets * offsets) + 1e-6) ** 0.5)


def encode_frames(previous: Pose, pose: Pose, interval_s: Any, feet_hidden: Any) -> Floats:
    """Return the inputs for `pose`, which are invariant to cropping and resizing.

    For one frame, `interval_s` and `feet_hidden` are scalars and the result is a vector. For
    several frames, each has a last axis of frames.
    """
    growth = np.tanh(np.log(pose.scale / previous.scale) / interval_s)
    rows = (
        np.minimum(np.maximum(pose.offsets / pose.scale, -4.0), 4.0),
        np.tanh((pose.coordinates - previous.coordinates) / (2 * interval_s * pose.scale)),
        (growth, np.log(30 * interval_s), feet_hidden),
    )
    return np.concatenate(rows, dtype=np.float32)
